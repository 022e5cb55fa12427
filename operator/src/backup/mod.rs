//! Reconciles one PgBackup.

mod lock;
mod observe;
pub mod schedule;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pgkeel_client::Error;
use pgkeel_client::read::ReadFrom;
use pgkeel_client::write::{Mode, Writer};
use pgkeel_planner::backup::Action;
use pgkeel_planner::backup::decide::{self, Decision};
use pgkeel_planner::backup::journal::Journal;
use pgkeel_planner::task::Journal as _;

use crate::controller::Context;
use crate::task::{self, POLL_WHILE_RUNNING, ignore_stale};

/// No watch reports what is done to a verification's pod.
const POLL_AFTER_ACTION: Duration = Duration::from_millis(100);

/// Returns when to look again, if nothing changes before then.
pub async fn reconcile(context: &Context, namespace: &str, name: &str) -> Result<Option<Duration>, Error> {
    let (mut reader, writer) = (context.reader(namespace), context.writer(namespace));
    let mut _lock = None;
    loop {
        let Some(backup) = task::read::<Journal>(reader, writer, name).await? else { return Ok(None) };
        let snapshot = observe::snapshot(reader, writer, &backup, &context.settings).await?;
        let Decision { journal, status, action } = decide::decide(&backup, &snapshot, Timestamp::now());
        let told = journal.unwritten(&backup).is_none() && backup.status.as_ref() == Some(&status);

        if told && action.is_none() {
            return Ok(journal.is_busy().then_some(POLL_WHILE_RUNNING));
        }
        if reader.source == ReadFrom::Cache {
            _lock = Some(lock::cluster(namespace, &backup.spec.cluster).await);
            reader = reader.live();
            continue;
        }
        // One write in each pass, and no action that the journal does not account for yet.
        return match action.filter(|_| told) {
            Some(action) => execute(writer, &action).await.map(|()| Some(POLL_AFTER_ACTION)),
            None => task::write(writer, &backup, &journal, &status).await.map(|()| Some(POLL_WHILE_RUNNING)),
        };
    }
}

async fn execute(writer: Writer<'_>, action: &Action) -> Result<(), Error> {
    match action {
        Action::Create(object) => writer.create(object, Mode::Real).await,
        Action::Delete { kind, name, uid } => ignore_stale(writer.delete(*kind, name, uid, None).await),
    }
}
