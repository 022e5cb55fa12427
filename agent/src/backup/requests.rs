//! Begins and cancels this instance's orders, and tells how they went.
//!
//! An order is noted on the volume before it begins, so that nothing makes it begin twice.

use std::{cell::OnceCell, convert::Infallible, time::Duration};

use pgkeel_common::{
    agent::{
        JobState,
        backup::{BackupReport, BackupRequest, Location},
        for_report,
    },
    api::Method,
};
use pgkeel_repository::{Archive, BackupId, BackupInfo};
use tokio::time::timeout;

use super::{BackupContext, BackupInput, base_backup::Attempt, failure::ArchiveError};
use crate::jobs::last_report;

const NOTE: &str = "order.json";
/// For PostgreSQL to lead or follow.
const ROLE_TIMEOUT: Duration = Duration::from_secs(30);
/// What is left after this, retention removes.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(context: &BackupContext) -> Infallible {
    let noted: Option<BackupReport> = last_report::read(&context.postgres.volume, NOTE);
    context.report_status(|status| status.order = noted);
    loop {
        let last = context.backup_status.borrow().order.as_ref().map(|last| last.id.clone());
        let is_new = |order: &&BackupRequest| {
            order.instance == context.postgres.me.ordinal && Some(&order.id) != last.as_ref()
        };
        let (order, location) = context
            .until(|input| Some((input.order().filter(is_new)?.clone(), input.location()?.clone())))
            .await;
        context.report_status(|status| status.order = Some(report(&order, JobState::Running, "Starting.")));
        let begun = OnceCell::new();
        let end = ending(&order, attempt(context, &order, &location, &begun).await);
        tracing::info!(id = order.id, state = ?end.state, end.message, "a backup has ended");
        if let Err(error) = last_report::write(&context.postgres.volume, NOTE, &end).await {
            tracing::warn!(error = format!("{error:#}"), "cannot note the end of a backup");
        }
        let begun = begun.into_inner().filter(|_| end.state != JobState::Done);
        context.report_status(|status| (status.order, status.primary_request) = (Some(end), None));
        if let Some((archive, id)) = begun
            && !matches!(timeout(CLEANUP_TIMEOUT, archive.remove_backup(&id)).await, Ok(Ok(())))
        {
            tracing::warn!(%id, "cannot remove what a backup has left");
        }
    }
}

async fn attempt(
    context: &BackupContext,
    order: &BackupRequest,
    location: &Location,
    begun: &OnceCell<(Archive, BackupId)>,
) -> Result<(Archive, BackupInfo), ArchiveError> {
    let interrupted = report(order, JobState::Interrupted, "The agent was restarted.");
    let noted = last_report::write(&context.postgres.volume, NOTE, &interrupted).await;
    noted.map_err(|error| ArchiveError::lasting(&format!("{error:#}")))?;
    let is_withdrawn =
        |input: &BackupInput| input.order() != Some(order) || input.location() != Some(location);
    let work = async {
        let role = timeout(ROLE_TIMEOUT, context.until(|input| input.role)).await;
        let role =
            role.map_err(|_| ArchiveError::passing("PostgreSQL is neither the primary nor follows it"))?;
        let backup = Attempt { context, order, role };
        let ends = |input: &BackupInput| input.stopping || input.role != Some(role);
        let taken = context.unless(ends, backup.run(location, begun)).await;
        taken.ok_or_else(|| ArchiveError::passing("PostgreSQL stopped, or the primary changed"))?
    };
    let taken = context.unless(is_withdrawn, work).await;
    taken.ok_or_else(|| ArchiveError::passing("It was withdrawn, or the repository's settings changed"))?
}

/// Every attempt at a physical backup works in the first one's.
pub fn directory(order: &BackupRequest) -> pgkeel_repository::Result<BackupId> {
    order.resumes.as_ref().map_or(&order.id, |resumed| &resumed.backup).parse()
}

pub fn report(order: &BackupRequest, state: JobState, message: &str) -> BackupReport {
    BackupReport {
        id: order.id.clone(),
        state,
        message: for_report(message),
        archive: None,
        stored_bytes: None,
        backup: None,
        method: None,
        parent: None,
        bad_pages: None,
    }
}

fn ending(order: &BackupRequest, result: Result<(Archive, BackupInfo), ArchiveError>) -> BackupReport {
    match result {
        Ok((archive, info)) => {
            let what = match (info.method, info.parent()) {
                (Method::Dump, _) => "The dump was".to_owned(),
                (_, Some(parent)) => format!("The increment on {parent} and its WAL were"),
                _ => "The backup and its WAL were".to_owned(),
            };
            let resumed = info.packs.as_ref().filter(|it| it.attempt > 1).map(|packs| {
                let percent = packs.reused_bytes * 100 / info.size.raw_bytes.max(1);
                format!(" Attempt {} found {percent}% of it stored.", packs.attempt)
            });
            BackupReport {
                archive: Some(archive.name().to_string()),
                stored_bytes: Some(info.size.stored_bytes),
                backup: Some(info.id.to_string()),
                method: Some(info.method),
                parent: info.parent().map(BackupId::to_string),
                bad_pages: info.bad_pages().map(|pages| for_report(&pages.to_string())),
                ..report(order, JobState::Done, &format!("{what} stored.{}", resumed.unwrap_or_default()))
            }
        }
        Err(ArchiveError { problem, lasting }) => {
            let state = if lasting { JobState::Failed } else { JobState::Interrupted };
            report(order, state, &format!("{}.", problem.message.trim_end_matches('.')))
        }
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::Ordinal;
    use pgkeel_repository::Error;

    use super::*;

    #[test]
    fn an_outage_is_worth_another_attempt_and_a_missing_bucket_is_not() {
        let order = BackupRequest {
            id: "a".into(),
            name: "b".into(),
            method: Method::Dump,
            instance: Ordinal(0),
            incremental: false,
            resumes: None,
        };
        let end = |error: Error| ending(&order, Err(error.into()));
        let place = || "bucket b".to_owned();
        assert_eq!(
            end(Error::Unreachable { place: place(), cause: "refused".into() }).state,
            JobState::Interrupted
        );
        let failed = end(Error::NoBucket { place: place() });
        assert_eq!((failed.state, failed.archive), (JobState::Failed, None));
        assert!(failed.message.starts_with("bucket b does not exist"));
    }

    #[test]
    fn released_notes_of_orders_open_whole() {
        let notes = last_report::released::<BackupReport>("order", "pgkeel/order.json", NOTE);
        let done = &notes["done"];
        assert_eq!((done.id.as_str(), done.state), ("20261231T200608Z-f4b061e7", JobState::Done));
        assert_eq!(done.archive.as_deref(), Some("examples-cjbg5.shop.7725561817046843411"));
        assert_eq!((done.stored_bytes, notes["failed"].state), (Some(3_549_391), JobState::Failed));
    }
}
