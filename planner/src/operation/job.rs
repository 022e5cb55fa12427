//! A vacuum, and a benchmark. The primary's agent runs them, and notes on its volume that it has begun.

use pgkeel_common::agent::JobState;
use pgkeel_common::api::PgOperation;
use pgkeel_common::reason::Reason;

use super::journal::Start;
use super::snapshot::OperationSnapshot;
use super::snapshot::Progress::{self, Complete, Failed, Measured, Running};

pub fn open(snapshot: &OperationSnapshot) -> Progress {
    if snapshot.topology.follows() {
        let message = format!(
            "PgCluster {} is a read-only standby. Run this on its source, or promote it.",
            snapshot.name
        );
        return Failed(Reason::Standby, message);
    }
    let Some(primary) = snapshot.topology.serving() else { return snapshot.no_primary() };
    snapshot.behind_rollout().unwrap_or_else(|| Running(format!("It runs on {}.", primary.name)))
}

pub fn follow(snapshot: &OperationSnapshot, start: &Start, operation: &PgOperation) -> Progress {
    let name = start.primary.as_deref().unwrap_or_default();
    let report = snapshot.instance(name).and_then(|instance| instance.report.as_ref()?.job.as_ref());
    let report = report.filter(|report| Some(&report.uid) == operation.metadata.uid.as_ref());
    let message = report.map_or(&start.message, |report| &report.message).clone();
    match (report.map(|report| report.state), report.and_then(|report| report.benchmark)) {
        (Some(JobState::Done), Some(result)) => Measured(message, result),
        (Some(JobState::Done), None) => Complete(Reason::Vacuumed, message),
        (Some(JobState::Failed), _) => Failed(Reason::JobFailed, message),
        (Some(JobState::Running) | None, _)
            if snapshot.topology.term().is_none_or(|term| term == start.term) =>
        {
            Running(message)
        }
        (Some(JobState::Running | JobState::Interrupted) | None, _) => Failed(
            Reason::Interrupted,
            format!(
                "{name} restarted, or stopped being the primary. Create another PgOperation to try again."
            ),
        ),
    }
}
