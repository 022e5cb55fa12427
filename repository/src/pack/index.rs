//! Where each block of a slice of PGDATA is stored, and its hash. It is lines of text, so that a shell can read it.

use std::{
    ffi::OsString,
    fmt::{self, Write},
    io::Read,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{BLOCK_BYTES, BlockHash};
use crate::{Archive, BackupId, Download, Error, Result, error::blocking};

/// Far more than a slice needs.
const MOST_BYTES: u64 = 64 << 20;
const HASH_DIGITS: usize = 2 * size_of::<BlockHash>();

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    /// Whom its backup was encrypted to.
    pub recipients: Vec<String>,
    pub lines: Vec<Line>,
}

/// A file's runs follow it, and may go on in the next index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    Directory(PathBuf),
    File { path: Arc<Path>, size: u64 },
    Run(Run),
}

/// Blocks that follow each other both in a file and in a pack. Only a file's last block is short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub path: Arc<Path>,
    pub offset: u64,
    pub length: u64,
    /// Below the archive's `backups`.
    pub pack: Arc<str>,
    /// In the pack, once that is decompressed.
    pub position: u64,
    pub hashes: Vec<BlockHash>,
}

/// One block of a run.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub path: &'a Arc<Path>,
    pub offset: u64,
    pub length: usize,
    pub pack: &'a Arc<str>,
    pub position: u64,
    pub hash: BlockHash,
}

impl Run {
    pub fn of(Block { path, offset, length, pack, position, hash }: Block<'_>) -> Self {
        Self {
            path: path.clone(),
            offset,
            length: length as u64,
            pack: pack.clone(),
            position,
            hashes: vec![hash],
        }
    }

    /// Returns false if the block does not follow it.
    pub fn push(&mut self, block: Block<'_>) -> bool {
        let follows = (block.offset, block.position)
            == (self.offset + self.length, self.position + self.length)
            && (block.path.as_os_str(), block.pack) == (self.path.as_os_str(), &self.pack);
        if follows {
            self.length += block.length as u64;
            self.hashes.push(block.hash);
        }
        follows
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.hashes.iter().zip((0..).step_by(BLOCK_BYTES)).map(|(&hash, at): (_, u64)| Block {
            path: &self.path,
            offset: self.offset + at,
            length: (self.length - at).min(BLOCK_BYTES as u64) as usize,
            pack: &self.pack,
            position: self.position + at,
            hash,
        })
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "recipients {}", self.recipients.join(","))?;
        for line in &self.lines {
            match line {
                Line::Directory(path) => writeln!(f, "directory {}", Escaped(path))?,
                Line::File { path, size } => writeln!(f, "file {} {size}", Escaped(path))?,
                Line::Run(Run { path, offset, length, pack, position, hashes }) => {
                    write!(f, "run {} {offset} {length} {pack} {position} ", Escaped(path))?;
                    hashes.iter().try_for_each(|hash| write!(f, "{:032x}", u128::from_be_bytes(*hash)))?;
                    f.write_char('\n')?;
                }
            }
        }
        Ok(())
    }
}

impl Index {
    /// The error is the number of a line. No path leads out of PGDATA, and no sum of a run's numbers overflows.
    pub fn parse(text: &str) -> std::result::Result<Self, usize> {
        let mut lines = text.lines();
        let recipients = lines.next().and_then(|line| line.strip_prefix("recipients ")).ok_or(1_usize)?;
        let recipients = recipients.split_terminator(',').map(str::to_owned).collect();
        let lines = lines.zip(2_usize..).map(|(line, number)| Line::parse(line).ok_or(number));
        Ok(Self { recipients, lines: lines.collect::<std::result::Result<_, _>>()? })
    }

    pub fn into_runs(self) -> impl Iterator<Item = Run> {
        self.lines.into_iter().filter_map(|line| if let Line::Run(run) = line { Some(run) } else { None })
    }
}

impl Line {
    fn parse(line: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|number| *number < 1_u64 << 60);
        Some(match *line.split(' ').collect::<Vec<_>>() {
            ["directory", path] => Self::Directory(unescape(path)?),
            ["file", path, size] => Self::File { path: unescape(path)?.into(), size: number(size)? },
            ["run", path, offset, length, pack, position, hashes] => {
                let (offset, length, position) = (number(offset)?, number(length)?, number(position)?);
                let (backup, name) = pack.split_once('/')?;
                backup.parse::<BackupId>().and(name.parse::<BackupId>()).ok()?;
                let hash =
                    |digits| Some(u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.to_be_bytes());
                let hashes: Vec<_> =
                    hashes.as_bytes().chunks(HASH_DIGITS).map(hash).collect::<Option<_>>()?;
                if hashes.len() as u64 != length.div_ceil(BLOCK_BYTES as u64) {
                    return None;
                }
                Self::Run(Run {
                    path: unescape(path)?.into(),
                    offset,
                    length,
                    pack: pack.into(),
                    position,
                    hashes,
                })
            }
            _ => return None,
        })
    }
}

/// As `printf %b` reads it.
struct Escaped<'a>(&'a Path);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_os_str().as_encoded_bytes().iter().try_for_each(|&byte| {
            if byte.is_ascii_alphanumeric() || b"._/-".contains(&byte) {
                f.write_char(byte.into())
            } else {
                write!(f, "\\0{byte:03o}")
            }
        })
    }
}

fn unescape(text: &str) -> Option<PathBuf> {
    let mut parts = text.split("\\0");
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(digits, 8).ok()?);
        bytes.extend(rest.as_bytes());
    }
    let is_plain = bytes.split(|&byte| byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
    is_plain.then(|| OsString::from_vec(bytes).into())
}

impl Archive {
    pub(super) async fn index(self, id: BackupId, file: String) -> Result<Index> {
        let object = self.name.backup_file(&id, &file);
        let download = Download::object(&self.store, &object).await?;
        blocking(move || {
            let mut text = String::new();
            let read = download.take(MOST_BYTES).read_to_string(&mut text);
            match read.map_err(|error| Error::of_read(&object, &error))? {
                bytes if bytes as u64 == MOST_BYTES => Err(Error::damaged(&object, "no index is so long")),
                _ => Index::parse(&text)
                    .map_err(|line| Error::damaged(&object, format!("line {line} is invalid"))),
            }
        })
        .await?
    }
}
