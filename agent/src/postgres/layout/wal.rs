//! Finds the end of the last complete, checksummed record on one timeline of `pg_wal`.
//!
//! No function of PostgreSQL's tells this: `pg_last_wal_receive_lsn()` is too low after a restart and too
//! high after a torn record. The headers read here are the same in every supported major.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use pgkeel_protocol::{History, Lsn, Timeline};
use pgkeel_repository::{Segment, SegmentSize};

use crate::files::if_present;

pub const RECORD_HEADER: usize = 24;
pub const SHORT_PAGE_HEADER: u64 = 24;
pub const LONG_PAGE_HEADER: u64 = 40;
pub const CONTINUES_RECORD: u16 = 0x1;
/// Crash recovery gave up the record that should have continued on this page.
const OVERWRITES_RECORD: u16 = 0x8;
/// A record's type, and its resource manager.
const XLOG_SWITCH: (u8, u8) = (0x40, 0);
const XLOG_PARAMETER_CHANGE: (u8, u8) = (0x60, 0);
pub const XLOG_TBLSPC_CREATE: (u8, u8) = (0x00, 5);

/// Whether this is the name of a complete segment.
pub fn is_segment(name: &str) -> bool {
    name.len() == 24 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    page: u64,
    pub segment: u64,
}

impl Geometry {
    pub fn new(page: u64, segment: u64) -> anyhow::Result<Self> {
        let sane = page.is_power_of_two() && segment.is_power_of_two();
        ensure!(sane && 1024 <= page && page <= segment && segment <= 1 << 30, "impossible WAL sizes");
        Ok(Self { page, segment })
    }

    pub fn file_name(self, timeline: Timeline, segment: u64) -> String {
        let per_log = (1 << 32) / self.segment;
        format!("{:08X}{:08X}{:08X}", timeline.0, segment / per_log, segment % per_log)
    }

    /// Where a record that follows one ending at `end` begins.
    fn first_byte(self, end: u64) -> u64 {
        match (end % self.segment, end % self.page) {
            (0, _) => end + LONG_PAGE_HEADER,
            (_, 0) => end + SHORT_PAGE_HEADER,
            _ => end,
        }
    }
}

pub struct WalReader {
    dir: PathBuf,
    geometry: Geometry,
    history: History,
    /// The last that was read.
    pub rare_record: Option<RareRecord>,
    file: Option<(u64, File)>,
    page: Vec<u8>,
    page_address: Option<u64>,
}

/// A record that a standby can replay only if it is prepared for it.
#[derive(Clone, Copy, Debug)]
pub enum RareRecord {
    CreatesTablespace,
    ChangesLimits,
}

enum Read {
    Record {
        start: u64,
        previous: u64,
        end: u64,
    },
    /// The log goes on at this page.
    Overwritten(u64),
    End,
}

impl WalReader {
    pub fn new(dir: &Path, geometry: Geometry, timeline: Timeline) -> Self {
        Self::along(dir, geometry, History { forks: Vec::new(), current: timeline })
    }

    /// It reads each segment from the timeline that recovery would.
    pub fn along(dir: &Path, geometry: Geometry, history: History) -> Self {
        let page = vec![0; geometry.page as usize];
        Self {
            dir: dir.to_owned(),
            geometry,
            history,
            rare_record: None,
            file: None,
            page,
            page_address: None,
        }
    }

    pub fn has_record_at(&mut self, at: Lsn) -> io::Result<bool> {
        Ok(self.follow(at.0, None)?.is_some())
    }

    /// The end of the last record that follows `from`, which lies between two records. Every segment
    /// that is read is synced first, so the answer outlives a power cut.
    pub fn end_after(&mut self, from: Lsn) -> io::Result<Option<Lsn>> {
        let mut last = None;
        while let Some(next) =
            self.follow(last.map_or(from.0, |(_, end)| end), last.map(|(start, _)| start))?
        {
            last = Some(next);
        }
        Ok(last.map(|(_, end)| Lsn(end)))
    }

