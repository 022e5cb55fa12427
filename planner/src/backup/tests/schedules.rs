//! Which backups a schedule creates and deletes. The clock starts on 15 January 2027, at 08:00.

use std::time::Duration;

use pgkeel_common::agent::Problem;
use pgkeel_common::agent::backup::{ArchiveReport, VerifyOutcome};
use pgkeel_common::reason::Reason;

use super::super::journal::{BackupEnd, Verification, VerificationStage};
use super::super::schedule::{ScheduleSnapshot, pause, plan};
use super::*;

const HOUR: i64 = 3600;

#[derive(Clone)]
struct Clock {
    snapshot: ScheduleSnapshot,
    now: Timestamp,
}

impl Clock {
    fn new(mut settings: Value) -> Self {
        settings["repository"] = json!(repository());
        let snapshot = ScheduleSnapshot {
            cluster: "shop".into(),
            uid: "uid-1".into(),
            created: NOW,
            suspended: false,
            upgraded: false,
            settings: serde_json::from_value(settings).unwrap(),
            topology: topology(3, 0, 7),
            backups: Vec::new(),
        };
        Self { snapshot, now: NOW }
    }

    /// Its first backup is complete.
    fn begun(settings: Value) -> Self {
        let mut clock = Self::new(settings);
        assert!(clock.after(0).starts_with("shop-first-"));
        clock.finish();
        clock
    }

    /// Carries out the plan, and returns the names in it. Those that are deleted have a minus.
    fn after(&mut self, seconds: i64) -> String {
        self.now += SignedDuration::from_secs(seconds);
        let mut done = Vec::new();
        for action in plan(&self.snapshot, self.now) {
            match action {
                Action::Create(mut object) => {
                    object.body["metadata"]["uid"] = json!(object.name);
                    object.body["metadata"]["creationTimestamp"] = json!(conditions::time(self.now));
                    self.snapshot.backups.push(serde_json::from_value(object.body).unwrap());
                    done.push(object.name);
                }
                Action::Delete { name, .. } => {
                    self.snapshot.backups.retain(|backup| backup.name_any() != name);
                    done.push(format!("-{name}"));
                }
            }
        }
        done.join(" ")
    }

    fn newest(&mut self) -> &mut PgBackup {
        self.snapshot.backups.last_mut().unwrap()
    }

    fn finish(&mut self) {
        let now = self.now;
        fixture::begin(self.newest(), &repository(), now);
        fixture::finish(self.newest(), ARCHIVE, now);
    }

    fn fail(&mut self) {
        let end = BackupEnd::failed(self.now, Reason::BackupFailed, "no");
        fixture::note(self.newest(), |journal| journal.end = Some(end));
    }

    fn find(&mut self, outcome: VerifyOutcome) {
        let asked = conditions::time(self.now);
        let stage = VerificationStage::Ended {
            at: asked.clone(),
            outcome,
            reason: "Any".into(),
            message: "any".into(),
        };
        let verification = Verification { asked, request: None, pods: 1, tries: 1, pod: None, stage };
        fixture::note(self.newest(), |journal| journal.verification = Some(verification));
    }

    /// The primary reads the repository, and has seen every backup so far.
    fn primary_says(&mut self, broken: bool) -> &mut ArchiveReport {
        let time = conditions::time(self.now);
        let last = self.snapshot.backups.iter().rev().find_map(|backup| stored(backup).ok());
        let last = last.map(|it| json!({"id": it.id, "name": "any", "method": it.method, "time": time}));
        let earliest = last.as_ref().map(|_| &time);
        let contents = json!({"archive": ARCHIVE, "lastBackup": last, "earliestRestoreTime": earliest});
        let report = self.snapshot.topology.instances.get_mut(&Ordinal(0)).unwrap().report.as_mut().unwrap();
        report
            .archive
            .insert(serde_json::from_value(json!({"broken": broken, "contents": contents})).unwrap())
    }
}

fn hourly() -> Value {
    json!({"schedule": "0 * * * *"})
}

fn yearly() -> Value {
    json!({"schedule": "0 0 1 1 *"})
}

