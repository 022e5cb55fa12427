//! `spec.backup`: what the agents are told, what the pods mount, and what status says.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::Problem;
use pgkeel_common::agent::backup::{ArchiveReport, Archiving, Bucket, FinalArchive, Location};
use pgkeel_common::api::{ArchiveStatus, Method};
use pgkeel_common::conditions::{self, ARCHIVING, READY};
use pgkeel_common::reason::Reason;
use serde_json::{Value, json};

use super::{assert_says, condition};
use crate::backup::BackupLocation;
use crate::backup::fixture::{complete, failed, running};
use crate::event::observed;
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::archiving::back_up_for_upgrade;
use crate::plan::{DryRunResult, Plan};

const ROLLOUT: [&str; 3] = ["shop-2", "shop-1", "shop-0"];

pub fn s3(bucket: &str) -> Value {
    let credentials = json!({"name": "keys"});
    json!({"s3": {"bucket": bucket, "endpoint": "https://s3.test", "credentialsSecretRef": credentials}})
}

pub fn volume(pvc: &str) -> Value {
    json!({"volume": {"claimName": pvc}})
}

fn put(sim: &mut Sim, key: &str, text: &str) {
    sim.tamper(Kind::Secret, "keys", json!({"data": {key: BASE64_STANDARD.encode(text)}}));
}

pub fn give_keys(sim: &mut Sim) {
    put(sim, "AWS_ACCESS_KEY_ID", "id");
    put(sim, "AWS_SECRET_ACCESS_KEY", "hush");
}

pub fn give_pvc(sim: &mut Sim, name: &str) {
    sim.tamper(Kind::PersistentVolumeClaim, name, json!({}));
}

fn told(sim: &Sim) -> Archiving {
    sim.snapshot.config().unwrap().archiving.unwrap()
}

fn bucket(sim: &mut Sim) -> Bucket {
    sim.settle();
    match told(sim).location {
        Location::S3(bucket) => bucket,
        other => panic!("{other:?}"),
    }
}

/// A cluster at rest whose primary reports that all is well.
fn archiving() -> Sim {
    let mut sim = Sim::new(json!({"backup": {"repository": s3("first")}}));
    give_keys(&mut sim);
    sim.converge();
    let location = Some(told(&sim).location.fingerprint());
    let earliest_restore_time = Some(conditions::time(sim.now));
    let contents = Some(ArchiveStatus {
        archive: "ns.shop.1".into(),
        earliest_restore_time,
        ..ArchiveStatus::default()
    });
    sim.report(0).archive = Some(ArchiveReport { location, contents, ..ArchiveReport::default() });
    sim
}

fn archive(sim: &mut Sim) -> &mut ArchiveReport {
    sim.report(0).archive.as_mut().unwrap()
}

#[test]
fn backups_to_a_bucket_are_turned_on_and_off_without_a_restart() {
    let mut sim = Sim::healthy(json!({}));
    give_keys(&mut sim);
    let retention = json!({"window": "36h"});
    sim.edit(json!({"backup": {"repository": s3("b"), "retention": retention, "archiveTimeoutSeconds": 5}}));
    assert_eq!(sim.converge(), [""; 0]);
    assert_eq!((told(&sim).window_seconds, told(&sim).timeout_seconds), (Some(36 * 3600), 5));
    assert_says(&sim, ARCHIVING, "False Starting");

    sim.edit(json!({"backup": null}));
    assert_eq!(sim.converge(), [""; 0]);
    assert_eq!(sim.snapshot.config().unwrap().archiving, None);
    assert!(conditions::find(&sim.status().conditions, ARCHIVING).is_none());
}

#[test]
fn the_workers_change_without_a_restart_and_bad_pages_reach_the_status() {
    let mut sim = archiving();
    archive(&mut sim).contents.as_mut().unwrap().bad_pages = Some("base/5/9, page 7".into());
    assert_eq!(sim.status().backup.unwrap().bad_pages.as_deref(), Some("base/5/9, page 7"));
    assert_eq!(told(&sim).parallelism, None);
    sim.edit(json!({"backup": {"parallelism": 6}}));
    assert_eq!(sim.converge(), [""; 0]);
    assert_eq!(told(&sim).parallelism, Some(6));
}

#[test]
fn a_missing_secret_holds_up_nothing_else_and_a_rotated_one_reaches_the_agents() {
    let mut sim = Sim::healthy(json!({"backup": {"repository": s3("b")}}));
    assert_says(&sim, READY, "True");
    assert_says(&sim, ARCHIVING, "False SecretMissing: spec.backup.repository: Secret keys does not exist");
    assert!(matches!(told(&sim).location, Location::Unavailable(_)));
    put(&mut sim, "AWS_ACCESS_KEY_ID", "id\n");
    assert!(
        condition(&sim, ARCHIVING).contains(
            "no text in the key AWS_SECRET_ACCESS_KEY. Add it. Its other keys are: AWS_ACCESS_KEY_ID"
        )
    );
    put(&mut sim, "AWS_SECRET_ACCESS_KEY", "two\nlines");
    assert!(condition(&sim, ARCHIVING).contains("one line of text"));

    for secret in ["old", "new"] {
        put(&mut sim, "AWS_SECRET_ACCESS_KEY", secret);
        let key = bucket(&mut sim).key.unwrap();
        assert_eq!((key.id.as_str(), key.secret.as_str()), ("id", secret));
    }
    sim.edit(json!({"backup": {"repository": {"s3": {"caSecretRef": {"name": "keys"}}}}}));
    put(&mut sim, "ca.crt", &"x".repeat(300 << 10));
    assert!(condition(&sim, ARCHIVING).contains("over 256 KiB in the key ca.crt"));
    put(&mut sim, "ca.crt", "pem\n");
    assert_eq!(bucket(&mut sim).authorities.as_deref(), Some("pem\n"));
}

