//! Keeps the tablespaces that WAL creates inside the restored PGDATA.
//!
//! Replay of `CREATE TABLESPACE` writes to the source's location, even if another server uses it, and no setting maps
//! that. So the record's location is emptied in each fetched segment, and PostgreSQL makes a directory in `pg_tblspc`.
//!
//! Only the location's first byte and the CRC change. A CRC is linear, so both changes follow from the record's length.
//! The parts of a record in two segments are therefore changed one at a time, and a damaged record stays damaged.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    os::unix::fs::FileExt,
};

use crate::postgres::layout::{
    tablespaces::Locations,
    wal::{
        CONTINUES_RECORD, LONG_PAGE_HEADER, RECORD_HEADER, SHORT_PAGE_HEADER, XLOG_TBLSPC_CREATE, field,
        record_kind,
    },
};

/// In a record's header. The CRC covers the body, and then the header up to here.
const CRC_AT: usize = 20;
/// The body is the length of the data, the OID, and the location with a zero after it. The length takes two bytes in
/// a record up to this size, and else five.
const LONGEST_SHORT: usize = RECORD_HEADER + 2 + 255;
/// From the location `/` to one of `MAXPGPATH`.
const LENGTHS: std::ops::RangeInclusive<usize> = RECORD_HEADER + 8..=RECORD_HEADER + 9 + 1024;

#[derive(Debug, Default)]
pub struct Rewritten {
    pub locations: Locations,
    /// The start of a record that may create a tablespace, and goes on in the next segment. It is as it was stored.
    pub unfinished: Vec<u8>,
}

/// Changes the records that start in this segment.
pub fn rewrite(segment: &File) -> io::Result<Rewritten> {
    let mut rewritten = Rewritten::default();
    for_each_page(segment, |page| rewritten.all_of(page).map(|()| true))?;
    Ok(rewritten)
}

/// Changes the rest of the record that the segment before has left `unfinished`.
pub fn rewrite_rest(segment: &File, unfinished: Vec<u8>) -> io::Result<Locations> {
    let mut rewritten = Rewritten { unfinished, ..Rewritten::default() };
    if !rewritten.unfinished.is_empty() {
        for_each_page(segment, |page| rewritten.rest_in(page).map(|()| !rewritten.unfinished.is_empty()))?;
    }
    Ok(rewritten.locations)
}

struct Page<'a> {
    /// What follows the header.
    records: &'a mut [u8],
    /// How much is left of a record from an earlier page.
    continued: usize,
    is_changed: bool,
}

/// It goes on for as long as `change` says so.
fn for_each_page(segment: &File, mut change: impl FnMut(&mut Page) -> io::Result<bool>) -> io::Result<()> {
    let mut header = [0; LONG_PAGE_HEADER as usize];
    segment.read_exact_at(&mut header, 0)?;
    let page_bytes = u32::from_ne_bytes(field(&header, 36)) as usize;
    // PostgreSQL reads nothing of such a segment.
    if !page_bytes.is_power_of_two() || !(1024..=65536).contains(&page_bytes) {
        return Ok(());
    }
    let (mut input, mut bytes) = (BufReader::with_capacity(256 << 10, segment), vec![0; page_bytes]);
    input.rewind()?;
    for number in 0..segment.metadata()?.len() / page_bytes as u64 {
        input.read_exact(&mut bytes)?;
        let continues = u16::from_ne_bytes(field(&bytes, 2)) & CONTINUES_RECORD != 0;
        let continued = if continues { u32::from_ne_bytes(field(&bytes, 16)) as usize } else { 0 };
        let header = if number == 0 { LONG_PAGE_HEADER } else { SHORT_PAGE_HEADER } as usize;
        let mut page = Page { records: &mut bytes[header..], continued, is_changed: false };
        let goes_on = change(&mut page)?;
        if page.is_changed {
            segment.write_all_at(&bytes, number * page_bytes as u64)?;
        }
        if !goes_on {
            break;
        }
    }
    Ok(())
}

