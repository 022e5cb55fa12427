//! What holds for every kind: memory, deadlines, turns and expiry.

use pgkeel_common::agent::Problem;
use pgkeel_common::conditions;
use pgkeel_common::reason::Reason;

use super::super::journal::Journal;
use super::super::running;
use super::*;

fn with_deadline(mut spec: Value) -> Run {
    spec["deadlineSeconds"] = 60.into();
    Run::of(spec)
}

#[test]
fn something_is_asked_for_only_from_the_start_until_the_deadline_or_a_deletion() {
    for spec in every_kind() {
        let mut run = with_deadline(spec);
        assert_eq!(run.requests(), Requests::default());
        assert_eq!(run.after(59).step(), "Running");
        assert_eq!(run.after(59).step(), "Running");
        assert_ne!(run.requests(), Requests::default());

        run.operation.metadata.deletion_timestamp = Some(conditions::time(NOW));
        assert_eq!(run.requests(), Requests::default());
        run.operation.metadata.deletion_timestamp = None;
        run.after(1).becomes("Failed DeadlineExceeded", "Withdrawn after 60 seconds");
        assert_eq!(run.requests(), Requests::default());
    }
}

#[test]
fn an_operation_does_not_start_late() {
    for spec in every_kind() {
        let mut waiting = with_deadline(spec.clone()).with(|run| run.snapshot.paused = true);
        waiting.becomes("Pending", "is paused");
        waiting.after(60).becomes("Failed DeadlineExceeded", "is paused");
        with_deadline(spec).after(60).becomes("Failed DeadlineExceeded", "did not start");
    }
}

#[test]
fn erased_or_forged_status_and_a_replaced_manifest_neither_repeat_nor_skip_work() {
    let mut other =
        Run::of(switchover()).with(|run| run.operation = fixture::operation("other", failover(6)));
    other.becomes("Failed TermChanged", "");
    for spec in every_kind() {
        let mut run = with_deadline(spec);
        run.operation.status = other.operation.status.clone();
        for phase in ["Running", "Failed DeadlineExceeded"] {
            assert_eq!(run.step(), phase);
            let (before, requests) = (run.operation.clone(), run.requests());
            run.after(30);
            for status in [None, other.operation.status.clone()] {
                run.operation.status = status;
                assert_eq!(run.requests(), requests);
                run.step();
                assert_eq!(run.operation, before);
            }
            run.operation.metadata.annotations = None;
            run.step();
            assert_eq!(run.operation, before);
            run.after(30);
        }
    }
}

#[test]
fn the_copy_of_the_journal_in_status_cannot_end_an_operation_that_waits() {
    let mut ended = Run::of(failover(6));
    ended.step();
    let mut run = Run::of(switchover()).with(|run| run.snapshot.paused = true);
    run.step();
    run.operation.status = ended.operation.status;
    run.becomes("Pending", "is paused");
}

#[test]
fn a_restart_that_has_stopped_at_a_standby_lets_that_one_be_rebuilt() {
    let mut run = Run::of(rebuild("shop-2"));
    run.snapshot.operations =
        vec![fixture::started("restart", json!({"restart": {}}), &run.snapshot.topology)];
    run.becomes("Pending", "PgOperation restart goes first.");
    run.instance(2).ready = false;
    run.becomes("Running", "shop-2");
}

#[test]
fn a_copy_with_another_uid_starts_afresh() {
    let mut run = Run::of(json!({"restart": {}}));
    run.step();
    (0..3).for_each(|ordinal| run.instance(ordinal).uid = format!("new-{ordinal}"));
    run.becomes("Complete Restarted", "3 of 3");
    run.operation.metadata.uid = Some("copy".into());
    run.becomes("Running", "0 of 3");
    assert_eq!(run.requests().restart, ["new-0", "new-1", "new-2"]);
}

