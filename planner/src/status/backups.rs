//! What the agents say of the archive, and of a restore.

use pgkeel_common::agent::backup::{ArchiveReport, FinalArchive, Location};
use pgkeel_common::api::{ArchiveStatus, PgClusterSpec, StoredBackup};
use pgkeel_common::conditions::bounded;
use pgkeel_common::reason::Reason;

use super::readiness::{Course, Readiness, because, under_way, waiting};
use super::{Finding, standby};
use crate::backup::history;
use crate::fleet::Instance;
use crate::kind::Kind;
use crate::plan::archiving::{Lack, reach};
use crate::plan::{Plan, Wait, restore};
use crate::world::World;

/// The reasons for which `Archiving` is false although nothing is wrong with the repository.
pub const NO_FAULT: [Reason; 7] = [
    Reason::Hibernated,
    Reason::Mounting,
    Reason::NoBaseBackup,
    Reason::NoPrimary,
    Reason::Promoting,
    Reason::Standby,
    Reason::Starting,
];

/// `None` without `spec.backup`.
pub fn archiving(world: &World, plan: &Plan) -> Option<Finding> {
    let spec = plan.spec.as_ref()?;
    let settings = spec.backup.as_ref()?;
    if plan.count == 0 {
        let asleep = || Finding::no(Reason::Hibernated, "spec.replicas is 0, so no WAL is written or sent.");
        return Some(unarchived(world, spec).unwrap_or_else(asleep));
    }
    if let Some(finding) = standby::read_only(world, plan) {
        return Some(finding);
    }
    let location = match reach(world, spec, &settings.repository) {
        Ok(location) => location,
        Err(lack) => {
            let reason = match lack {
                Lack::Claim { .. } => Reason::ClaimMissing,
                Lack::Mount { .. } => Reason::Mounting,
                _ => Reason::SecretMissing,
            };
            return Some(Finding::no(
                reason,
                format!("spec.backup.repository: {lack}. WAL is held meanwhile."),
            ));
        }
    };
    let Some(primary) = world.fleet.serving() else {
        return Some(Finding::no(Reason::NoPrimary, "WAL is archived by the primary, and none serves."));
    };
    let name = &primary.name;
    Some(match report(primary, &location) {
        None => Finding::no(Reason::Starting, format!("{name} has not archived to this repository yet.")),
        Some(ArchiveReport { problem: Some(problem), .. }) => {
            Finding::no(problem.reason, format!("{name}: {}", problem.message))
        }
        Some(ArchiveReport { broken: true, .. }) => Finding::no(
            Reason::ArchiveBroken,
            format!(
                "The archive has a WAL gap, and no restore gets past that without a new base backup. {}",
                next_backup(world)
            ),
        ),
        Some(report) if report.contents.as_ref().is_none_or(|it| it.earliest_restore_time.is_none()) => {
            let has_failed = history::last_failure(&world.backups).is_some();
            Finding::no(
                if has_failed { Reason::BaseBackupFailed } else { Reason::NoBaseBackup },
                format!(
                    "WAL is archived, but restores nothing without a base backup. {}",
                    next_backup(world)
                ),
            )
        }
        Some(_) => {
            let seconds = settings.archive_timeout_seconds();
            Finding::yes(
                Reason::Archiving,
                format!("{name} sends WAL to the repository within {seconds} s of a commit."),
            )
        }
    })
}

fn next_backup(world: &World) -> String {
    match history::last_failure(&world.backups) {
        Some(why) => format!("The operator tries again, or create a PgBackup yourself. {why}"),
        None if world.cluster.spec.paused => "The operator takes one once spec.paused is false.".to_owned(),
        None => "The operator takes one.".to_owned(),
    }
}

/// Whether `Archiving` is false for a fault.
pub fn is_failing(world: &World, plan: &Plan) -> bool {
    archiving(world, plan).is_some_and(|finding| !finding.holds && !NO_FAULT.contains(&finding.reason))
}

/// The message of `Ready` once every instance has stopped.
pub fn hibernated(world: &World, plan: &Plan) -> String {
    let lack = plan.spec.as_ref().and_then(|spec| unarchived(world, spec));
    let lack = lack.map(|lack| format!(" {}", lack.message)).unwrap_or_default();
    format!("Every instance has stopped, and the data is kept.{lack}")
}

