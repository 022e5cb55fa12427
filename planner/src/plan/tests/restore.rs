//! `bootstrap.restore`, from the request to the first data.

use pgkeel_common::agent::backup::{Location, Restore, Target};
use pgkeel_common::agent::{Problem, State};
use pgkeel_common::api::{Method, PgBackup};
use pgkeel_common::conditions::{READY, STALLED};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Election, Lead};
use serde_json::{Value, json};

use super::archiving::{give_keys, give_pvc, s3, volume};
use super::{assert_says, condition};
use crate::backup::BackupLocation;
use crate::backup::fixture::complete;
use crate::fixture::{Sim, deleted};
use crate::kind::Kind;

fn asking(restore: Value) -> Value {
    json!({"bootstrap": {"restore": restore}})
}

fn told(sim: &Sim) -> Restore {
    sim.snapshot.config().unwrap().restore.unwrap()
}

/// The agents have found that every volume is empty.
fn find_no_data(sim: &mut Sim) {
    sim.open_election(&[]);
    let record = sim.snapshot.topology.record.as_mut().unwrap();
    let election = Election { cause: Cause::NewCluster, last: None, final_position: None, target: None };
    (record.system, record.lead) = (None, Lead::Election(election));
}

/// The pods run, and there is no data yet.
fn start(sim: &mut Sim) {
    sim.settle();
    sim.run_pods();
    find_no_data(sim);
    sim.report(0).state = State::Initialising;
    sim.settle();
}

fn from_a_bucket() -> Sim {
    let mut sim = Sim::new(asking(json!({"repository": s3("b"), "targetTime": "2026-01-02 04:04:05+01"})));
    give_keys(&mut sim);
    start(&mut sim);
    sim
}

fn name_a_backup(sim: &mut Sim, method: Method) {
    let repository = serde_json::from_value(s3("theirs")).unwrap();
    let stored = BackupLocation { repository, archive: "ns.gone.1".into(), id: "first".into(), method };
    sim.snapshot.sources.insert("b1".into(), complete("b1", stored));
}

#[test]
fn a_restore_shows_its_progress() {
    let mut sim = from_a_bucket();
    assert_eq!(told(&sim).target, Target::Time("2026-01-02T03:04:05Z".parse().unwrap()));
    sim.report(0).restoring = Some("40% of the backup".into());
    assert_says(&sim, READY, "False Restoring: shop-0 is restoring: 40% of the backup");
    assert_eq!(sim.status().phase.as_deref(), Some("Restoring"));
}

#[test]
fn a_failed_restore_stalls_until_it_is_corrected_and_no_longer() {
    let mut sim = from_a_bucket();
    let tried = told(&sim).fingerprint();
    sim.report(0).problems = vec![Problem { reason: Reason::RestoreFailed, message: "too early".into() }];
    sim.report(0).restore_tried = Some(tried);
    assert_says(&sim, STALLED, "True RestoreFailed: shop-0: too early");

    sim.edit(asking(json!({"targetTime": "2026-01-03T00:00:00Z"})));
    assert_says(&sim, STALLED, "False");
    assert_eq!(deleted(&sim.settle()), [""; 0]);
    assert_says(&sim, STALLED, "False");
    assert_eq!(told(&sim).target, Target::Time("2026-01-03T00:00:00Z".parse().unwrap()));
}

#[test]
fn a_backup_ref_waits_for_its_backup_and_then_needs_no_source_cluster() {
    let mut sim = Sim::new(asking(json!({"backupRef": {"name": "b1"}})));
    start(&mut sim);
    assert_says(&sim, READY, "False RestoreWaiting: spec.bootstrap.restore: PgBackup b1 does not exist");
    assert!(matches!(told(&sim).location, Location::Unavailable(_)));
    sim.snapshot.sources.insert("b1".into(), PgBackup::default());
    assert_says(&sim, READY, "False RestoreWaiting: spec.bootstrap.restore: PgBackup b1 is not complete");
    name_a_backup(&mut sim, Method::Physical);
    assert!(condition(&sim, READY).contains("Secret keys does not exist"));
    assert_says(&sim, STALLED, "False");

    give_keys(&mut sim);
    sim.settle();
    let Restore { location, archive, backup, .. } = told(&sim);
    assert!(matches!(location, Location::S3(bucket) if bucket.name == "theirs"));
    assert_eq!((archive.as_deref(), backup.as_deref()), (Some("ns.gone.1"), Some("first")));
}

#[test]
fn a_dump_cannot_be_restored_to_a_target() {
    let mut sim = Sim::new(asking(json!({"backupRef": {"name": "b1"}, "targetName": "before"})));
    give_keys(&mut sim);
    name_a_backup(&mut sim, Method::Dump);
    start(&mut sim);
    assert_says(&sim, STALLED, "True RestoreFailed: spec.bootstrap.restore: PgBackup b1 is a dump");
    assert!(matches!(told(&sim).location, Location::Unavailable(_)));
    sim.edit(asking(json!({"targetName": null})));
    assert_says(&sim, STALLED, "False");
}

#[test]
fn the_credentials_leave_with_the_first_data_and_return_if_every_volume_is_emptied() {
    let mut sim = from_a_bucket();
    assert_eq!(sim.converge(), [""; 0]);
    assert!(matches!(told(&sim).location, Location::Unavailable(_)));
    assert!(!sim.snapshot.secret("shop-agent", "config.json").unwrap().contains("hush"));
    sim.snapshot.objects.remove(&(Kind::Secret, "keys".into()));
    assert_eq!(sim.planned(), [""; 0]);
    assert_says(&sim, READY, "True");

    give_keys(&mut sim);
    find_no_data(&mut sim);
    sim.settle();
    assert!(matches!(told(&sim).location, Location::S3(_)));
}

#[test]
fn a_corrected_claim_replaces_every_pod_at_once_and_nobody_restores_from_the_old_one() {
    let mut sim = Sim::new(asking(json!({"repository": volume("wrong")})));
    give_pvc(&mut sim, "wrong");
    give_pvc(&mut sim, "right");
    start(&mut sim);
    assert_eq!(told(&sim).location, Location::Directory("/pgrestore".into()));

    sim.edit(asking(json!({"repository": volume("right")})));
    sim.plan().actions.iter().for_each(|step| sim.take(&step.action));
    assert!(matches!(told(&sim).location, Location::Unavailable(_)));
    assert_eq!(deleted(&sim.settle()).len(), 3);
    start(&mut sim);
    assert_eq!(sim.instance(0).mounts.restore.as_deref(), Some("right"));
    assert_eq!(told(&sim).location, Location::Directory("/pgrestore".into()));
}

#[test]
fn the_claim_is_let_go_after_the_restore_and_a_lost_record_does_not_bring_it_back() {
    let mut sim = Sim::new(asking(json!({"repository": volume("old")})));
    give_pvc(&mut sim, "old");
    start(&mut sim);
    assert_eq!(sim.converge(), ["shop-2", "shop-1", "shop-0"]);
    assert_eq!(sim.instance(0).mounts.restore, None);
    sim.snapshot.topology.record = None;
    assert_eq!(sim.planned(), [""; 0]);
}

#[test]
fn a_claim_that_is_also_backed_up_to_is_mounted_once() {
    let mut sim = Sim::new(asking(json!({"repository": volume("both")})));
    sim.edit(json!({"backup": {"repository": volume("both")}}));
    give_pvc(&mut sim, "both");
    start(&mut sim);
    assert_eq!(told(&sim).location, Location::Directory("/pgrepository".into()));
    assert_eq!(sim.converge(), [""; 0]);
}
