//! Reads a segment in `pg_wal`, which PostgreSQL may recycle at any time unless a slot holds it.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use pgkeel_protocol::Lsn;
use pgkeel_repository::{Segment, SegmentSize};

use crate::files::if_present;

/// Where a page's header says which part of the log the page holds.
const PAGE_ADDRESS: u64 = 8;
const BLOCK_BYTES: u64 = 128 << 10;

/// It fails at the end unless all that it gave was this segment.
pub struct SegmentReader {
    file: File,
    segment: Segment,
    start: Lsn,
    left: u64,
}

impl SegmentReader {
    /// `None` if `dir` does not hold the segment. A file of its name may be an older one, put by for reuse.
    pub fn open(dir: &Path, segment: Segment, size: SegmentSize) -> io::Result<Option<Self>> {
        let Some(file) = if_present(File::open(dir.join(segment.to_string())))? else { return Ok(None) };
        let is_complete = file.metadata()?.len() == size.bytes();
        let source = Self { file, segment, start: segment.start(size), left: size.bytes() };
        Ok((is_complete && source.is_current()?).then_some(source))
    }

    /// A recycled file is overwritten from its first page on.
    fn is_current(&self) -> io::Result<bool> {
        let mut address = [0; 8];
        self.file.read_exact_at(&mut address, PAGE_ADDRESS)?;
        Ok(u64::from_ne_bytes(address) == self.start.0)
    }
}

impl Read for SegmentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&self.file).take(self.left).read(buffer)?;
        self.left -= length as u64;
        let is_valid = if self.left == 0 { self.is_current()? } else { length > 0 || buffer.is_empty() };
        if is_valid {
            Ok(length)
        } else {
            Err(io::Error::other(format!("PostgreSQL reused {} while it was read", self.segment)))
        }
    }
}

/// Whether two copies of a segment hold the same records. Its primary's has zeros after a switch record. A standby
/// may not have received those, and then has what the file held before.
pub fn same_records(mut ours: impl Read, mut theirs: impl Read) -> io::Result<bool> {
    let block = |reader: &mut dyn Read| {
        let mut block = Vec::new();
        reader.take(BLOCK_BYTES).read_to_end(&mut block).map(|_| block)
    };
    // From the first difference on: whether each copy has had only zeros.
    let mut ended: Option<[bool; 2]> = None;
    loop {
        let blocks = [block(&mut ours)?, block(&mut theirs)?];
        let [ours, theirs] = &blocks;
        if ours.len() != theirs.len() || ours.is_empty() {
            return Ok(ours.len() == theirs.len() && ended != Some([false; 2]));
        }
        if ended.is_some() || ours != theirs {
            let agreed = ours.iter().zip(theirs).take_while(|(a, b)| ended.is_none() && a == b).count();
            for (ended, block) in ended.get_or_insert([true; 2]).iter_mut().zip(&blocks) {
                *ended &= block[agreed..].iter().all(|&byte| byte == 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::Timeline;

    use super::*;

    const BYTES: u64 = 1 << 20;

    fn size() -> SegmentSize {
        SegmentSize::new(BYTES).unwrap()
    }

    fn third() -> Segment {
        Segment::containing(Timeline(1), Lsn(3 * BYTES), size())
    }

    fn holding(address: u64) -> (tempfile::TempDir, File) {
        let dir = tempfile::tempdir().unwrap();
        let file = File::create(dir.path().join(third().to_string())).unwrap();
        file.set_len(BYTES).unwrap();
        file.write_all_at(&address.to_ne_bytes(), PAGE_ADDRESS).unwrap();
        (dir, file)
    }

    #[test]
    fn only_a_whole_file_with_the_right_address_is_the_segment() {
        let (dir, file) = holding(3 * BYTES);
        let open = |dir: &Path| SegmentReader::open(dir, third(), size()).unwrap();
        assert_eq!(io::copy(&mut open(dir.path()).unwrap(), &mut io::sink()).unwrap(), BYTES);
        assert!(open(holding(BYTES).0.path()).is_none() && open(&dir.path().join("none")).is_none());
        file.set_len(BYTES / 2).unwrap();
        assert!(open(dir.path()).is_none());
    }

    #[test]
    fn two_copies_may_differ_only_after_the_records_of_one_have_ended() {
        let same = |ours: &[u8], theirs: &[u8]| same_records(ours, theirs).unwrap();
        assert!(same(b"abc\0xy", b"abc\0\0\0") && same(b"abc\0\0\0", b"abc\0xy"));
        assert!(!same(b"abd\0\0\0", b"abc\0\0\0") && !same(b"abc", b"abc\0"));
    }

    #[test]
    fn a_segment_that_is_recycled_while_it_is_read_fails() {
        let (dir, file) = holding(3 * BYTES);
        let mut source = SegmentReader::open(dir.path(), third(), size()).unwrap().unwrap();
        source.read_exact(&mut [0; 8192]).unwrap();
        file.write_all_at(&(9 * BYTES).to_ne_bytes(), PAGE_ADDRESS).unwrap();
        assert!(io::copy(&mut source, &mut io::sink()).unwrap_err().to_string().contains("reused"));
    }
}
