//! Places in the write-ahead log, and the timelines that lead to them.

mod relation;

use std::str::FromStr;

use derive_more::Display;
pub use relation::{Relation, WalEnd, relate};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{ParseError, types::number};

number! {
    /// A PostgreSQL timeline. Each winner reserves a new one, so they are ordered as terms are.
    Timeline(u32)
}

/// A place in the write-ahead log.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[display("{:X}/{:X}", self.0 >> 32, self.0 & 0xFFFF_FFFF)]
pub struct Lsn(pub u64);

impl FromStr for Lsn {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let half = |half| u32::from_str_radix(half, 16).ok().map(u64::from);
        text.split_once('/')
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| ParseError::new(text, "an LSN such as 0/16B3748"))
    }
}

/// The end of the last complete WAL record, after the timeline that it is on. Later is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[display("{lsn} on timeline {timeline}")]
pub struct Position {
    pub timeline: Timeline,
    pub lsn: Lsn,
}

/// A timeline and its ancestors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct History {
    /// Where each ancestor ended, oldest first.
    pub forks: Vec<Position>,
    pub current: Timeline,
}

impl History {
    /// Whether WAL that ends at `position` lies on this history, so that it can go on by streaming.
    pub fn includes(&self, position: Position) -> bool {
        position.timeline == self.current
            || self.forks.iter().any(|fork| fork.timeline == position.timeline && position.lsn <= fork.lsn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(timeline: u32, lsn: u64) -> Position {
        Position { timeline: Timeline(timeline), lsn: Lsn(lsn) }
    }

    #[test]
    fn an_lsn_reads_and_prints_as_postgres_does() {
        assert_eq!("1/16B3748".parse(), Ok(Lsn(0x1_016B_3748)));
        assert_eq!(Lsn(0x1_016B_3748).to_string(), "1/16B3748");
        assert!("16B3748".parse::<Lsn>().is_err());
    }

    #[test]
    fn a_later_timeline_beats_a_longer_log() {
        assert!(at(2, 10) > at(1, 99));
    }

    #[test]
    fn wal_past_a_fork_or_on_a_skipped_timeline_has_diverged() {
        let history = History { forks: vec![at(1, 100)], current: Timeline(3) };
        assert!(history.includes(at(1, 100)));
        assert!(history.includes(at(3, 200)));
        assert!(!history.includes(at(1, 101)));
        assert!(!history.includes(at(2, 100)));
    }
}
