//! The names of WAL files, and which of them lie along a timeline's history.

use std::str::FromStr;

use derive_more::Display;
use pgkeel_protocol::{History, Lsn, Position, Timeline};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A database's `wal_segment_size`: a power of two from 1 MiB to 1 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct SegmentSize(u64);

impl SegmentSize {
    pub const DEFAULT: Self = Self(16 << 20);

    pub fn new(bytes: u64) -> Option<Self> {
        (bytes.is_power_of_two() && (1 << 20..=1 << 30).contains(&bytes)).then_some(Self(bytes))
    }

    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl TryFrom<u64> for SegmentSize {
    type Error = String;

    fn try_from(bytes: u64) -> std::result::Result<Self, String> {
        Self::new(bytes).ok_or_else(|| format!("no WAL segment has {bytes} bytes"))
    }
}

/// A segment's name. They sort as their names do: by timeline first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{:08X}{high:08X}{low:08X}", timeline.0)]
pub struct Segment {
    pub timeline: Timeline,
    high: u32,
    low: u32,
}

impl Segment {
    pub fn containing(timeline: Timeline, lsn: Lsn, size: SegmentSize) -> Self {
        Self { timeline, high: (lsn.0 >> 32) as u32, low: ((lsn.0 & 0xFFFF_FFFF) / size.0) as u32 }
    }

    /// The segment that recovery along `history` reads for `lsn`. The one in which a fork lies is the newer
    /// timeline's, which begins with a copy of the older one's part.
    pub fn along(history: &History, lsn: Lsn, size: SegmentSize) -> Self {
        let unforked = history.forks.iter().find(|fork| fork.lsn.0 / size.0 > lsn.0 / size.0);
        Self::containing(unforked.map_or(history.current, |fork| fork.timeline), lsn, size)
    }

    pub fn start(self, size: SegmentSize) -> Lsn {
        Lsn((u64::from(self.high) << 32).saturating_add(u64::from(self.low) * size.0))
    }

    /// Where the next one starts.
    pub fn end(self, size: SegmentSize) -> Lsn {
        Lsn(self.start(size).0.saturating_add(size.0))
    }
}

impl FromStr for Segment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (high, low) = (hex(text.get(8..16)?)?, hex(text.get(16..)?)?);
            Some(Self { timeline: Timeline(hex(text.get(..8)?)?), high, low })
        };
        let rule = "a segment's has 24 hexadecimal digits";
        parse().ok_or_else(|| Error::Invalid { what: "the WAL file name", text: text.to_owned(), rule })
    }
}

fn hex(text: &str) -> Option<u32> {
    let is_hex = text.len() == 8 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'A'..=b'F'));
    u32::from_str_radix(text, 16).ok().filter(|_| is_hex)
}

/// A file that recovery may ask for. It reads and prints as its name in `pg_wal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum WalFile {
    #[display("{:08X}.history", _0.0)]
    History(Timeline),
    Segment(Segment),
}

impl FromStr for WalFile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_suffix(".history").and_then(hex) {
            Some(timeline) => Ok(Self::History(Timeline(timeline))),
            None => text.parse().map(Self::Segment),
        }
    }
}

/// Reads the lines of a history file, and does not check that they fit together.
pub fn parse_forks(text: &str) -> Option<Vec<Position>> {
    let fork = |line: &str| {
        let mut words = line.split_whitespace();
        Some(Position { timeline: Timeline(words.next()?.parse().ok()?), lsn: words.next()?.parse().ok()? })
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(fork).collect()
}

/// Reads the history file of `current`. An empty one is a placeholder, and no history.
pub fn parse_history(current: Timeline, text: &str) -> Option<History> {
    let forks = parse_forks(text)?;
    let rises = forks.iter().map(|fork| fork.timeline).chain([current]).is_sorted_by(|a, b| a < b);
    (rises && forks.is_empty() == (current == Timeline(1))).then_some(History { forks, current })
}

/// The segments that hold the WAL from `from` up to, but without, `to`.
pub fn segments_between(history: &History, from: Lsn, to: Lsn, size: SegmentSize) -> Vec<Segment> {
    walk(history, from, to, size).collect()
}

pub(crate) fn walk(
    history: &History,
    from: Lsn,
    to: Lsn,
    size: SegmentSize,
) -> impl DoubleEndedIterator<Item = Segment> {
    (from.0 / size.0..to.0.div_ceil(size.0))
        .map(move |number| Segment::along(history, Lsn(number * size.0), size))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: SegmentSize = SegmentSize::DEFAULT;

    fn names(history: &str, current: u32, from: &str, to: &str) -> Vec<String> {
        let history = parse_history(Timeline(current), history).unwrap();
        let segments = segments_between(&history, from.parse().unwrap(), to.parse().unwrap(), SIZE);
        segments.iter().map(Segment::to_string).collect()
    }

    #[test]
    fn a_segment_is_named_as_postgres_names_it_at_any_size() {
        let lsn = "2/C16B3748".parse().unwrap();
        for (bytes, name, start) in [
            (1 << 20, "0000001A0000000200000C16", "2/C1600000"),
            (16 << 20, "0000001A00000002000000C1", "2/C1000000"),
            (1 << 30, "0000001A0000000200000003", "2/C0000000"),
        ] {
            let size = SegmentSize::new(bytes).unwrap();
            let segment = Segment::containing(Timeline(26), lsn, size);
            assert_eq!(segment.to_string(), name);
            assert_eq!(name.parse(), Ok(segment));
            assert_eq!(segment.start(size).to_string(), start);
        }
    }

    #[test]
    fn only_segments_and_histories_are_wal_files() {
        assert_eq!("00000065.history".parse(), Ok(WalFile::History(Timeline(101))));
        for text in ["000000010000000000000001.partial", "+00000010000000000000001", "../2.history", "é", ""]
        {
            assert!(text.parse::<WalFile>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_ends_before_its_end_and_crosses_four_gigabytes() {
        assert_eq!(
            names("", 1, "0/FF000028", "1/1000000"),
            ["0000000100000000000000FF", "000000010000000100000000"]
        );
    }

    #[test]
    fn the_segment_of_a_fork_comes_from_the_newest_timeline_in_it() {
        let history = "1\t0/2000100\tno recovery target specified\n\n2\t0/2000200\tx\n102\t0/4000000\tx\n";
        assert_eq!(
            names(history, 103, "0/1000028", "0/4000001"),
            [
                "000000010000000000000001",
                "000000660000000000000002",
                "000000660000000000000003",
                "000000670000000000000004"
            ]
        );
    }

    #[test]
    fn a_placeholder_or_a_jumbled_file_is_no_history() {
        for text in ["", "1\tnowhere", "2\t0/1\n1\t0/2", "3\t0/1"] {
            assert_eq!(parse_history(Timeline(3), text), None, "{text:?}");
        }
    }
}
