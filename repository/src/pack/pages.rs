//! Reads a file of a running database in blocks, and checks its pages as PostgreSQL would.

use std::{
    fmt,
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use pgkeel_protocol::Lsn;
use serde::{Deserialize, Serialize};

use super::walk::{RelationFile, naming};

/// Changes are found in units of this size.
pub const BLOCK_BYTES: usize = 16 << 10;
/// The start of a block's BLAKE3 hash.
pub type BlockHash = [u8; 16];

pub fn block_hash(block: &[u8]) -> BlockHash {
    let hash = blake3::hash(block);
    std::array::from_fn(|at| hash.as_bytes()[at])
}

const PAGE_BYTES: usize = 8192;
const PAGES_IN_SEGMENT: u64 = 131_072;
/// A page whose LSN lies further ahead than this was not written during the backup, but holds garbage.
const MOST_WAL_BYTES: u64 = 1 << 44;
/// For a write that a read has overlapped to end.
const REREAD_PAUSE: Duration = Duration::from_millis(20);
const MOST_NAMED: usize = 10;

/// That the database has page checksums, and pages and segments of the usual sizes.
#[derive(Clone, Copy, Debug)]
pub struct Checksums {
    /// Replay replaces every page that was written from here on.
    pub backup_start: Lsn,
}

/// Pages that fail their checksum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadPages {
    pub count: u64,
    /// The first few, each as `block 7 of base/5/16384`. The block counts from the relation's start.
    pub first: Vec<String>,
}

impl BadPages {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.first.extend(other.first);
        self.first.truncate(MOST_NAMED);
    }
}

impl fmt::Display for BadPages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "checksum verification failed in {}", self.first.join(", "))?;
        match self.count.saturating_sub(self.first.len() as u64) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

pub struct BlockReader {
    file: File,
    path: PathBuf,
    size: u64,
    /// With the number of the file's first page.
    checked: Option<(Checksums, u64)>,
}

impl BlockReader {
    /// `None` if the file has gone. `path` is below `data`.
    pub fn open(data: &Path, path: &Path, checksums: Option<Checksums>) -> io::Result<Option<Self>> {
        let opened = File::open(data.join(path)).and_then(|file| Ok((file.metadata()?, file)));
        let (found, file) = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| naming(path, error))?,
        };
        let first_page = RelationFile::at(path).map(|it| u64::from(it.segment) * PAGES_IN_SEGMENT);
        let (size, checked) = (found.len(), checksums.zip(first_page));
        Ok(Some(Self { file, path: path.to_owned(), size, checked }))
    }

    /// When it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Fills `buffer` from `offset`, which is a multiple of [`BLOCK_BYTES`]. What has been cut off meanwhile reads
    /// as zeros, and replay cuts it off again.
    pub fn read(&self, offset: u64, buffer: &mut [u8], bad: &mut BadPages) -> io::Result<()> {
        self.fill(offset, buffer)?;
        let Some((checksums, first_page)) = self.checked else { return Ok(()) };
        for (page, at) in buffer.as_chunks_mut().0.iter_mut().zip((offset..).step_by(PAGE_BYTES)) {
            let number = first_page + at / PAGE_BYTES as u64;
            while !is_valid(page, number as u32, checksums) {
                // Only a page that reads the same again is bad. A file of garbage must not take an hour.
                let before = *page;
                if bad.first.len() < MOST_NAMED {
                    thread::sleep(REREAD_PAUSE);
                }
                self.fill(at, page)?;
                if *page == before {
                    bad.add(BadPages {
                        count: 1,
                        first: vec![format!("block {number} of {}", self.path.display())],
                    });
                    break;
                }
            }
        }
        Ok(())
    }

    fn fill(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.file.read_at(buffer, offset) {
                Ok(0) => break,
                Ok(bytes) => (offset, buffer) = (offset + bytes as u64, &mut buffer[bytes..]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(naming(&self.path, error)),
            }
        }
        buffer.fill(0);
        Ok(())
    }
}

fn is_valid(page: &[u8; PAGE_BYTES], number: u32, Checksums { backup_start }: Checksums) -> bool {
    let half = |at: usize| u16::from_ne_bytes([page[at], page[at + 1]]);
    let word =
        |at: usize| u64::from(u32::from_ne_bytes([page[at], page[at + 1], page[at + 2], page[at + 3]]));
    let (lsn, stored, upper) = (word(0) << 32 | word(4), half(8), half(14));
    if lsn.checked_sub(backup_start.0).is_some_and(|ahead| ahead < MOST_WAL_BYTES) {
        return true;
    }
    // A page that was never written has no checksum.
    if upper == 0 { *page == [0; PAGE_BYTES] } else { stored == checksum(page, number) }
}

/// PostgreSQL's: 32 interleaved FNV-1a sums, with these first values.
#[rustfmt::skip]
const SEEDS: [u32; 32] = [
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
];
const ROW_BYTES: usize = 4 * SEEDS.len();

fn checksum(page: &[u8; PAGE_BYTES], number: u32) -> u16 {
    let rows = page.as_chunks::<ROW_BYTES>().0;
    // The stored checksum counts as zero.
    let mut first = rows[0];
    first[8..10].fill(0);
    let mut sums = SEEDS;
    mix(&mut sums, &first);
    rows[1..].iter().chain(&[[0; ROW_BYTES]; 2]).for_each(|row| mix(&mut sums, row));
    (sums.iter().fold(number, |all, sum| all ^ sum) % 65535 + 1) as u16
}

#[inline]
fn mix(sums: &mut [u32; 32], row: &[u8; ROW_BYTES]) {
    for (sum, word) in sums.iter_mut().zip(row.as_chunks().0) {
        let mixed = *sum ^ u32::from_ne_bytes(*word);
        *sum = mixed.wrapping_mul(16_777_619) ^ (mixed >> 17);
    }
}
