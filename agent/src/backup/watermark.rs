//! Tells the repository up to which time it holds every commit, and tells status when commits wait too long.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Position;
use pgkeel_repository::{Archive, VERSION, Watermark};
use tokio::time::{Instant, sleep, timeout};

use super::{
    archiver::Archiver,
    failure::{ArchiveError, Failures},
};

const POLL: Duration = Duration::from_millis(500);
/// An idle primary writes the watermark once in each archive timeout, within these bounds. A restore to a time
/// just past waits for that, and it shows whether the repository still takes writes.
const MIN_REFRESH: Duration = Duration::from_secs(5);
const MAX_REFRESH: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// A shorter archive timeout leaves a healthy upload too little time.
const MIN_LAG_LIMIT: Duration = Duration::from_secs(10);
/// For how long no WAL must have waited before the database counts as idle.
const IDLE_AFTER: SignedDuration = SignedDuration::from_secs(2);

/// The last watermark that the repository accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredWatermark {
    pub time: Timestamp,
    pub position: Position,
    /// If the database was idle then: when its last WAL was archived.
    pub idle_since: Option<Timestamp>,
}

impl StoredWatermark {
    /// Whether it says more than `last`, beyond that time has passed. `earliest` begins the restorable range.
    fn is_news(&self, last: &Self, earliest: Option<Timestamp>) -> bool {
        self.position != last.position
            || self.idle_since > last.idle_since
            || earliest.is_some_and(|earliest| last.time < earliest && earliest <= self.time)
    }
}

impl Archiver<'_> {
    /// It needs neither PostgreSQL nor the repository, since either may hang.
    pub async fn watch_lag(&self) -> Infallible {
        loop {
            let limit = self.archive_timeout().max(MIN_LAG_LIMIT);
            let is_late = self.lag.borrow().age(Instant::now()) > limit;
            let archive_error = is_late.then(|| {
                let message = format!(
                    "commits have waited over {} s to be archived. Check whether the repository answers, and \
                     whether the link to it is fast enough for the WAL",
                    limit.as_secs()
                );
                ArchiveError::passing(&message).because(Reason::ArchiveLagging)
            });
            self.update(|state| state.lagging = archive_error);
            sleep(POLL).await;
        }
    }

    pub async fn keep_watermark(&self) -> Infallible {
        self.until(|state| state.opened.then_some(())).await;
        let (mut archive, mut written) = (None, Instant::now());
        loop {
            sleep(POLL).await;
            let refresh = self.archive_timeout().clamp(MIN_REFRESH, MAX_REFRESH);
            let Some(next) = self.next_watermark(written.elapsed() >= refresh) else { continue };
            let silence =
                ArchiveError::passing("the repository does not answer. Check the server and the network");
            let write = timeout(WRITE_TIMEOUT, self.store_watermark(archive.take(), next, refresh));
            match write.await.unwrap_or(Err(silence.because(Reason::RepositoryUnreachable))) {
                Ok(open) => {
                    (archive, written) = (Some(open), Instant::now());
                    self.update(|state| {
                        (state.watermark, state.watermark_failures) = (Some(next), Failures::default())
                    });
                }
                Err(archive_error) => {
                    self.update(|state| state.watermark_failures.extend(archive_error));
                    let pause = self.state.borrow().watermark_failures.pause();
                    sleep(pause).await;
                }
            }
        }
    }

    fn next_watermark(&self, is_due: bool) -> Option<StoredWatermark> {
        let (state, lag) = (self.state.borrow(), self.lag.borrow());
        // A restore waits while the watermark is renewed, and must not wait for WAL that cannot come.
        if state.upload_failures.reported().is_some() || self.refuse_foreign_archive().is_err() {
            return None;
        }
        let (time, lsn) = lag.complete?;
        let idle_since = (time.duration_since(lag.busy) >= IDLE_AFTER).then_some(lag.busy);
        let next =
            StoredWatermark { time, position: Position { timeline: self.history.current, lsn }, idle_since };
        let is_news = state.watermark.is_none_or(|last| next.is_news(&last, state.earliest()));
        (is_due || is_news).then_some(next)
    }

    async fn store_watermark(
        &self,
        open: Option<Archive>,
        StoredWatermark { time, position, .. }: StoredWatermark,
        refresh: Duration,
    ) -> Result<Archive, ArchiveError> {
        let archive = match open {
            Some(archive) => archive,
            None => self.identity.archive(self.location).await?,
        };
        let expires = Timestamp::now().checked_add(2 * refresh + WRITE_TIMEOUT).ok();
        archive.set_watermark(&Watermark { version: VERSION, time, position, expires }).await?;
        Ok(archive)
    }
}
