//! What the agents say of the archive, and of a restore.

use pgkeel_common::agent::backup::{ArchiveReport, FinalArchive, Location};
use pgkeel_common::api::{ArchiveStatus, PgClusterSpec, StoredBackup};
use pgkeel_common::conditions::bounded;
use pgkeel_common::reason::Reason;

use super::readiness::{Readiness, Severity, not_ready, reconciling, waiting};
use super::{ConditionState, standby};
use crate::backup::history;
use crate::kind::Kind;
use crate::plan::archiving::{RepositoryError, older_agents, reach};
use crate::plan::{Plan, Wait, mount_check, restore};
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::topology::Instance;

/// The reasons for which `Archiving` is false although nothing is wrong with the repository.
pub const BENIGN_REASONS: [Reason; 7] = [
    Reason::Hibernated,
    Reason::Mounting,
    Reason::NoBaseBackup,
    Reason::NoPrimary,
    Reason::Promoting,
    Reason::Standby,
    Reason::Starting,
];

/// `None` without `spec.backup`.
pub fn archiving(snapshot: &ClusterSnapshot, plan: &Plan) -> Option<ConditionState> {
    let spec = plan.spec.as_ref()?;
    let settings = spec.backup.as_ref()?;
    if plan.count == 0 {
        let asleep =
            || ConditionState::no(Reason::Hibernated, "spec.replicas is 0, so no WAL is written or sent.");
        return Some(unarchived(snapshot, spec).unwrap_or_else(asleep));
    }
    if let Some(state) = standby::read_only(snapshot, plan) {
        return Some(state);
    }
    let location = match reach(snapshot, spec, &settings.repository) {
        Ok(location) => location,
        Err(cause) => {
            let reason = match cause {
                RepositoryError::Pvc { .. } => Reason::ClaimMissing,
                RepositoryError::Mount { .. } => Reason::Mounting,
                RepositoryError::Unmountable { .. } => Reason::MountFailed,
                _ => Reason::SecretMissing,
            };
            return Some(ConditionState::no(
                reason,
                format!("spec.backup.repository: {cause}. WAL is held meanwhile."),
            ));
        }
    };
    let Some(primary) = snapshot.topology.serving() else {
        return Some(ConditionState::no(
            Reason::NoPrimary,
            "WAL is archived by the primary, and none serves.",
        ));
    };
    let name = &primary.name;
    let encrypts = primary.report.as_ref().is_some_and(|report| report.encrypts);
    if let Some(cause) = older_agents(snapshot, &location).filter(|_| !encrypts) {
        let message = format!("spec.backup.repository: {cause}. WAL is held meanwhile.");
        return Some(ConditionState::no(Reason::RepositoryNeedsAgent, message));
    }
    Some(match report(primary, &location) {
        None => {
            ConditionState::no(Reason::Starting, format!("{name} has not archived to this repository yet."))
        }
        Some(ArchiveReport { problem: Some(problem), .. }) => {
            ConditionState::no(problem.reason, format!("{name}: {}", problem.message))
        }
        Some(ArchiveReport { broken: true, .. }) => ConditionState::no(
            Reason::ArchiveBroken,
            format!(
                "The archive has a WAL gap, and no restore gets past that without a new base backup. {}",
                next_backup(snapshot)
            ),
        ),
        Some(report) if report.contents.as_ref().is_none_or(|it| it.earliest_restore_time.is_none()) => {
            if let Some(missing) = &report.keys.missing {
                let message = format!("No base backup can be read: {missing}. {}", next_backup(snapshot));
                return Some(ConditionState::no(Reason::KeyMissing, message));
            }
            let has_failed = history::last_failure(&snapshot.backups).is_some();
            ConditionState::no(
                if has_failed { Reason::BaseBackupFailed } else { Reason::NoBaseBackup },
                format!(
                    "WAL is archived, but restores nothing without a base backup. {}",
                    next_backup(snapshot)
                ),
            )
        }
        Some(report) => {
            let seconds = settings.archive_timeout_seconds();
            let missing =
                report.keys.missing.as_ref().map(|it| format!(" Earlier times need another key: {it}."));
            let unmountable = mount_check::failure(snapshot).map(|(pvc, cause)| {
                format!(" That may end with its pod: {}.", RepositoryError::Unmountable { pvc, cause })
            });
            ConditionState::yes(
                Reason::Archiving,
                format!(
                    "{name} sends WAL to the repository within {seconds} s of a commit.{}{}",
                    missing.unwrap_or_default(),
                    unmountable.unwrap_or_default()
                ),
            )
        }
    })
}

fn next_backup(snapshot: &ClusterSnapshot) -> String {
    match history::last_failure(&snapshot.backups) {
        Some(why) => format!("The operator tries again, or create a PgBackup yourself. {why}"),
        None if snapshot.cluster.spec.paused => {
            "The operator takes one once spec.paused is false.".to_owned()
        }
        None => "The operator takes one.".to_owned(),
    }
}