    /// The start and end of the record after `at`.
    fn follow(&mut self, at: u64, before: Option<u64>) -> io::Result<Option<(u64, u64)>> {
        let mut read = self.read(at)?;
        while let Read::Overwritten(page) = read {
            read = self.read(page)?;
        }
        let Read::Record { start, previous, end } = read else { return Ok(None) };
        // A recycled segment holds valid records from at least a segment ago. Their back links betray them.
        let linked = match before {
            Some(before) => previous == before,
            None if previous >= start => false,
            None if start - previous < self.geometry.segment => true,
            None => {
                matches!(self.read(previous)?, Read::Record { end, .. } if end == at || self.geometry.first_byte(end) == at)
            }
        };
        Ok(linked.then_some((start, end)))
    }

    fn read(&mut self, at: u64) -> io::Result<Read> {
        let geometry = self.geometry;
        let start = geometry.first_byte(at);
        let (mut cursor, mut taken, mut length) = (start, 0, RECORD_HEADER);
        let (mut header, mut checksum) = ([0; RECORD_HEADER], 0);
        while taken < length {
            let page_address = cursor - cursor % geometry.page;
            let Some((flags, remaining)) = self.load(page_address)? else { return Ok(Read::End) };
            if cursor == page_address {
                if flags & OVERWRITES_RECORD != 0 {
                    return Ok(Read::Overwritten(page_address));
                } else if flags & CONTINUES_RECORD == 0 || remaining as usize != length - taken {
                    return Ok(Read::End);
                }
                cursor = geometry.first_byte(cursor);
            }
            let rest = &self.page[(cursor - page_address) as usize..];
            if taken == 0 {
                // Records are aligned, so the length is never split between pages.
                length = u32::from_ne_bytes(field(rest, 0)) as usize;
                if length < RECORD_HEADER {
                    return Ok(Read::End);
                }
            }
            let bytes = &rest[..rest.len().min(length - taken)];
            let (of_header, of_body) = bytes.split_at(RECORD_HEADER.saturating_sub(taken).min(bytes.len()));
            header[taken.min(RECORD_HEADER)..][..of_header.len()].copy_from_slice(of_header);
            checksum = crc32c::crc32c_append(checksum, of_body);
            taken += bytes.len();
            cursor += bytes.len() as u64;
        }
        if crc32c::crc32c_append(checksum, &header[..20]) != u32::from_ne_bytes(field(&header, 20)) {
            return Ok(Read::End);
        }
        let kind = record_kind(&header);
        self.rare_record = match kind {
            XLOG_TBLSPC_CREATE => Some(RareRecord::CreatesTablespace),
            XLOG_PARAMETER_CHANGE => Some(RareRecord::ChangesLimits),
            _ => self.rare_record,
        };
        let end = cursor.next_multiple_of(if kind == XLOG_SWITCH { geometry.segment } else { 8 });
        Ok(Read::Record { start, previous: u64::from_ne_bytes(field(&header, 8)), end })
    }

    /// Loads a page, and returns its flags and the length that remains of a continued record.
    fn load(&mut self, address: u64) -> io::Result<Option<(u16, u32)>> {
        if self.page_address != Some(address) {
            self.page_address = None;
            let segment = address / self.geometry.segment;
            if self.file.as_ref().is_none_or(|(open, _)| *open != segment) {
                let size = SegmentSize::new(self.geometry.segment).ok_or(io::ErrorKind::InvalidData)?;
                let path = self.dir.join(Segment::along(&self.history, Lsn(address), size).to_string());
                let Some(file) = if_present(File::open(path))? else { return Ok(None) };
                file.sync_data()?;
                self.file = Some((segment, file));
            }
            let Some((_, file)) = &self.file else { return Ok(None) };
            match file.read_exact_at(&mut self.page, address % self.geometry.segment) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                result => result?,
            }
            self.page_address = Some(address);
        }
        let is_current = u64::from_ne_bytes(field(&self.page, 8)) == address;
        Ok(is_current
            .then(|| (u16::from_ne_bytes(field(&self.page, 2)), u32::from_ne_bytes(field(&self.page, 16)))))
    }
}

pub fn record_kind(header: &[u8; RECORD_HEADER]) -> (u8, u8) {
    (header[16] & 0xF0, header[17])
}

/// Zeros if `bytes` end before it.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}