#[test]
fn all_but_a_failover_wait_for_a_disruptive_operation_and_only_jobs_for_a_plain_vacuum() {
    let full = json!({"vacuum": {"full": true}});
    for first in every_kind().into_iter().chain([full]) {
        let plain = first == json!({"vacuum": {}});
        let started = fixture::started("started", first.clone(), &topology(3, 0, 7));
        let holds_rollout = running(std::slice::from_ref(&started)).count() == 1;
        assert_eq!(holds_rollout, !plain && first.get("restart").is_none(), "{first}");
        for other in [started, fixture::operation("earlier", first.clone())] {
            for second in every_kind() {
                let is = |kind| second.get(kind).is_some();
                let mut run =
                    Run::of(second.clone()).with(|run| run.snapshot.operations = vec![other.clone()]);
                match !is("failover") && (!plain || is("vacuum") || is("benchmark")) {
                    true => run.becomes("Pending", &format!("PgOperation {} goes first.", other.name_any())),
                    false => run.becomes("Running", ""),
                }
            }
        }
    }
}

#[test]
fn one_that_is_younger_or_cannot_start_holds_up_nobody() {
    let mut run = Run::of(rebuild("shop-1"));
    run.instance(1).ready = false;
    run.snapshot.operations = vec![
        fixture::operation("earlier", switchover()),
        fixture::operation("younger", json!({"restart": {}})),
    ];
    run.becomes("Running", "shop-1");
}

#[test]
fn a_rollout_goes_first_unless_it_has_stopped_or_carries_the_operation_out() {
    for spec in every_kind() {
        let mut run = Run::of(spec.clone()).with(|run| run.snapshot.new_template = true);
        if spec.get("restart").or(spec.get("failover")).is_none() {
            run.becomes("Pending", "The rollout of PgCluster shop goes first.");
            run.instance(2).pod_problem =
                Some(Problem { reason: Reason::ImagePullFailed, message: "no".into() });
            run.instance(2).ready = false;
        }
        run.becomes("Running", "");
    }
}

#[test]
fn a_rollout_that_waits_for_its_window_holds_no_operation_up() {
    for spec in every_kind() {
        let mut run =
            Run::of(spec).with(|run| (run.snapshot.new_template, run.snapshot.awaits_window) = (true, true));
        run.becomes("Running", "");
    }
}

#[test]
fn a_rollout_that_replaces_nothing_holds_an_operation_up_only_briefly() {
    let mut run = Run::of(switchover()).with(|run| run.snapshot.new_template = true);
    let at = |seconds| NOW + SignedDuration::from_secs(seconds);
    (run.snapshot.asked, run.instance(2).ready_changed) = (NOW, at(20));
    for (seconds, ready, phase) in [(49, true, "Pending"), (50, false, "Pending"), (50, true, "Running")] {
        (run.snapshot.seen, run.instance(2).ready) = (at(seconds), ready);
        assert_eq!(run.step(), phase, "after {seconds} s");
    }
}

#[test]
fn a_missing_or_sleeping_cluster_is_named() {
    for spec in every_kind() {
        let (_, status) = decide::decide(&fixture::operation("op", spec.clone()), None, NOW);
        assert_eq!(status.conditions[0].reason, "ClusterNotFound");
        assert_eq!(status.message.unwrap(), "spec.cluster: this namespace has no PgCluster shop.");
        Run::of(spec).with(|run| run.snapshot.replicas = 0).becomes("Failed Hibernated", "spec.replicas");
    }
}

#[test]
fn the_time_to_live_counts_from_the_end() {
    let mut run = Run::of(json!({"vacuum": {}, "ttlSecondsAfterFinished": 100}));
    run.step();
    run.primary_says("op", JobState::Done, "done").after(500).step();
    let end = Journal::of(&run.operation).end.unwrap();
    let left = |run: &Run| decide::time_to_live(&run.operation, &end, run.now).map(|left| left.as_secs());
    assert_eq!(left(run.after(30)), Some(70));
    run.operation.spec.ttl_seconds_after_finished = None;
    assert_eq!(left(&run), None);
}
