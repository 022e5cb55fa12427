//! When an operation starts and ends, whatever its kind, and what its status says. Pure.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_admission::validate;
use pgkeel_common::api::{Action, PgOperation, PgOperationStatus};
use pgkeel_common::conditions::{self, bounded};
use pgkeel_common::names::Names;
use pgkeel_common::reason::Reason;

use super::journal::{Journal, OperationEnd, Start};
use super::snapshot::OperationSnapshot;
use super::snapshot::Progress::{self, Complete, Failed, Measured, Running, Waiting};
use super::{is_disruptive, is_open, job, rebuild, restart, restore, switchover};
use crate::task::{self, Journal as _, age};

/// `snapshot` is `None` if the cluster does not exist. It is not looked at once the operation has ended.
pub fn decide(
    operation: &PgOperation,
    snapshot: Option<&OperationSnapshot>,
    now: Timestamp,
) -> (Journal, PgOperationStatus) {
    let mut journal = Journal::of(operation);
    let mut doing = String::new();
    if journal.end.is_none() {
        let start = journal.start.as_ref();
        match within_deadline(operation, start, progress(operation, start, snapshot, now), now) {
            Running(message) if start.is_none() => {
                journal.start = snapshot.map(|snapshot| begin(operation, snapshot, &message, now));
                doing = message;
            }
            Waiting(message) | Running(message) => doing = message,
            Complete(reason, message) => {
                journal.end = Some(OperationEnd::complete(now, reason, &message, None))
            }
            Measured(message, result) => {
                journal.end = Some(OperationEnd::complete(now, Reason::Measured, &message, Some(result)))
            }
            Failed(reason, message) => journal.end = Some(OperationEnd::failed(now, reason, &message)),
        }
    }
    let status = status(operation, &journal, &doing);
    (journal, status)
}

/// How long an operation that has ended is still kept, unless that is for ever.
pub fn time_to_live(operation: &PgOperation, end: &OperationEnd, now: Timestamp) -> Option<SignedDuration> {
    let ttl = operation.spec.ttl_seconds_after_finished.filter(|seconds| *seconds >= 0)?;
    Some(SignedDuration::from_secs(ttl).saturating_sub(now.duration_since(end.at.0)))
}

fn begin(operation: &PgOperation, snapshot: &OperationSnapshot, message: &str, now: Timestamp) -> Start {
    let topology = &snapshot.topology;
    let last = topology.last_primary();
    let restarted = topology.instances.values().filter(|_| operation.spec.restart.is_some());
    Start {
        at: conditions::time(now),
        term: topology.term().unwrap_or_default(),
        primary: last.map(|last| Names(&snapshot.name).pod(last.ordinal)),
        pods: restarted.map(|instance| instance.uid.clone()).collect(),
        restore: restore::request(operation, snapshot, now),
        message: bounded(message),
    }
}

fn within_deadline(
    operation: &PgOperation,
    start: Option<&Start>,
    progress: Progress,
    now: Timestamp,
) -> Progress {
    let since = start.map(|start| &start.at).or(operation.metadata.creation_timestamp.as_ref());
    let seconds = operation.spec.deadline_seconds();
    let grace = if start.is_some_and(|start| start.restore.is_some()) { restore::GRACE_SECONDS } else { 0 };
    if since.is_none_or(|since| now.duration_since(since.0).as_secs() < seconds.saturating_add(grace)) {
        return progress;
    }
    let limit = format!("{seconds} seconds (spec.deadlineSeconds)");
    let message = match progress {
        Waiting(doing) | Running(doing) if start.is_some() => format!("Withdrawn after {limit}. {doing}"),
        // Nobody expects an operation to start long after it was asked for.
        Waiting(why) => format!("It could not start within {limit}. {why}"),
        Running(_) => format!("It did not start within {limit}. Create it again if it is still wanted."),
        ended => return ended,
    };
    Failed(Reason::DeadlineExceeded, message)
}