/// Says so if a hibernated cluster has commits that its repository may not restore.
fn unarchived(world: &World, spec: &PgClusterSpec) -> Option<Finding> {
    let fleet = &world.fleet;
    let has_stopped = spec.replicas == 0 && fleet.instances.is_empty();
    let has_led = !fleet.follows() && fleet.record.as_ref().is_some_and(|it| it.last_primary().is_some());
    if spec.backup.is_none() || !has_stopped || !has_led {
        return None;
    }
    let lack = match final_report(world) {
        None => "The last WAL may not be archived: the primary did not confirm it".to_owned(),
        Some(ArchiveReport { problem: Some(problem), .. }) => {
            format!("The last WAL is not archived: {}", problem.message.trim_end_matches('.'))
        }
        Some(ArchiveReport { contents: Some(ArchiveStatus { earliest_restore_time: None, .. }), .. }) => {
            "The last WAL is archived, but no base backup leads to it".to_owned()
        }
        Some(_) => return None,
    };
    let message = format!("{lack}. Keep the PVCs, or wake the cluster until Archiving is true.");
    Some(Finding::no(Reason::WalNotArchived, message))
}

/// What the last primary said after it had stopped.
fn final_report(world: &World) -> Option<ArchiveReport> {
    let map = world.ours(Kind::ConfigMap, &world.names().leader_record())?;
    FinalArchive::read(map.data["data"][FinalArchive::KEY].as_str()?, world.fleet.record.as_ref()?)
}

/// A report that is about an earlier repository says nothing of this one.
fn report<'a>(instance: &'a Instance, location: &Location) -> Option<&'a ArchiveReport> {
    let report = instance.report.as_ref()?.archive.as_ref()?;
    report.location.as_ref().is_none_or(|about| *about == location.fingerprint()).then_some(report)
}

/// What the record's primary last saw in the repository. It comes from inside a pod, so it is bounded.
pub fn contents(world: &World, spec: &PgClusterSpec) -> Option<ArchiveStatus> {
    let location = reach(world, spec, &spec.backup.as_ref()?.repository).ok()?;
    let seen = if world.fleet.instances.is_empty() {
        final_report(world).filter(|report| report.location == Some(location.fingerprint()))?.contents?
    } else {
        report(world.fleet.instances.get(&world.fleet.leader()?)?, &location)?.contents.clone()?
    };
    let backup = |it: StoredBackup| StoredBackup { id: bounded(&it.id), name: bounded(&it.name), ..it };
    Some(ArchiveStatus {
        archive: bounded(&seen.archive),
        earliest_restore_time: seen.earliest_restore_time,
        latest_restore_time: seen.latest_restore_time,
        last_backup: seen.last_backup.map(backup),
        last_verified_backup: seen.last_verified_backup.map(backup),
    })
}

/// What a pending restore waits for, why it fails, or how far it has come.
pub fn restoring(world: &World, plan: &Plan) -> Option<Readiness> {
    if let Some(wait) = plan.waits.iter().find(|wait| matches!(wait, Wait::Restore(_))) {
        return Some(waiting(wait));
    }
    let asked = restore::request(world, plan.spec.as_ref().filter(|_| plan.count > 0)?)?.ok()?.fingerprint();
    let instances = world.fleet.instances.values().filter(|instance| !instance.terminating);
    let mut reports = instances.filter_map(|instance| Some((&instance.name, instance.report.as_ref()?)));
    // The failure of a request that has since been corrected must not stall this one.
    let failure = reports.clone().find_map(|(name, report)| {
        let problem = report.problems.iter().find(|problem| problem.reason == Reason::RestoreFailed)?;
        let current = report.restore_tried.as_ref().is_none_or(|tried| *tried == asked);
        current
            .then(|| because(Course::Stalled, Reason::RestoreFailed, format!("{name}: {}", problem.message)))
    });
    failure.or_else(|| {
        reports.find_map(|(name, report)| {
            Some(under_way(Reason::Restoring, format!("{name} is restoring: {}", report.restoring.as_ref()?)))
        })
    })
}
