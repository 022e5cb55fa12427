//! Writes the journal and the status of a PgOperation or a PgBackup.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use pgkeel_client::Error;
use pgkeel_client::write::Writer;
use pgkeel_planner::task::Journal;
use pgkeel_planner::task::unreadable::{fault, stalled};
use serde::Serialize;
use serde_json::json;

/// No watch event marks a deadline, so a running task is polled.
pub const POLL_WHILE_RUNNING: Duration = Duration::from_secs(2);

/// Writes the journal if it has changed, and else the status. The watch brings the next pass. Nothing is
/// written if the task has changed since it was read.
pub async fn write<J: Journal>(
    writer: Writer<'_>,
    task: &J::Task,
    journal: &J,
    status: &impl Serialize,
) -> Result<(), Error> {
    let (name, metadata) = (task.name_any(), task.meta());
    let Some(text) = journal.unwritten(task) else {
        for event in journal.new_events(task) {
            writer.record(J::KIND, metadata, &event).await;
        }
        return ignore_stale(writer.swap_status(J::KIND, metadata, status).await);
    };
    let body = json!({
        "apiVersion": J::KIND.resource().api_version,
        "kind": J::KIND.to_string(),
        "metadata": {
            "name": name,
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "annotations": {journal.key(): text},
        },
    });
    ignore_stale(writer.apply(J::KIND, &name, &body).await)
}

/// The change that made a write stale brings another reconciliation.
pub fn ignore_stale(written: Result<(), Error>) -> Result<(), Error> {
    written.or_else(|error| if error.is_stale() { Ok(()) } else { Err(error) })
}

/// Says in status that the journal cannot be read, if that is so. Then nothing else may be done for the task.
pub async fn stalls<J: Journal<Task: Serialize>>(writer: Writer<'_>, task: &J::Task) -> Result<bool, Error> {
    let Some(message) = fault::<J>(task) else { return Ok(false) };
    let status = stalled(task, &message, Timestamp::now());
    if json!(task)["status"] != status {
        ignore_stale(writer.swap_status(J::KIND, task.meta(), &status).await)?;
    }
    Ok(true)
}
