//! When a backup starts and ends, and what its status says. Pure.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::backup::Location;
use pgkeel_common::api::{PgBackup, PgBackupStatus};
use pgkeel_common::conditions::{self, bounded};
use pgkeel_common::names::Names;
use pgkeel_common::parameters;
use pgkeel_common::reason::Reason;

use super::attempt::{self, AttemptProgress};
use super::journal::{Attempt, BackupEnd, BackupOrigin, Interruption, Journal};
use super::snapshot::BackupSnapshot;
use super::{Action, journals, method, verify};
use crate::operation::Requests;
use crate::task::{self, Journal as _, age};

/// In a row, with nothing more stored.
const ATTEMPTS: usize = 3;
/// However much each stores. The journal holds them all.
const MAX_ATTEMPTS: usize = 50;
/// An instance that has just failed looks healthy for a few seconds more.
const BETWEEN_ATTEMPTS: SignedDuration = SignedDuration::from_secs(5);
/// How long a backup waits for a blocking problem to be fixed.
pub const BLOCKED_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);
/// How long it waits for other work, which may be a far larger backup.
const MAX_WAIT: SignedDuration = SignedDuration::from_hours(24);
/// The parameters that a verification gets. Others may hold a password, and these end up in status.
const RECOVERY_PARAMETERS: [&str; 3] =
    ["shared_preload_libraries", "max_locks_per_transaction", "cron.database_name"];

pub struct Decision {
    pub journal: Journal,
    pub status: PgBackupStatus,
    pub action: Option<Action>,
}

enum NotStarted {
    /// The reason is the one that it fails with.
    Blocked(Reason, String),
    Queued(String),
}

pub fn decide(backup: &PgBackup, snapshot: &BackupSnapshot, now: Timestamp) -> Decision {
    let mut journal = Journal::of(backup);
    let (mut doing, mut step) = (String::new(), verify::VerifyStep::default());
    if journal.end.is_some() {
        step = verify::advance(backup, &mut journal, snapshot, now);
    } else if let Some(attempt) = journal.running().cloned() {
        doing = follow(backup, &mut journal, attempt, snapshot, now);
    } else {
        doing = start_attempt(backup, &mut journal, snapshot, now);
    }
    let status = status(backup, &journal, &doing, &step);
    Decision { journal, status, action: step.action }
}

/// Begins an attempt, or says why not.
fn start_attempt(
    backup: &PgBackup,
    journal: &mut Journal,
    snapshot: &BackupSnapshot,
    now: Timestamp,
) -> String {
    let loss = journal.attempts.last().and_then(|attempt| attempt.loss.clone());
    if let Some(loss) = loss.as_ref().filter(|loss| now.duration_since(loss.at.0) < BETWEEN_ATTEMPTS) {
        return loss.message.clone();
    }
    if loss.is_some() && snapshot.cluster.is_none() {
        let message =
            format!("PgCluster {} was deleted before the backup was complete.", backup.spec.cluster);
        journal.end = Some(BackupEnd::failed(now, Reason::ClusterNotFound, &message));
        return message;
    }
    let since = loss.map(|loss| loss.at).or(backup.creation_timestamp()).map_or(now, |time| time.0);
    match next_attempt(backup, journal, snapshot, now) {
        Ok((attempt, origin)) => {
            let doing = attempt.message.clone();
            journal.attempts.push(attempt);
            (journal.origin, journal.hindered) = (Some(origin), None);
            doing
        }
        Err(NotStarted::Blocked(reason, why)) => {
            if now.duration_since(journal.hindered.get_or_insert(conditions::time(now)).0) >= BLOCKED_TIMEOUT
            {
                let message =
                    format!("It could not start within {} minutes. {why}", BLOCKED_TIMEOUT.as_mins());
                journal.end = Some(BackupEnd::failed(now, reason, &message));
            }
            why
        }
        Err(NotStarted::Queued(why)) => {
            journal.hindered = None;
            if now.duration_since(since) >= MAX_WAIT {
                let message = format!("It could not start within {} hours. {why}", MAX_WAIT.as_hours());
                journal.end = Some(BackupEnd::failed(now, Reason::DeadlineExceeded, &message));
            }
            why
        }
    }
}