#[test]
fn a_volume_is_mounted_only_while_its_claim_can_be_and_is_used_once_every_pod_has_it() {
    let mut sim = Sim::healthy(json!({}));
    sim.edit(json!({"backup": {"repository": volume("a")}}));
    assert_eq!(sim.converge(), [""; 0]);
    assert_says(&sim, ARCHIVING, "False ClaimMissing");

    for pvc in ["a", "b"] {
        give_pvc(&mut sim, pvc);
        sim.edit(json!({"backup": {"repository": volume(pvc)}}));
        assert!(sim.settle().contains(&"delete Pod shop-2".to_owned()));
        assert_says(&sim, ARCHIVING, "False Mounting");
        assert!(matches!(told(&sim).location, Location::Unavailable(_)));
        assert_eq!(sim.converge().len(), 2);
        assert_eq!(told(&sim).location, Location::Directory("/pgrepository".into()));
        assert_eq!(sim.instance(0).mounts.repository.as_deref(), Some(pvc));
    }
    let going = json!({"metadata": {"deletionTimestamp": "2026-01-02T03:04:05Z"}});
    sim.tamper(Kind::PersistentVolumeClaim, "b", going);
    assert_eq!(sim.converge().len(), ROLLOUT.len());
    assert_eq!(sim.instance(0).mounts.repository, None);
}

#[test]
fn a_volume_that_no_pod_may_have_stays_off_the_template() {
    let mut sim = Sim::healthy(json!({}));
    give_pvc(&mut sim, "a");
    sim.admission = |_| DryRunResult::Refused("no claims here".into());
    sim.edit(json!({"backup": {"repository": volume("a")}}));
    let revision = sim.snapshot.update_revision().map(str::to_owned);
    assert_eq!(sim.converge(), [""; 0]);
    assert_eq!(sim.snapshot.update_revision(), revision.as_deref());
    assert_says(&sim, READY, "False PodRefused");
    sim.admission = |_| DryRunResult::Accepted;
    assert_eq!(sim.converge(), ROLLOUT);
}

#[test]
fn a_cluster_that_archives_is_quiet_at_rest() {
    let mut sim = archiving();
    assert_says(&sim, ARCHIVING, "True Archiving: shop-0 sends WAL to the repository within 60 s");
    let status = sim.status();
    assert_eq!(status.backup.as_ref().unwrap().archive, "ns.shop.1");
    sim.snapshot.cluster.status = Some(status.clone());
    sim.now += SignedDuration::from_hours(24);
    assert_eq!((sim.planned(), sim.status()), (Vec::new(), status));
}

#[test]
fn an_order_reaches_the_agents_and_leaves_the_cluster_ready() {
    let mut sim = archiving();
    let repository = sim.snapshot.cluster.spec.backup.clone().unwrap().repository;
    for backups in [vec![running("nightly", &repository)], Vec::new()] {
        let expected = backups.first().map(|_| "nightly".to_owned());
        sim.snapshot.backups = backups;
        assert_eq!(sim.settle(), ["apply Secret shop-agent"]);
        assert_eq!(told(&sim).order.map(|order| order.name), expected);
        assert_says(&sim, READY, "True");
    }
    sim.snapshot.backups = vec![running("nightly", &repository)];
    put(&mut sim, "AWS_SECRET_ACCESS_KEY", "new");
    sim.settle();
    assert_says(&sim, READY, "False Configuring");
}

#[test]
fn trouble_with_the_archive_is_told_each_time_and_leaves_the_cluster_ready() {
    let mut sim = archiving();
    sim.snapshot.cluster.status = Some(sim.status());
    let down = Problem { reason: Reason::RepositoryUnreachable, message: "cannot connect".into() };
    let mut events = Vec::new();
    for problem in [Some(down.clone()), Some(down.clone()), None, Some(down)] {
        archive(&mut sim).problem = problem;
        sim.now += SignedDuration::from_secs(60);
        let status = sim.status();
        events.extend(observed::of_status(sim.snapshot.cluster.status.as_ref(), &status));
        sim.snapshot.cluster.status = Some(status);
    }
    let reasons: Vec<_> = events.iter().map(|event| (event.warning, event.reason.as_str())).collect();
    assert_eq!(reasons, [(true, "ArchivingFailed"), (false, "Archiving"), (true, "ArchivingFailed")]);
    assert_ne!(events[0].occasion, events[2].occasion);
    assert_says(&sim, ARCHIVING, "False RepositoryUnreachable: shop-0: cannot connect");
    assert_says(&sim, READY, "True");
    assert_eq!(sim.status().phase.as_deref(), Some("NotArchiving"));

    archive(&mut sim).problem = None;
    archive(&mut sim).broken = true;
    assert_says(&sim, ARCHIVING, "False ArchiveBroken");
}