#[test]
fn the_first_physical_backup_is_taken_once_a_primary_serves_and_has_no_owner() {
    let mut clock = Clock::new(json!({"schedule": "0 * * * *", "dumpSchedule": "30 * * * *"}));
    let primary = clock.snapshot.topology.routed_to.take();
    assert_eq!(clock.after(10), "");
    clock.snapshot.topology.routed_to = primary;
    assert_eq!(clock.clone().after(20), clock.after(10));
    assert!(clock.snapshot.backups.len() == 1 && clock.newest().owner_references().is_empty());
    assert_eq!(clock.after(1779), "");
    assert_eq!(clock.after(1), "shop-dump-20270115-0830");
    assert_eq!(clock.newest().spec.method, Some(Method::Dump));
    assert_eq!(Clock::new(json!({})).after(100 * HOUR), "");
}

#[test]
fn a_turn_is_taken_once_even_if_the_api_servers_clock_is_behind() {
    let mut clock = Clock::begun(hourly());
    assert_eq!(clock.after(HOUR - 1), "");
    assert_eq!(clock.after(1), "shop-physical-20270115-0900");
    clock.newest().metadata.creation_timestamp = Some(conditions::time(NOW + SignedDuration::from_mins(59)));
    clock.finish();
    assert_eq!(clock.after(1), "");
}

#[test]
fn it_never_overlaps_itself_goes_on_after_a_failure_and_runs_once_for_missed_turns() {
    let mut clock = Clock::begun(hourly());
    clock.after(HOUR);
    assert_eq!(clock.after(3 * HOUR + 60), "");
    clock.fail();
    assert_eq!(clock.after(0), "shop-physical-20270115-1200");
    clock.finish();
    assert_eq!(clock.after(60), "");

    clock.snapshot.suspended = true;
    assert_eq!(clock.after(48 * HOUR), "");
    clock.snapshot.suspended = false;
    assert_eq!(clock.after(0), "shop-physical-20270117-1200");
}

#[test]
fn a_new_cluster_of_the_same_name_gets_its_own_first_backup_and_deletes_none_of_the_old() {
    let mut clock = Clock::begun(json!({"schedule": "0 0 1 1 *", "retention": {"window": "1h"}}));
    clock.snapshot.uid = "uid-2".into();
    assert!(clock.after(2 * HOUR).starts_with("shop-first-"));
    clock.finish();
    assert_eq!(clock.after(2 * HOUR), "");
    assert_eq!(clock.snapshot.backups.len(), 2);
}

#[test]
fn a_broken_archive_gets_one_extra_backup_once_archiving_works() {
    let mut clock = Clock::begun(yearly());
    clock.primary_says(false);
    assert_eq!(clock.after(60), "");
    clock.primary_says(true).problem =
        Some(Problem { reason: Reason::RepositoryUnreachable, message: "down".into() });
    assert_eq!(clock.after(60), "");
    clock.primary_says(true);
    assert!(clock.after(0).starts_with("shop-extra-"));
    assert_eq!(clock.after(60), "");
    clock.finish();
    assert_eq!(clock.after(48 * HOUR), "", "the primary has not seen it yet");
    clock.primary_says(false);
    assert_eq!(clock.after(60), "");
}

#[test]
fn without_a_schedule_a_base_backup_is_taken_at_once_and_after_each_wal_gap() {
    let mut clock = Clock::new(json!({}));
    clock.primary_says(false);
    assert!(clock.after(0).starts_with("shop-first-"));
    for _ in 0..4 {
        clock.finish();
        clock.primary_says(false);
        assert_eq!(clock.after(10), "");
        clock.primary_says(true);
        assert!(clock.after(10).starts_with("shop-extra-"));
    }
    clock.finish();
    clock.primary_says(true);
    assert_eq!(clock.after(599), "", "so many do not help");
    assert!(clock.after(1).starts_with("shop-extra-"));
}

#[test]
fn without_a_schedule_a_backup_by_hand_will_do_and_a_slow_link_is_no_reason_to_have_none() {
    let mut clock = Clock::new(json!({}));
    clock.primary_says(false).problem =
        Some(Problem { reason: Reason::ArchiveLagging, message: "late".into() });
    assert!(clock.clone().after(0).starts_with("shop-first-"));
    clock.snapshot.backups.push(fixture::backup("manual", Method::Physical, NOW));
    assert_eq!(clock.after(10), "");
    clock.finish();
    clock.primary_says(false);
    assert_eq!(clock.after(10), "");
}

#[test]
fn the_base_backup_of_an_upgrade_is_not_taken_twice() {
    let mut clock = Clock::new(json!({}));
    clock.primary_says(false);
    clock.snapshot.upgraded = true;
    assert_eq!(clock.after(0), "");
}

