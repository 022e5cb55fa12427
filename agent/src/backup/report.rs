//! The primary's report on its archive. Pure.
//!
//! Each change is a write to the API server, so `latestRestoreTime` does not follow the watermark. It moves when
//! the report changes anyway, while archiving is behind, and when a burst of writes has ended.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::backup::{ArchiveReport, Location},
    api::ArchiveStatus,
    conditions,
};
use tokio::time::Instant;

use super::archiver::State;

/// Ends of bursts are reported this often on average, and this many in a row.
const BURST_INTERVAL: Duration = Duration::from_secs(600);
const BURSTS_IN_A_ROW: u32 = 5;

#[derive(Default)]
pub struct Reporter {
    /// Without `latestRestoreTime`.
    last: Option<ArchiveReport>,
    latest: Option<Timestamp>,
    /// Each reported burst moves this on by one interval.
    bursts_until: Option<Instant>,
}

impl Reporter {
    pub fn report(&mut self, state: &State, location: &Location, now: Instant) -> Option<ArchiveReport> {
        let mut report = without_latest(state, location);
        let is_news = std::mem::replace(&mut self.last, report.clone()) != report;
        let (stored, earliest) = (state.watermark, state.earliest());
        let ends_burst = stored.is_some_and(|stored| stored.idle_since > self.latest);
        if is_news
            || state.lagging.is_some()
            || self.latest < earliest
            || ends_burst && self.allows_burst(now)
        {
            self.latest = stored.map(|stored| conditions::time(stored.time).0);
        }
        if let Some(contents) = report.as_mut().and_then(|report| report.contents.as_mut()) {
            let latest = self.latest.filter(|latest| earliest.is_some_and(|earliest| earliest <= *latest));
            contents.latest_restore_time = latest.map(conditions::time);
        }
        report
    }

    fn allows_burst(&mut self, now: Instant) -> bool {
        let until = self.bursts_until.map_or(now, |until| until.max(now)) + BURST_INTERVAL;
        let allows = until <= now + BURST_INTERVAL * BURSTS_IN_A_ROW;
        if allows {
            self.bursts_until = Some(until);
        }
        allows
    }
}

/// A new primary cannot know how long the WAL that it inherits has waited, so it says nothing until that is stored.
fn without_latest(state: &State, location: &Location) -> Option<ArchiveReport> {
    let failures =
        [&state.slot_failures, &state.upload_failures, &state.scan_failures, &state.watermark_failures];
    let archive_error = failures.into_iter().find_map(|streak| streak.reported()).or(state.lagging.as_ref());
    let scanned = state.scanned.as_ref();
    (archive_error.is_some() || scanned.is_some() && state.watermark.is_some()).then(|| ArchiveReport {
        location: Some(location.fingerprint()),
        problem: archive_error.map(|error| error.problem.clone()),
        broken: scanned.is_some_and(|&(_, broken)| broken),
        keys: state.keys.clone(),
        contents: scanned
            .map(|(contents, _)| ArchiveStatus { latest_restore_time: None, ..contents.clone() }),
    })
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Lsn, Position, Timeline};

    use super::{super::watermark::StoredWatermark, *};
    use crate::backup::failure::ArchiveError;

    struct Primary {
        state: State,
        reporter: Reporter,
        began: Instant,
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    impl Primary {
        /// Its archive can be restored from second 100.
        fn new() -> Self {
            let earliest_restore_time = Some(conditions::time(at(100)));
            let contents = ArchiveStatus { earliest_restore_time, ..ArchiveStatus::default() };
            let state = State { scanned: Some((contents, false)), ..State::default() };
            Self { state, reporter: Reporter::default(), began: Instant::now() }
        }

        fn report(&mut self, second: i64) -> Option<ArchiveReport> {
            let now = self.began + Duration::from_secs(second as u64);
            self.reporter.report(&self.state, &Location::Directory("/backups".into()), now)
        }

        /// Stores a watermark, and returns `latestRestoreTime`.
        fn stores(&mut self, second: i64, idle_since: Option<i64>) -> Option<i64> {
            let position = Position { timeline: Timeline(1), lsn: Lsn(second as u64) };
            self.state.watermark =
                Some(StoredWatermark { time: at(second), position, idle_since: idle_since.map(at) });
            Some(self.report(second)?.contents?.latest_restore_time?.0.as_second())
        }
    }

    #[test]
    fn nothing_is_reported_before_wal_has_arrived_or_failed_to() {
        let mut primary = Primary::new();
        assert_eq!(primary.report(0), None);
        primary.state.lagging = Some(ArchiveError::passing("late"));
        assert_eq!(primary.report(0).unwrap().problem.unwrap().message, "late");

        primary.state.scan_failures.extend(ArchiveError::lasting("may not delete"));
        assert_eq!(primary.report(0).unwrap().problem.unwrap().message, "may not delete");
        assert_eq!(primary.state.archive_progress().archive_error, None, "neither fails a backup");
    }

    #[test]
    fn the_latest_time_stands_still_under_load_and_at_rest_and_moves_between_them() {
        let mut primary = Primary::new();
        assert_eq!(
            [99, 101, 160, 9000].map(|it| primary.stores(it, None)),
            [None, Some(101), Some(101), Some(101)]
        );
        assert_eq!([9010, 9040, 99000].map(|it| primary.stores(it, Some(9005))), [Some(9010); 3]);
    }

    #[test]
    fn frequent_bursts_are_not_each_reported() {
        let mut primary = Primary::new();
        let mut reported: Vec<_> =
            (2..62).map(|minute| primary.stores(minute * 60, Some(minute * 60 - 5))).collect();
        reported.dedup();
        assert!((6..=12).contains(&reported.len()), "{reported:?}");
    }

    #[test]
    fn the_latest_time_follows_the_archive_while_it_lags_and_needs_a_base_backup() {
        let mut primary = Primary::new();
        primary.stores(101, None);
        primary.state.lagging = Some(ArchiveError::passing("late"));
        assert_eq!([200, 300].map(|it| primary.stores(it, None)), [Some(200), Some(300)]);
        primary.state.scanned = Some((ArchiveStatus::default(), true));
        assert_eq!(primary.stores(400, None), None);
    }
}