/// Whether `Archiving` is false for a fault.
pub fn is_failing(snapshot: &ClusterSnapshot, plan: &Plan) -> bool {
    archiving(snapshot, plan).is_some_and(|state| !state.holds && !BENIGN_REASONS.contains(&state.reason))
}

/// The message of `Ready` once every instance has stopped.
pub fn hibernated(snapshot: &ClusterSnapshot, plan: &Plan) -> String {
    let cause = plan.spec.as_ref().and_then(|spec| unarchived(snapshot, spec));
    let cause = cause.map(|cause| format!(" {}", cause.message)).unwrap_or_default();
    format!("Every instance has stopped, and the data is kept.{cause}")
}

/// Says so if a hibernated cluster has commits that its repository may not restore.
fn unarchived(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<ConditionState> {
    let topology = &snapshot.topology;
    let has_stopped = spec.replicas == 0 && topology.instances.is_empty();
    let has_led = !topology.follows() && topology.last_primary().is_some();
    if spec.backup.is_none() || !has_stopped || !has_led {
        return None;
    }
    let cause = match final_report(snapshot) {
        None => "The last WAL may not be archived: the primary did not confirm it".to_owned(),
        Some(ArchiveReport { problem: Some(problem), .. }) => {
            format!("The last WAL is not archived: {}", problem.message.trim_end_matches('.'))
        }
        Some(ArchiveReport { contents: Some(ArchiveStatus { earliest_restore_time: None, .. }), .. }) => {
            "The last WAL is archived, but no base backup leads to it".to_owned()
        }
        Some(_) => return None,
    };
    let message = format!("{cause}. Keep the PVCs, or wake the cluster until Archiving is true.");
    Some(ConditionState::no(Reason::WalNotArchived, message))
}

/// What the last primary said after it had stopped.
fn final_report(snapshot: &ClusterSnapshot) -> Option<ArchiveReport> {
    let map = snapshot.ours(Kind::ConfigMap, &snapshot.names().leader_record())?;
    FinalArchive::read(map.data["data"][FinalArchive::KEY].as_str()?, snapshot.topology.record.as_ref()?)
}

/// A report that is about an earlier repository says nothing of this one.
fn report<'a>(instance: &'a Instance, location: &Location) -> Option<&'a ArchiveReport> {
    let report = instance.report.as_ref()?.archive.as_ref()?;
    report.location.as_ref().is_none_or(|about| *about == location.fingerprint()).then_some(report)
}

/// What the record's primary last saw in the repository. It comes from inside a pod, so it is bounded.
pub fn contents(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<ArchiveStatus> {
    let location = reach(snapshot, spec, &spec.backup.as_ref()?.repository).ok()?;
    let seen = if snapshot.topology.instances.is_empty() {
        final_report(snapshot).filter(|report| report.location == Some(location.fingerprint()))?.contents?
    } else {
        report(snapshot.topology.instances.get(&snapshot.topology.leader()?)?, &location)?.contents.clone()?
    };
    let backup = |it: StoredBackup| StoredBackup { id: bounded(&it.id), name: bounded(&it.name), ..it };
    Some(ArchiveStatus {
        archive: bounded(&seen.archive),
        earliest_restore_time: seen.earliest_restore_time,
        latest_restore_time: seen.latest_restore_time,
        last_backup: seen.last_backup.map(backup),
        last_verified_backup: seen.last_verified_backup.map(backup),
        last_full_backup: seen.last_full_backup.map(backup),
        bad_pages: seen.bad_pages.as_deref().map(bounded),
    })
}

/// What a pending restore waits for, why it fails, or how far it has come.
pub fn restoring(snapshot: &ClusterSnapshot, plan: &Plan) -> Option<Readiness> {
    if let Some(wait) = plan.waits.iter().find(|wait| matches!(wait, Wait::Restore(_))) {
        return Some(waiting(wait));
    }
    let asked =
        restore::request(snapshot, plan.spec.as_ref().filter(|_| plan.count > 0)?)?.ok()?.fingerprint();
    let instances = snapshot.topology.instances.values().filter(|instance| !instance.terminating);
    let mut reports = instances.filter_map(|instance| Some((&instance.name, instance.report.as_ref()?)));
    // The failure of a request that has since been corrected must not stall this one.
    let failure = reports.clone().find_map(|(name, report)| {
        let problem = report.problems.iter().find(|problem| problem.reason == Reason::RestoreFailed)?;
        let current = report.restore_tried.as_ref().is_none_or(|tried| *tried == asked);
        current.then(|| {
            not_ready(Severity::Stalled, Reason::RestoreFailed, format!("{name}: {}", problem.message))
        })
    });
    failure.or_else(|| {
        reports.find_map(|(name, report)| {
            Some(reconciling(
                Reason::Restoring,
                format!("{name} is restoring: {}", report.restoring.as_ref()?),
            ))
        })
    })
}