#[test]
fn a_failed_first_backup_is_made_up_for_ever_more_rarely() {
    let mut clock = Clock::new(yearly());
    clock.primary_says(false);
    clock.after(0);
    clock.fail();
    assert!(clock.after(0).starts_with("shop-extra-"));
    for minutes in [10, 20, 40] {
        clock.fail();
        assert_eq!(clock.after(minutes * 60 - 1), "");
        assert!(clock.after(1).starts_with("shop-extra-"));
    }
}

#[test]
fn old_objects_go_but_not_the_newest_the_last_good_or_the_last_verified() {
    let mut clock = Clock::begun(json!({"schedule": "0 * * * *", "retention": {"window": "1d"}}));
    let first = clock.newest().name_any();
    for outcome in [VerifyOutcome::Sound, VerifyOutcome::Inconclusive, VerifyOutcome::Damaged] {
        clock.after(HOUR);
        clock.finish();
        clock.find(outcome);
    }
    clock.after(HOUR);
    clock.fail();
    clock.snapshot.settings.schedule = None;
    clock.snapshot.backups.push(fixture::backup("manual", Method::Physical, NOW));
    clock.fail();
    assert_eq!(clock.after(20 * HOUR), "");
    assert_eq!(clock.after(1), format!("-{first}"));
    assert_eq!(clock.after(1000 * HOUR), "-shop-physical-20270115-1100");
}

#[test]
fn an_increment_gives_way_to_a_full_backup_of_the_same_or_a_later_time() {
    let mut clock = Clock::begun(json!({"schedule": "0 */2 * * *", "incrementalSchedule": "0 * * * *"}));
    assert_eq!(clock.after(HOUR), "shop-incremental-20270115-0900");
    assert_eq!(clock.newest().spec.method, Some(Method::Incremental));
    clock.finish();
    assert_eq!(clock.after(HOUR), "shop-physical-20270115-1000");
    clock.newest().metadata.creation_timestamp =
        Some(conditions::time(clock.now - SignedDuration::from_secs(5)));
    assert_eq!(clock.clone().after(HOUR), "", "the full backup still runs");
    clock.finish();
    assert_eq!(clock.after(60), "");
    assert_eq!(clock.after(HOUR), "shop-incremental-20270115-1100");
    assert_eq!(clock.after(2 * HOUR), "shop-physical-20270115-1200", "no increment holds up a full backup");
    assert_eq!(pause(&clock.snapshot.settings, NOW + SignedDuration::from_secs(HOUR - 7)).as_secs(), 7);
}

#[test]
fn a_parent_stays_as_long_as_its_increment_and_an_increment_goes_after_a_newer_full_backup() {
    let settings = json!({"schedule": "0 */4 * * *", "incrementalSchedule": "0 11 15 * *", "retention": {"window": "2h"}});
    let mut clock = Clock::begun(settings);
    let (first, parent) = (clock.newest().name_any(), stored(clock.newest()).unwrap().id);
    assert_eq!(clock.after(3 * HOUR), "shop-incremental-20270115-1100");
    clock.finish();
    fixture::note(clock.newest(), |it| {
        it.end.as_mut().unwrap().result.as_mut().unwrap().parent = Some(parent)
    });
    assert_eq!(clock.after(HOUR), "shop-physical-20270115-1200");
    clock.finish();
    assert_eq!(clock.after(HOUR), "");
    assert_eq!(clock.after(1), format!("-shop-incremental-20270115-1100 -{first}"));
}

#[test]
fn without_a_window_a_hundred_objects_stay() {
    let mut clock = Clock::begun(hourly());
    for _ in 0..105 {
        clock.after(HOUR);
        clock.finish();
    }
    clock.after(0);
    assert_eq!(clock.snapshot.backups.len(), 100);
}

#[test]
fn it_looks_again_at_the_next_turn() {
    let settings =
        Clock::new(json!({"schedule": "0 0 1 1 *", "dumpSchedule": "1 * * * *"})).snapshot.settings;
    assert_eq!(pause(&settings, NOW + SignedDuration::from_secs(53)), Duration::from_secs(7));
}

#[test]
fn new_keys_get_one_full_backup() {
    let mut clock = Clock::begun(yearly());
    clock.primary_says(false);
    assert_eq!(clock.after(10), "");
    clock.primary_says(false).keys.outdated = true;
    assert!(clock.after(10).starts_with("shop-extra-"));
    assert_eq!(clock.newest().spec.method, Some(Method::Physical));
    // The primary has not seen it yet.
    clock.finish();
    assert_eq!(clock.after(10), "");
}
