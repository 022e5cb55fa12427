//! Begins and cancels this instance's orders, and tells how they went.
//!
//! An order is noted on the volume before it begins, so that nothing makes it begin twice.

use std::{cell::OnceCell, convert::Infallible, time::Duration};

use pgkeel_common::{
    agent::{
        JobState,
        backup::{Location, Order, OrderReport},
        for_report,
    },
    api::Method,
};
use pgkeel_repository::{Archive, BackupId, BackupInfo};
use tokio::time::timeout;

use super::{Brief, Desk, take::Take, trouble::Trouble};
use crate::jobs::note;

const NOTE: &str = "order.json";
/// For PostgreSQL to lead or follow.
const PATIENCE: Duration = Duration::from_secs(30);
/// What is left after this, retention removes.
const TIDYING: Duration = Duration::from_secs(10);

pub async fn run(desk: &Desk) -> Infallible {
    let noted: Option<OrderReport> = note::read(&desk.postgres.volume, NOTE);
    desk.tell(|news| news.order = noted);
    loop {
        let last = desk.news.borrow().order.as_ref().map(|last| last.id.clone());
        let is_new =
            |order: &&Order| order.instance == desk.postgres.me.ordinal && Some(&order.id) != last.as_ref();
        let (order, location) = desk
            .until(|brief| Some((brief.order().filter(is_new)?.clone(), brief.location()?.clone())))
            .await;
        desk.tell(|news| news.order = Some(report(&order, JobState::Running, "Starting.")));
        let begun = OnceCell::new();
        let end = ending(&order, attempt(desk, &order, &location, &begun).await);
        tracing::info!(id = order.id, state = ?end.state, end.message, "a backup has ended");
        if let Err(error) = note::write(&desk.postgres.volume, NOTE, &end).await {
            tracing::warn!(error = format!("{error:#}"), "cannot note the end of a backup");
        }
        let begun = begun.into_inner().filter(|_| end.state != JobState::Done);
        desk.tell(|news| (news.order, news.errand) = (Some(end), None));
        if let Some((archive, id)) = begun
            && !matches!(timeout(TIDYING, archive.remove_backup(&id)).await, Ok(Ok(())))
        {
            tracing::warn!(%id, "cannot remove what a backup has left");
        }
    }
}

async fn attempt(
    desk: &Desk,
    order: &Order,
    location: &Location,
    begun: &OnceCell<(Archive, BackupId)>,
) -> Result<(Archive, BackupInfo), Trouble> {
    let interrupted = report(order, JobState::Interrupted, "The agent was restarted.");
    let noted = note::write(&desk.postgres.volume, NOTE, &interrupted).await;
    noted.map_err(|error| Trouble::lasting(&format!("{error:#}")))?;
    let is_withdrawn = |brief: &Brief| brief.order() != Some(order) || brief.location() != Some(location);
    let work = async {
        let post = timeout(PATIENCE, desk.until(|brief| brief.post)).await;
        let post = post.map_err(|_| Trouble::passing("PostgreSQL is neither the primary nor follows it"))?;
        let take = Take { desk, order, post };
        // At once, since a planned stop would wait for a backup's WAL sender as for a standby's.
        let ends = |brief: &Brief| brief.stopping || brief.post != Some(post);
        let taken = desk.unless(ends, take.run(location, begun)).await;
        taken.ok_or_else(|| Trouble::passing("PostgreSQL stopped, or the primary changed"))?
    };
    let taken = desk.unless(is_withdrawn, work).await;
    taken.ok_or_else(|| Trouble::passing("It was withdrawn, or the repository's settings changed"))?
}

pub fn report(order: &Order, state: JobState, message: &str) -> OrderReport {
    OrderReport {
        id: order.id.clone(),
        state,
        message: for_report(message),
        archive: None,
        stored_bytes: None,
    }
}

fn ending(order: &Order, result: Result<(Archive, BackupInfo), Trouble>) -> OrderReport {
    match result {
        Ok((archive, info)) => {
            let what = match info.method {
                Method::Physical => "The backup and its WAL are",
                Method::Dump => "The dump is",
            };
            OrderReport {
                archive: Some(archive.name().to_string()),
                stored_bytes: Some(info.size.stored_bytes),
                ..report(order, JobState::Done, &format!("{what} in the repository."))
            }
        }
        Err(Trouble { problem, lasting }) => {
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
        let order = Order { id: "a".into(), name: "b".into(), method: Method::Dump, instance: Ordinal(0) };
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
        let notes = note::released::<OrderReport>("order", "pgkeel/order.json", NOTE);
        let done = &notes["done"];
        assert_eq!((done.id.as_str(), done.state), ("20261231T200608Z-f4b061e7", JobState::Done));
        assert_eq!(done.archive.as_deref(), Some("examples-cjbg5.shop.7725561817046843411"));
        assert_eq!((done.stored_bytes, notes["failed"].state), (Some(3_549_391), JobState::Failed));
    }
}
