//! The rules for `spec.backup`, and for a PgBackup.

use pgkeel_common::api::{ARCHIVE_TIMEOUT_SECONDS, PARALLELISM, PgBackupSpec, PgClusterSpec};
use pgkeel_common::text::quoted;
use pgkeel_common::time::{Schedule, Window};

use super::{Rule, Subject, Verdict, basics};

pub(super) fn settings(Subject { spec, settings, .. }: &Subject, verdict: &mut Verdict) {
    let Some(backup) = &spec.backup else { return };
    for (field, line) in [
        ("schedule", &backup.schedule),
        ("incrementalSchedule", &backup.incremental_schedule),
        ("dumpSchedule", &backup.dump_schedule),
    ] {
        if let Some(line) = line
            && let Err(error) = line.parse::<Schedule>()
        {
            let message = format!("{} {error}", quoted(line));
            verdict.add(Rule::ScheduleInvalid, format!("spec.backup.{field}"), message);
        }
    }
    if backup.incremental_schedule.is_some() && backup.schedule.is_none() {
        let message = "has no spec.backup.schedule beside it, so every increment builds on the same full backup, \
                       and they grow for ever. Schedule full backups too, such as \"0 2 * * 0\".";
        verdict.add(Rule::NoFullSchedule, "spec.backup.incrementalSchedule", message);
    }
    if let Some(workers) = backup.parallelism {
        verdict.in_range(Rule::Parallelism, "spec.backup.parallelism", workers, PARALLELISM);
    }
    if let Some(retention) = &backup.retention
        && let Err(error) = retention.window.parse::<Window>()
    {
        let message = format!("{} {error}", quoted(&retention.window));
        verdict.add(Rule::WindowInvalid, "spec.backup.retention.window", message);
    }
    if let Some(seconds) = backup.archive_timeout_seconds {
        let field = "spec.backup.archiveTimeoutSeconds";
        verdict.in_range(Rule::ArchiveTimeout, field, seconds, ARCHIVE_TIMEOUT_SECONDS);
    }
    if let Some(setting) = settings.get("archive_timeout") {
        let message = format!(
            "{} competes with spec.backup. Remove it, and use spec.backup.archiveTimeoutSeconds.",
            setting.value
        );
        verdict.add(Rule::ParameterConflict, setting.field(), message);
    }
}

/// Validates a PgBackup. `previous` is the stored spec, in an update.
pub fn backup(spec: &PgBackupSpec, previous: Option<&PgBackupSpec>) -> Verdict {
    let mut verdict = Verdict::default();
    if previous.is_some_and(|previous| previous != spec) {
        let message = "cannot change, because the backup may have begun. Create another PgBackup.";
        verdict.add(Rule::BackupChanged, "spec", message);
    } else if let Some(fault) = basics::name_fault(&spec.cluster).filter(|_| previous.is_none()) {
        verdict.add(Rule::BackupCluster, "spec.cluster", fault);
    }
    verdict
}

/// What to tell the author of a valid PgBackup, given the cluster that it names, if that exists.
pub fn backup_warnings(spec: &PgBackupSpec, cluster: Option<&PgClusterSpec>) -> Verdict {
    let (rule, lack) = match cluster {
        None => (Rule::ClusterMissing, "does not exist"),
        Some(cluster) if cluster.backup.is_none() => (Rule::BackupUnconfigured, "has no spec.backup"),
        Some(_) => return Verdict::default(),
    };
    let message = format!("PgCluster {} {lack}. The backup cannot run without it.", spec.cluster);
    Verdict::only(rule, "spec.cluster", message)
}