fn progress(
    operation: &PgOperation,
    start: Option<&Start>,
    snapshot: Option<&OperationSnapshot>,
    now: Timestamp,
) -> Progress {
    let cluster = &operation.spec.cluster;
    let refusal = validate::operation(&operation.spec, None).refusal();
    let (Some(action), None) = (operation.spec.action(), &refusal) else {
        return Failed(Reason::InvalidSpec, refusal.unwrap_or_default());
    };
    let Some(snapshot) = snapshot else {
        return Failed(
            Reason::ClusterNotFound,
            format!("spec.cluster: this namespace has no PgCluster {cluster}."),
        );
    };
    let progress = match start {
        Some(start) => follow(operation, action, start, snapshot, now),
        None => match (open(action, snapshot), ahead(operation, action, snapshot)) {
            (Waiting(_) | Running(_), Some(other)) => {
                Waiting(format!("PgOperation {} goes first.", other.name_any()))
            }
            (progress, _) => progress,
        },
    };
    match progress {
        Waiting(_) | Running(_) if snapshot.paused => {
            Waiting(format!("PgCluster {cluster} is paused. Set spec.paused to false."))
        }
        Waiting(_) | Running(_) if snapshot.replicas == 0 => Failed(
            Reason::Hibernated,
            format!("PgCluster {cluster} has 0 instances. Raise its spec.replicas."),
        ),
        progress => progress,
    }
}

/// What an action would do if no other operation were ahead of it.
fn open(action: Action, snapshot: &OperationSnapshot) -> Progress {
    match action {
        Action::Restart => restart::open(snapshot),
        Action::Switchover(switchover) => {
            switchover::open_switchover(snapshot, switchover.instance.as_deref())
        }
        Action::Failover(failover) => switchover::open_failover(snapshot, failover),
        Action::Rebuild(rebuild) => rebuild::open(snapshot, rebuild),
        Action::Restore(restore) => restore::open(snapshot, restore),
        Action::Vacuum(_) | Action::Benchmark(_) => job::open(snapshot),
    }
}

fn follow(
    operation: &PgOperation,
    action: Action,
    start: &Start,
    snapshot: &OperationSnapshot,
    now: Timestamp,
) -> Progress {
    match action {
        Action::Restart => restart::follow(snapshot, start),
        Action::Switchover(switchover) => {
            switchover::follow(snapshot, start, switchover.instance.as_deref(), false)
        }
        Action::Failover(failover) => switchover::follow(snapshot, start, Some(&failover.instance), true),
        Action::Rebuild(rebuild) => rebuild::follow(snapshot, start, rebuild),
        Action::Restore(_) => restore::follow(snapshot, start, now),
        Action::Vacuum(_) | Action::Benchmark(_) => job::follow(snapshot, start, operation),
    }
}

/// The operation that this one must wait for.
///
/// A failover waits for none, so that a stuck one cannot keep a cluster down. One that cannot start keeps no
/// place in the queue, since a later one may be its fix.
fn ahead<'a>(
    operation: &PgOperation,
    action: Action,
    snapshot: &'a OperationSnapshot,
) -> Option<&'a PgOperation> {
    let is_job = |action: Action| matches!(action, Action::Vacuum(_) | Action::Benchmark(_));
    // A restart stops at a standby that does not come back, and this may be the fix.
    let fixes_restart = matches!(action, Action::Rebuild(rebuild)
        if snapshot.instance(&rebuild.instance).is_some_and(|target| !snapshot.topology.streams(target)));
    let goes_first = |other: &&PgOperation| {
        let Some(theirs) = other.spec.action().filter(|_| is_open(other)) else { return false };
        let due = Journal::of(other).start.is_some()
            || age(*other) < age(operation) && matches!(open(theirs, snapshot), Running(_));
        let clashes =
            if theirs == Action::Restart { !fixes_restart } else { is_disruptive(theirs) || is_job(action) };
        due && clashes && other.uid() != operation.uid()
    };
    let others = snapshot.operations.iter().filter(|_| !matches!(action, Action::Failover(_)));
    others.filter(goes_first).min_by_key(|other| age(*other))
}

fn status(operation: &PgOperation, journal: &Journal, doing: &str) -> PgOperationStatus {
    let (start, end) = (journal.start.as_ref(), journal.end.as_ref());
    let generation = operation.metadata.generation;
    PgOperationStatus {
        observed_generation: generation,
        phase: Some(task::phase(start.is_some(), end).to_owned()),
        message: Some(end.map_or_else(|| bounded(doing), |end| end.message.clone())),
        term: start.and_then(|start| start.term.0.try_into().ok()),
        previous_primary: start.and_then(|start| start.primary.clone()),
        start_time: start.map(|start| start.at.clone()),
        completion_time: end.map(|end| end.at.clone()),
        benchmark: end.and_then(|end| end.result),
        journal: journal.text(),
        conditions: end.map(|end| end.condition(generation)).into_iter().collect(),
    }
}