fn next_attempt(
    backup: &PgBackup,
    journal: &Journal,
    snapshot: &BackupSnapshot,
    now: Timestamp,
) -> Result<(Attempt, BackupOrigin), NotStarted> {
    let name = &backup.spec.cluster;
    let hindered =
        |reason, fault: &str| Err(NotStarted::Blocked(reason, format!("PgCluster {name} {fault}")));
    let Some(cluster) = &snapshot.cluster else {
        return hindered(Reason::ClusterNotFound, "does not exist in this namespace. Check spec.cluster.");
    };
    if cluster.paused {
        return hindered(Reason::Paused, "is paused. Set its spec.paused to false.");
    } else if cluster.replicas == 0 {
        return hindered(Reason::Hibernated, "is hibernated. Raise its spec.replicas.");
    } else if cluster.topology.follows() {
        return hindered(Reason::Standby, "is a standby cluster. Back up its source, or promote it.");
    }
    let (Some(spec), Some(settings)) = (&snapshot.spec, snapshot.settings()) else {
        return hindered(Reason::NotConfigured, "has no applied spec.backup. Set spec.backup.repository.");
    };
    let Some(instance) = attempt::instance(cluster, method(backup), journal.attempts.last()) else {
        return hindered(Reason::NoPrimary, "has no primary. See its status.");
    };
    // It replaces one instance after another, which would use up every attempt.
    let restarts = !Requests::of(&cluster.operations, Names(name)).restart.is_empty();
    if restarts || cluster.behind_rollout().is_some() {
        return Err(NotStarted::Queued(format!("The rollout of PgCluster {name} goes first.")));
    }
    if let Some(Location::Unavailable(cause)) = snapshot.archiving.as_ref().map(|it| &it.location) {
        let cause = cause.trim_end_matches('.');
        return hindered(Reason::RepositoryUnavailable, &format!("cannot use its repository: {cause}."));
    }
    if let Some(other) = ahead(backup, journal, snapshot) {
        return Err(NotStarted::Queued(format!("PgBackup {} goes first.", other.name_any())));
    }
    let mut parameters = parameters::canonical(spec);
    parameters.retain(|name, _| RECOVERY_PARAMETERS.contains(&name.as_str()));
    let origin = BackupOrigin {
        repository: settings.repository.clone(),
        image: spec.image.clone(),
        major: spec.major().map(|major| major.get()),
        storage: attempt::storage(&snapshot.pvcs, &Names(name).pvc(instance.ordinal), &spec.storage),
        parameters,
    };
    Ok((attempt::begin(journal, method(backup), instance, now), origin))
}

/// The backup that goes first: one that has started, or else the oldest.
fn ahead<'a>(backup: &PgBackup, journal: &Journal, snapshot: &'a BackupSnapshot) -> Option<&'a PgBackup> {
    let others = journals(&snapshot.backups).filter(|(_, it)| it.end.is_none() && it.uid() != journal.uid());
    let (place, first) = others
        .map(|(other, theirs)| ((theirs.attempts.is_empty(), age(other)), other))
        .min_by_key(|(place, _)| *place)?;
    (place < (journal.attempts.is_empty(), age(backup))).then_some(first)
}

fn follow(
    backup: &PgBackup,
    journal: &mut Journal,
    mut attempt: Attempt,
    snapshot: &BackupSnapshot,
    now: Timestamp,
) -> String {
    let (at, number, mut doing) = (conditions::time(now), journal.attempts.len(), attempt.message.clone());
    if method(backup).is_physical() {
        attempt.stored =
            attempt.stored.max(attempt::report(&attempt, snapshot).and_then(|it| it.stored_bytes));
    }
    match attempt::follow(backup, journal, &attempt, snapshot, now) {
        AttemptProgress::Running(message) => doing = message,
        AttemptProgress::Delivered => attempt.delivered = Some(at),
        AttemptProgress::Complete(message, result) => {
            journal.end = Some(BackupEnd::complete(now, Reason::Stored, &message, Some(result)));
            journal.verification = verify::first(backup, snapshot, now);
        }
        AttemptProgress::Failed(reason, message) => {
            journal.end = Some(BackupEnd::failed(now, reason, &message))
        }
        AttemptProgress::Lost(cause) => {
            let allowed = allowed_attempts(journal.attempts.iter().take(number - 1).chain([&attempt]));
            doing = bounded(&format!("Attempt {number} of {allowed} was interrupted. {cause}"));
            attempt.loss = Some(Interruption { at, message: doing.clone() });
            if number >= allowed {
                journal.end = Some(BackupEnd::failed(now, Reason::Interrupted, &doing));
            }
        }
    }
    journal.attempts.pop();
    journal.attempts.push(attempt);
    doing
}

/// The next attempt goes on from what is stored, so only those count that have added nothing.
fn allowed_attempts<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> usize {
    let (mut most, mut last_to_add) = (0, 0);
    for (number, attempt) in (1..).zip(attempts) {
        if let Some(stored) = attempt.stored.filter(|stored| *stored > most) {
            (most, last_to_add) = (stored, number);
        }
    }
    (last_to_add + ATTEMPTS).min(MAX_ATTEMPTS)
}

fn status(backup: &PgBackup, journal: &Journal, doing: &str, step: &verify::VerifyStep) -> PgBackupStatus {
    let (last, end, generation) = (journal.attempts.last(), journal.end.as_ref(), backup.metadata.generation);
    let (result, begun) = (journal.result(), attempt::resumed(journal, method(backup)).or(last));
    let verified = journal.verification.as_ref().map(|it| verify::condition(it, step, generation));
    PgBackupStatus {
        observed_generation: generation,
        phase: Some(task::phase(last.is_some(), end).to_owned()),
        message: Some(end.map_or_else(|| bounded(doing), |end| end.message.clone())),
        method: Some(journal.method(method(backup))),
        parent: result.and_then(|result| result.parent.clone()),
        instance: last.map(|attempt| Names(&backup.spec.cluster).pod(attempt.instance)),
        archive: result.map(|result| result.archive.clone()),
        id: journal.id().or(begun.map(|attempt| &attempt.id)).cloned(),
        stored_bytes: result.and_then(|result| result.bytes?.try_into().ok()),
        start_time: journal.attempts.first().map(|attempt| attempt.at.clone()),
        completion_time: end.map(|end| end.at.clone()),
        journal: journal.text(),
        conditions: end.map(|end| end.condition(generation)).into_iter().chain(verified).collect(),
    }
}
