//! How long commits have waited to be archived, and up to which time they all are. Pure.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_protocol::Lsn;
use pgkeel_repository::SegmentSize;
use tokio::time::Instant;

use super::wal_switch::PAGE;
use crate::postgres::layout::wal::{LONG_PAGE_HEADER, SHORT_PAGE_HEADER};

/// A commit takes its time from the clock just before it writes its record.
const COMMIT_MARGIN: SignedDuration = SignedDuration::from_secs(1);

/// One look at the primary's WAL.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Both are read before the positions.
    pub time: Timestamp,
    pub at: Instant,
    pub inserted: Lsn,
    pub flushed: Lsn,
    /// Whether the flushed part of the open segment holds anything that a restore would miss.
    pub has_work: bool,
}

/// Its keys are ends of segments: how far archiving must come.
pub struct Lag {
    size: SegmentSize,
    /// When WAL was first seen to wait.
    waiting: BTreeMap<Lsn, Instant>,
    /// The latest time whose commits all lie before the key.
    times: BTreeMap<Lsn, Timestamp>,
    sampled: Instant,
    /// Every commit up to this time lies before this position, and all that WAL is archived.
    pub complete: Option<(Timestamp, Lsn)>,
    /// The last time at which any WAL waited.
    pub busy: Timestamp,
}

impl Lag {
    pub fn new(size: SegmentSize, now: Instant) -> Self {
        let (waiting, times) = Default::default();
        Self { size, waiting, times, sampled: now, complete: None, busy: Timestamp::UNIX_EPOCH }
    }

    pub fn note(&mut self, sample: Sample, archived: Lsn) {
        let bytes = self.size.bytes();
        let open = sample.flushed.0 / bytes * bytes;
        let needed = Lsn(if sample.has_work { open + bytes } else { open });
        // An asynchronous commit may not be flushed yet.
        let end = self.end_of_records(sample.inserted);
        let certain = if end > sample.flushed { Lsn(end.0.next_multiple_of(bytes)) } else { needed };

        self.waiting.entry(needed).or_insert(sample.at);
        self.waiting.retain(|&end, _| end > archived);
        self.times.insert(certain, sample.time.saturating_sub(COMMIT_MARGIN).unwrap_or(sample.time));
        let reached = self.times.range(..=archived).map(|(_, &time)| (time, archived)).max();
        self.complete = self.complete.max(reached);
        self.times.retain(|&end, _| end > archived);
        self.sampled = sample.at;
        if !self.waiting.is_empty() {
            self.busy = sample.time;
        }
    }

    /// The age of the oldest commit that may be waiting. One may have come straight after the last sample.
    pub fn age(&self, now: Instant) -> Duration {
        now - self.waiting.values().copied().fold(self.sampled, Instant::min)
    }

    /// The insert position of an empty page lies after its header.
    fn end_of_records(&self, Lsn(inserted): Lsn) -> Lsn {
        let page = inserted / PAGE as u64 * PAGE as u64;
        let header =
            if page.is_multiple_of(self.size.bytes()) { LONG_PAGE_HEADER } else { SHORT_PAGE_HEADER };
        Lsn(if inserted == page + header { page } else { inserted })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: u64 = 16 << 20;

    struct Primary {
        lag: Lag,
        began: Instant,
    }

    impl Primary {
        fn new() -> Self {
            let began = Instant::now();
            Self { lag: Lag::new(SegmentSize::DEFAULT, began), began }
        }

        /// The offsets are in the open segment. Returns the age, and the second up to which all is archived.
        fn at(&mut self, second: u64, open: u64, offsets: (u64, u64), archived: u64) -> (u64, Option<i64>) {
            let (time, at) = (Timestamp::from_second(second as i64).unwrap(), self.instant(second));
            let (flushed, inserted) = (Lsn(open * SEGMENT + offsets.0), Lsn(open * SEGMENT + offsets.1));
            self.lag.note(
                Sample { time, at, inserted, flushed, has_work: offsets.0 > 100 },
                Lsn(archived * SEGMENT),
            );
            (self.lag.age(at).as_secs(), self.lag.complete.map(|(time, _)| time.as_second()))
        }

        fn instant(&self, second: u64) -> Instant {
            self.began + Duration::from_secs(second)
        }
    }

    const EMPTY: (u64, u64) = (0, 40);
    const ROUTINE: (u64, u64) = (96, 96);
    const COMMITTED: (u64, u64) = (500, 500);

    #[test]
    fn an_idle_database_is_archived_up_to_the_present() {
        let mut primary = Primary::new();
        assert_eq!(primary.at(10, 3, EMPTY, 3), (0, Some(9)));
        assert_eq!(primary.at(900, 3, ROUTINE, 3), (0, Some(899)));
    }

    #[test]
    fn the_age_is_that_of_the_oldest_commit_although_segments_arrive() {
        let mut primary = Primary::new();
        assert_eq!(primary.at(10, 3, COMMITTED, 3), (0, None));
        assert_eq!(primary.at(20, 4, COMMITTED, 3), (10, None));
        assert_eq!(primary.at(30, 5, EMPTY, 3), (20, None));
        assert_eq!(primary.at(120, 5, EMPTY, 4), (100, Some(9)));
        assert_eq!(primary.at(200, 5, EMPTY, 5), (0, Some(199)));
    }

    #[test]
    fn a_segment_that_was_finished_between_two_samples_waits_too() {
        let mut primary = Primary::new();
        primary.at(10, 3, EMPTY, 3);
        primary.at(11, 4, EMPTY, 3);
        assert_eq!(primary.at(50, 4, EMPTY, 3), (39, Some(9)));
    }

    #[test]
    fn a_record_that_is_not_flushed_may_be_a_commit() {
        let mut primary = Primary::new();
        primary.at(10, 3, EMPTY, 3);
        assert_eq!(primary.at(20, 3, (96, 136), 3).1, Some(9));
    }

    #[test]
    fn wal_that_cannot_be_looked_at_counts_as_waiting() {
        let mut primary = Primary::new();
        primary.at(10, 3, EMPTY, 3);
        assert_eq!(primary.lag.age(primary.instant(100)).as_secs(), 90);
    }
}