#[test]
fn a_report_counts_only_for_its_own_repository_and_from_a_primary_that_serves() {
    let mut moved = archiving();
    moved.edit(json!({"backup": {"repository": s3("second")}}));
    assert_says(&moved, ARCHIVING, "False Starting");
    assert_eq!(moved.status().backup, None);

    let mut dead = archiving();
    dead.instance(0).ready = false;
    assert_says(&dead, ARCHIVING, "False NoPrimary");

    let mut asleep = archiving();
    asleep.edit(json!({"replicas": 0}));
    asleep.converge();
    assert_says(&asleep, ARCHIVING, "False WalNotArchived: The last WAL may not be archived");
}

#[test]
fn archiving_is_not_true_while_nothing_can_be_restored() {
    let mut sim = archiving();
    archive(&mut sim).contents.as_mut().unwrap().earliest_restore_time = None;
    assert_says(&sim, ARCHIVING, "False NoBaseBackup");
    assert_eq!(sim.status().phase.as_deref(), Some("Ready"));

    sim.snapshot.backups = vec![failed("first", sim.now)];
    assert_says(&sim, ARCHIVING, "False BaseBackupFailed");
    assert!(condition(&sim, ARCHIVING).ends_with("PgBackup first has failed: No room."));
    assert_eq!(sim.status().phase.as_deref(), Some("NotArchiving"));
}

#[test]
fn a_hibernated_cluster_says_whether_its_last_wal_is_archived() {
    let mut sim = archiving();
    let report = archive(&mut sim).clone();
    sim.edit(json!({"replicas": 0}));
    sim.converge();
    let record = sim.snapshot.topology.record.clone().unwrap();
    let (system, primary) = (record.system.unwrap(), record.last_primary().unwrap());
    let archived = FinalArchive { version: 1, system, primary, timeline: record.timeline, report };
    let mut says = |note: &FinalArchive| {
        sim.tamper(Kind::ConfigMap, "shop-leader", json!({"data": {"archive": json!(note).to_string()}}));
        assert_says(&sim, READY, "True Hibernated");
        (condition(&sim, ARCHIVING), condition(&sim, READY), sim.status().backup)
    };
    let (archiving, _, contents) = says(&archived);
    assert!(archiving.starts_with("False Hibernated") && contents == archived.report.contents, "{archiving}");

    let (mut refused, mut earlier, mut baseless) = (archived.clone(), archived.clone(), archived);
    refused.report.problem = Some(Problem { reason: Reason::RepositoryFull, message: "it is full".into() });
    earlier.timeline = record.timeline.plus(1);
    baseless.report.contents = Some(ArchiveStatus::default());
    for (note, words) in
        [(refused, "not archived: it is full"), (earlier, "may not be"), (baseless, "no base")]
    {
        let (archiving, ready, _) = says(&note);
        assert!(
            archiving.starts_with("False WalNotArchived") && ready.contains(words),
            "{archiving} {ready}"
        );
    }
}

#[test]
fn an_upgrade_waits_for_a_recent_base_backup_and_a_failed_one_is_taken_again() {
    let mut sim = archiving();
    let repository = sim.snapshot.cluster.spec.backup.clone().unwrap().repository;
    // What it waits for, and the PgBackup that it creates.
    let dry_run = |sim: &Sim| {
        let mut plan = Plan::default();
        let wait = back_up_for_upgrade(&sim.snapshot, &sim.snapshot.cluster.spec, 18, sim.now, &mut plan);
        let created = plan.actions.pop().map(|step| step.action.to_string().replace("create PgBackup ", ""));
        (wait, created)
    };
    let first = dry_run(&sim).1.unwrap();
    sim.snapshot.backups = vec![running(&first, &repository)];
    assert_eq!(dry_run(&sim), (Some(format!("PgBackup {first} is being taken.")), None));
    sim.snapshot.backups = vec![failed(&first, sim.now)];
    assert!(matches!(dry_run(&sim), (Some(wait), None) if wait.contains("has failed: No room.")));

    sim.now += SignedDuration::from_secs(20);
    let second = dry_run(&sim).1.unwrap();
    let stored =
        BackupLocation { repository, archive: "ns.shop.1".into(), id: "b".into(), method: Method::Physical };
    sim.snapshot.backups.push(complete(&second, stored));
    assert_eq!(dry_run(&sim), (None, None));
    sim.now += SignedDuration::from_hours(1);
    assert!(dry_run(&sim).1.is_some_and(|third| third != first && third != second));
    assert_eq!(dry_run(&Sim::healthy(json!({}))), (None, None));
}
