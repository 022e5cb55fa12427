//! Waits out a repository that is down, for work that would be expensive to begin again.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// For how long a request may fail with no success in between.
const RETRY_FOR: Duration = Duration::from_mins(15);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Why requests are being retried at the moment. All copies of a store share one.
#[derive(Clone, Debug, Default)]
pub struct Outage(Arc<Mutex<Option<Error>>>);

impl Outage {
    pub fn cause(&self) -> Option<Error> {
        self.0.lock().clone()
    }
}

/// One request's failures in a row.
pub struct Retries<'a> {
    outage: &'a Outage,
    since: Option<Instant>,
}

impl<'a> Retries<'a> {
    pub fn new(outage: &'a Outage) -> Self {
        Self { outage, since: None }
    }

    pub fn succeeded(&mut self) {
        if self.since.take().is_some() {
            *self.outage.0.lock() = None;
        }
    }

    /// Waits until the next try, or returns the error if there is to be none.
    pub async fn failed(&mut self, error: Error) -> Result<()> {
        let failing = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        let Some(pause) = pause(&error, failing) else { return Err(error) };
        self.since.get_or_insert_with(Instant::now);
        // The first words stand, since they may be in a report.
        self.outage.0.lock().get_or_insert_with(|| {
            tracing::warn!(%error, "waiting for the repository");
            error
        });
        sleep(pause).await;
        Ok(())
    }
}

impl Drop for Retries<'_> {
    fn drop(&mut self) {
        self.succeeded();
    }
}

fn pause(error: &Error, failing: Duration) -> Option<Duration> {
    let passes = matches!(error, Error::Unreachable { .. } | Error::Busy { .. });
    (passes && failing < RETRY_FOR).then(|| (failing / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outage_is_waited_for_and_not_for_ever() {
        let place = || "the bucket b".to_owned();
        let after = |error, minutes| pause(error, Duration::from_mins(minutes));
        let busy = Error::Busy { place: place(), answer: "SlowDown".into() };
        assert_eq!([0, 14, 15].map(|it| after(&busy, it)), [Some(FIRST_PAUSE), Some(LONGEST_PAUSE), None]);
        assert_eq!(pause(&Error::NoBucket { place: place() }, Duration::ZERO), None);
    }
}
