//! A verification's life.

use pgkeel_common::annotations::VERIFY;

use super::super::snapshot::VerifyPod;
use super::*;
use crate::kind::Kind;

impl Run {
    /// Plays the API server until nothing more is asked of it, and returns what was.
    fn act(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        if self.snapshot.verify_pod.pod.is_none() {
            self.snapshot.verify_pod.location.get_or_insert(location());
        }
        while let Some(action) = self.settle() {
            match action {
                Action::Create(mut object) if object.kind == Kind::Pod => {
                    object.body["metadata"]["creationTimestamp"] = json!(conditions::time(self.now));
                    self.snapshot.verify_pod.pod = serde_json::from_value(object.body).unwrap();
                    done.push("create Pod".to_owned());
                }
                Action::Create(object) => {
                    self.snapshot.verify_pod.location = None;
                    done.push(format!("create {}", object.kind));
                }
                Action::Delete { kind, .. } => {
                    self.snapshot.verify_pod =
                        VerifyPod { location: Some(location()), ..VerifyPod::default() };
                    done.push(format!("delete {kind}"));
                }
            }
            assert!(done.len() < 10, "{done:?}");
        }
        done
    }

    fn verifying() -> Self {
        Self::new().complete().with(|run| assert_eq!(run.act(), ["create Pod", "create Secret"]))
    }

    fn pod_is(&mut self, status: Value) -> &mut Self {
        self.snapshot.verify_pod.pod.as_mut().unwrap().status = serde_json::from_value(status).unwrap();
        self
    }

    fn finds(&mut self, outcome: &str, message: &str) -> &mut Self {
        let result = json!({"outcome": outcome, "message": message}).to_string();
        self.pod_is(container(json!({"terminated": {"exitCode": 0, "message": result}})))
    }

    fn dry_run(&mut self, value: &str) -> &mut Self {
        self.backup.annotations_mut().insert(VERIFY.key.into(), value.into());
        self
    }
}

fn statuses(name: &str, state: Value) -> Value {
    json!([{"name": name, "image": "postgres:17", "imageID": "", "ready": false, "restartCount": 0, "state": state}])
}

fn container(state: Value) -> Value {
    json!({"containerStatuses": statuses("postgres", state)})
}

#[test]
fn the_finding_is_noted_before_the_pod_goes_and_then_nothing_is_left_to_do() {
    for (outcome, state) in [("Sound", "True Sound"), ("Damaged", "False Damaged")] {
        let mut run = Run::verifying();
        run.pod_is(container(json!({"running": {}}))).after(3600).verified("Unknown Verifying", "b1-verify-");
        run.finds(outcome, "the cause").verified(state, "the cause");
        assert_eq!(run.act(), ["delete Pod"]);
        assert!(!Journal::of(&run.backup).is_busy());

        let before = run.backup.clone();
        run.snapshot = BackupSnapshot::default();
        assert!(run.after(86_400).settle().is_none());
        assert_eq!(run.backup, before);
        run.becomes("Complete Stored", "done");
        assert_eq!(run.events, ["Started", "Stored", outcome]);
    }
}

#[test]
fn three_pods_with_their_own_names_try_before_it_is_inconclusive() {
    let mut run = Run::verifying();
    for pause in [15, 60] {
        let last = run.snapshot.verify_pod.pod.clone().unwrap().name_any();
        run.finds("Inconclusive", "no space").verified("Unknown Queued", "no space");
        assert_eq!(run.after(pause - 1).act(), ["delete Pod"]);
        assert_eq!(run.after(1).act(), ["create Pod", "create Secret"]);
        assert_ne!(run.snapshot.verify_pod.pod.as_ref().unwrap().name_any(), last);
    }
    run.finds("Inconclusive", "no space")
        .verified("Unknown Inconclusive", "3 tries gave no answer. no space.");
    assert_eq!(run.after(3600).act(), ["delete Pod"]);
}

#[test]
fn a_pod_that_ends_without_a_finding_says_nothing_of_the_backup() {
    let end = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "message": "log"}});
    let cases = [
        (container(end(137, "OOMKilled")), "code 137 (OOMKilled). log"),
        (container(end(0, "Completed")), "code 0"),
        (json!({"phase": "Failed", "message": "The node was low on memory."}), "low on memory"),
        (json!({"phase": "Failed", "initContainerStatuses": statuses("init", end(1, "Error"))}), "code 1"),
    ];
    for (status, words) in cases {
        Run::verifying().pod_is(status).verified("Unknown Queued", words);
    }
}