impl Rewritten {
    fn all_of(&mut self, page: &mut Page) -> io::Result<()> {
        self.rest_in(page)?;
        let mut at = page.continued.next_multiple_of(8);
        while let rest @ [_, ..] = page.records.get(at..).unwrap_or_default()
            && let length @ RECORD_HEADER.. = length_of(rest)
        {
            if LENGTHS.contains(&length) && may_create(rest) {
                self.take(page, at, length)?;
            }
            at += length.next_multiple_of(8);
        }
        Ok(())
    }

    fn rest_in(&mut self, page: &mut Page) -> io::Result<()> {
        // After a crash, a page may begin afresh in the middle of a record.
        if self.unfinished.is_empty() || self.unfinished.len() + page.continued != length_of(&self.unfinished)
        {
            self.unfinished.clear();
            return Ok(());
        }
        self.take(page, 0, page.continued)
    }

    /// Takes in the next part of a record, as far as the page has it.
    fn take(&mut self, page: &mut Page, at: usize, bytes: usize) -> io::Result<()> {
        let (end, taken) = (page.records.len().min(at + bytes), self.unfinished.len());
        let part = &mut page.records[at..end];
        self.unfinished.extend(&*part);
        if !may_create(&self.unfinished) {
            self.unfinished.clear();
            return Ok(());
        }
        // Records are aligned, so the kind and the CRC are on one page, and nothing before them changes.
        let length = length_of(&self.unfinished);
        part.iter_mut().zip(&difference(length)[taken..]).for_each(|(byte, flipped)| *byte ^= flipped);
        page.is_changed |= self.unfinished.len() >= RECORD_HEADER;
        if self.unfinished.len() == length {
            self.locations.extend(tablespace_of(&std::mem::take(&mut self.unfinished))?);
        }
        Ok(())
    }
}

fn length_of(record: &[u8]) -> usize {
    u32::from_ne_bytes(field(record, 0)) as usize
}

fn may_create(record: &[u8]) -> bool {
    record.first_chunk().is_none_or(|header| record_kind(header) == XLOG_TBLSPC_CREATE)
}

fn location_at(length: usize) -> usize {
    RECORD_HEADER + if length <= LONGEST_SHORT { 2 } else { 5 } + 4
}

fn crc(record: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&record[RECORD_HEADER..]), &record[..CRC_AT])
}

/// The bits that change in a record of this length.
fn difference(length: usize) -> Vec<u8> {
    let mut bits = vec![0; length];
    let of_zeros = crc(&bits);
    bits[location_at(length)] = b'/';
    let of_crc = crc(&bits) ^ of_zeros;
    bits[CRC_AT..RECORD_HEADER].copy_from_slice(&of_crc.to_ne_bytes());
    bits
}

/// The OID and the location. A record with a wrong CRC is never replayed.
fn tablespace_of(record: &[u8]) -> io::Result<Option<(String, String)>> {
    let at = location_at(record.len());
    if crc(record) != u32::from_ne_bytes(field(record, CRC_AT)) {
        return Ok(None);
    }
    let Some(location @ [b'/', ..]) = record[at..].strip_suffix(&[0]) else {
        return Err(io::Error::other(
            "it creates a tablespace in an unknown way. Choose a backup from after that",
        ));
    };
    let oid = u32::from_ne_bytes(field(record, at - 4));
    Ok(str::from_utf8(location).ok().map(|location| (oid.to_string(), location.to_owned())))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Few values, so that lengths and kinds occur.
        #[test]
        fn no_segment_panics(words in prop::collection::vec(
            prop_oneof![Just(0), Just(1 << 16), Just(5 << 8), 0..1100_u32, any::<u32>()], 1024)
        ) {
            let mut bytes = Vec::from_iter(words.into_iter().flat_map(u32::to_ne_bytes));
            bytes[36..40].copy_from_slice(&1024_u32.to_ne_bytes());
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            let Rewritten { locations, unfinished } = rewrite(&file).unwrap();
            prop_assert!(locations.is_empty() && rewrite_rest(&file, unfinished).unwrap().is_empty());
            prop_assert_eq!(file.metadata().unwrap().len(), 4096);
        }
    }
}
