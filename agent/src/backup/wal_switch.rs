//! When to finish the open segment early, so that a commit is archived in time.
//!
//! `archive_timeout` would go on while the repository is down, and fill the slot with segments that are nearly
//! empty. But PostgreSQL follows each `pg_switch_wal()` with records of its own, so these must not cause the next.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, time::Duration};

use pgkeel_protocol::Lsn;
use pgkeel_repository::{Segment, SegmentSize};
use tokio::time::Instant;

use crate::postgres::layout::wal::{CONTINUES_RECORD, LONG_PAGE_HEADER, RECORD_HEADER};

/// Of the timeout, half is left for the upload, or this much.
const UPLOAD_ALLOWANCE: Duration = Duration::from_secs(10);
/// A new primary cannot know how long the last one's commits have waited. It only lets the failover settle.
const AFTER_PROMOTION: Duration = Duration::from_secs(2);

/// These are the same in every supported major.
pub const PAGE: usize = 8192;
const OF_XLOG: u8 = 0;
const CHECKPOINTS: [u8; 3] = [0x00, 0x10, 0xE0];
const OF_STANDBY: u8 = 8;

#[derive(Default)]
pub struct SwitchTimer {
    /// The open segment, and when it was first seen to hold something worth archiving.
    waiting: Option<(Segment, Instant)>,
    first: Option<Segment>,
}

impl SwitchTimer {
    pub fn waits_in(&self, open: Segment) -> bool {
        self.waiting.is_some_and(|(segment, _)| segment == open)
    }

    pub fn note(&mut self, open: Segment, has_work: bool, now: Instant) {
        self.first.get_or_insert(open);
        if !self.waits_in(open) {
            self.waiting = has_work.then_some((open, now));
        }
    }

    pub fn is_due(&self, timeout: Duration, now: Instant) -> bool {
        let delay = timeout - UPLOAD_ALLOWANCE.min(timeout / 2);
        self.waiting.is_some_and(|(segment, since)| {
            now - since >= if self.first == Some(segment) { delay.min(AFTER_PROMOTION) } else { delay }
        })
    }
}

/// Whether the `open` segment holds anything up to `flushed` that a restore would miss.
pub fn has_work(dir: &Path, open: Segment, size: SegmentSize, flushed: Lsn) -> io::Result<bool> {
    match usize::try_from(flushed.0 - open.start(size).0) {
        Ok(0) => Ok(false),
        Ok(length) if length <= PAGE => {
            let mut bytes = vec![0; length];
            File::open(dir.join(open.to_string()))?.read_exact_at(&mut bytes, 0)?;
            Ok(!is_routine(&bytes))
        }
        _ => Ok(true),
    }
}

/// Whether the beginning of a segment holds only checkpoints, and notes for standbys.
fn is_routine(bytes: &[u8]) -> bool {
    let page = bytes.split_first_chunk::<{ LONG_PAGE_HEADER as usize }>();
    let Some(([_, _, low, high, ..], mut records)) = page else {
        return false;
    };
    while let Some(header) = records.first_chunk::<RECORD_HEADER>() {
        let length = u32::from_ne_bytes([header[0], header[1], header[2], header[3]]) as usize;
        let (kind, owner) = (header[16] & 0xF0, header[17]);
        let routine = owner == OF_STANDBY || owner == OF_XLOG && CHECKPOINTS.contains(&kind);
        match records.get(length.next_multiple_of(8)..) {
            Some(rest) if routine && length >= RECORD_HEADER => records = rest,
            _ => return false,
        }
    }
    records.is_empty() && u16::from_ne_bytes([*low, *high]) & CONTINUES_RECORD == 0
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::Timeline;

    use super::*;

    const RUNNING: (u8, u8, u32) = (OF_STANDBY, 0x10, 50);
    const IDLE: [(u8, u8, u32); 4] = [RUNNING, (OF_XLOG, 0xE0, 30), RUNNING, (OF_XLOG, 0x10, 114)];

    fn page(flags: u16, records: &[(u8, u8, u32)]) -> Vec<u8> {
        let mut bytes = vec![0; LONG_PAGE_HEADER as usize];
        bytes[2..4].copy_from_slice(&flags.to_ne_bytes());
        for &(owner, kind, length) in records {
            let mut record = vec![0; length.next_multiple_of(8) as usize];
            record[..4].copy_from_slice(&length.to_ne_bytes());
            (record[16], record[17]) = (kind, owner);
            bytes.extend(record);
        }
        bytes
    }

    #[test]
    fn what_an_idle_database_writes_is_not_worth_a_segment() {
        assert!(is_routine(&page(2, &[])) && is_routine(&page(2, &IDLE)));
    }

    #[test]
    fn a_commit_a_restore_point_and_the_end_of_an_earlier_record_are() {
        for record in [(1, 0x00, 34), (OF_XLOG, 0x70, 98)] {
            assert!(!is_routine(&page(2, &[RUNNING, record, RUNNING])), "{record:?}");
        }
        assert!(!is_routine(&page(2 | CONTINUES_RECORD, &IDLE)));
        assert!(!is_routine(&page(2, &IDLE)[..100]));
    }

    /// Notes a segment's number and whether it has work at each second, and says when a switch is first due.
    fn first_due(timeout: u64, seen: impl Fn(u64) -> (u64, bool)) -> Option<u64> {
        let (mut timer, began, size) = (SwitchTimer::default(), Instant::now(), SegmentSize::DEFAULT);
        (0..1000).find(|&second| {
            let ((number, has_work), now) = (seen(second), began + Duration::from_secs(second));
            timer.note(Segment::containing(Timeline(1), Lsn(number * size.bytes()), size), has_work, now);
            timer.is_due(Duration::from_secs(timeout), now)
        })
    }

    #[test]
    fn a_switch_leaves_time_for_the_upload() {
        assert_eq!(first_due(60, |second| (second.min(1), second >= 100)), Some(150));
        assert_eq!(first_due(4, |second| (second.min(1), second >= 100)), Some(102));
    }

    #[test]
    fn neither_an_idle_database_nor_one_that_fills_its_segments_needs_a_switch() {
        assert_eq!(first_due(60, |_| (1, false)), None);
        assert_eq!(first_due(60, |second| (second.div_ceil(30), true)), None);
    }

    #[test]
    fn a_new_primary_soon_archives_what_it_has_inherited() {
        assert_eq!(first_due(60, |_| (7, true)), Some(2));
    }
}