#[test]
fn a_pod_that_never_finishes_terminating_is_left_behind() {
    let mut run = Run::verifying();
    run.snapshot.verify_pod.pod.as_mut().unwrap().metadata.deletion_timestamp = Some(conditions::time(NOW));
    run.verified("Unknown Queued", "was deleted");
    assert_eq!(Journal::of(&run.backup).pod(), None);
}

#[test]
fn a_pod_that_cannot_start_names_the_cause_and_is_given_up() {
    let unpulled: Change = |run| {
        run.act();
        run.pod_is(container(json!({"waiting": {"reason": "ErrImagePull"}})));
        run.verified("Unknown Verifying", "");
    };
    let cases: [(Change, _); 3] = [
        (|run| run.snapshot.verify_pod.refusal = Some("exceeded quota".into()), "exceeded quota"),
        (
            |run| run.snapshot.verify_pod.location = Some(Location::Unavailable("no Secret s3".into())),
            "no Secret s3",
        ),
        (unpulled, "cannot pull the image"),
    ];
    for (fault, words) in cases {
        let mut run = Run::new().complete().with(fault);
        run.after(899).verified("Unknown CannotStart", words);
        assert!(run.act().is_empty() && Journal::of(&run.backup).is_busy());
        run.after(1).act();
        run.verified("Unknown CannotStart", words);
        assert!(run.snapshot.verify_pod.pod.is_none() && !Journal::of(&run.backup).is_busy());
    }
}

#[test]
fn a_pod_that_runs_for_a_day_is_given_up() {
    let mut run = Run::verifying();
    assert_eq!(run.pod_is(container(json!({"running": {}}))).after(86_400).act(), ["delete Pod"]);
    run.verified("Unknown Inconclusive", "24 hours");
}

#[test]
fn a_pod_with_terabytes_to_check_gets_days() {
    let mut run = Run::verifying();
    fixture::note(&mut run.backup, |journal| journal.origin.as_mut().unwrap().storage.size.0 = "2Ti".into());
    assert!(run.pod_is(container(json!({"running": {}}))).after(5 * 86_400).settle().is_none());
    assert_eq!(run.after(86_400).act(), ["delete Pod"]);
}

#[test]
fn each_new_value_of_the_annotation_verifies_again() {
    let mut run = Run::verifying();
    run.finds("Sound", "fine").act();
    assert_eq!(run.dry_run("1").act(), ["create Pod", "create Secret"]);
    run.verified("Unknown Verifying", "");
    assert_eq!(run.dry_run("2").act(), ["delete Pod", "create Pod", "create Secret"]);
    assert_eq!(run.finds("Damaged", "base.tar.zst").act(), ["delete Pod"]);
    assert!(run.dry_run("2").act().is_empty());
    run.backup.annotations_mut().remove(VERIFY.key);
    run.verified("False Damaged", "base.tar.zst");
}

#[test]
fn with_verify_off_only_the_annotation_verifies_and_never_a_failed_backup() {
    let mut run = Run::new().with(|run| run.edit(json!({"backup": {"verify": false}}))).complete();
    assert!(run.act().is_empty() && run.status().conditions.len() == 1);
    assert_eq!(run.dry_run("now").act(), ["create Pod", "create Secret"]);

    let mut failed = Run::started();
    assert!(failed.agent_says(JobState::Failed, "no").dry_run("now").act().is_empty());
    assert_eq!(failed.status().conditions.len(), 1);
}

#[test]
fn verifications_take_turns_and_hold_up_no_backup() {
    let named = |name| Run::new().with(|run| run.backup = fixture::backup(name, Method::Physical, NOW));
    let mut first = Run::verifying();
    let behind =
        |name, other: &Run| named(name).with(|run| run.snapshot.backups = vec![other.backup.clone()]);
    let [mut older, mut younger] = ["a1", "c1"].map(|name| behind(name, &first).complete());
    older.verified("Unknown Queued", "PgBackup b1 goes first.");

    // One that pauses between its tries keeps no place.
    first.finds("Inconclusive", "down").act();
    let all = vec![first.backup.clone(), older.backup.clone(), younger.backup.clone()];
    (older.snapshot.backups, younger.snapshot.backups) = (all.clone(), all);
    younger.verified("Unknown Queued", "PgBackup a1 goes first.");
    older.verified("Unknown Verifying", "");
}

#[test]
fn none_starts_for_a_paused_cluster() {
    let mut run = Run::started().with(|run| run.cluster().paused = true).complete();
    assert!(run.act().is_empty());
    run.verified("Unknown Queued", "is paused");
}
