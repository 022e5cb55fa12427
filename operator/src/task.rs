//! Reads a PgOperation or a PgBackup, and writes its journal and its status.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use pgkeel_client::Error;
use pgkeel_client::read::Reader;
use pgkeel_client::write::Writer;
use pgkeel_planner::render::Object;
use pgkeel_planner::task::Journal;
use pgkeel_planner::task::unreadable::{fault, stalled};
use serde::Serialize;
use serde::de::DeserializeOwned;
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
    let metadata = task.meta();
    let Some(text) = journal.unwritten(task) else {
        for event in journal.new_events(task) {
            writer.record(J::KIND, metadata, &event).await;
        }
        return ignore_stale(writer.swap_status(J::KIND, metadata, status).await);
    };
    let (uid, version) = (&metadata.uid, &metadata.resource_version);
    let body =
        json!({"metadata": {"uid": uid, "resourceVersion": version, "annotations": {journal.key(): text}}});
    ignore_stale(writer.apply(&Object::new(J::KIND, &task.name_any(), body)).await)
}

/// The change that made a write stale brings another reconciliation.
pub fn ignore_stale(written: Result<(), Error>) -> Result<(), Error> {
    written.or_else(|error| if error.is_stale() { Ok(()) } else { Err(error) })
}

/// `None` if the task is gone or going. Also if its journal cannot be read: its status then says so, and nothing else
/// may be done for it.
pub async fn read<J>(reader: Reader<'_>, writer: Writer<'_>, name: &str) -> Result<Option<J::Task>, Error>
where
    J: Journal<Task: Serialize + DeserializeOwned>,
{
    let found: Option<J::Task> = reader.get_as(J::KIND, name).await?;
    let Some(task) = found.filter(|it| it.meta().deletion_timestamp.is_none()) else { return Ok(None) };
    let Some(message) = fault::<J>(&task) else { return Ok(Some(task)) };
    let status = stalled(&task, &message, Timestamp::now());
    if json!(task)["status"] != status {
        ignore_stale(writer.swap_status(J::KIND, task.meta(), &status).await)?;
    }
    Ok(None)
}
