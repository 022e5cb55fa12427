//! Undoes enough of an interrupted `pg_rewind` that it can run again.
//!
//! `pg_rewind` finds the changed pages in the target's WAL, which it replaces. It copies those pages, the end of each
//! relation file that is shorter than the source's, and all other files whole. So a second run overwrites all that
//! the first wrote, if it has the same WAL and `pg_control`, and no file is longer than it was. The length matters
//! because a power cut can leave a file that has its new length and not its new content.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, OpenOptions},
    io::{self, BufReader, BufWriter},
    path::{Path, PathBuf},
};

use pgkeel_protocol::{History, Position, Timeline};
use pgkeel_repository::{Segment, SegmentSize};
use walkdir::WalkDir;

use crate::{
    files,
    postgres::layout::history::WalDir,
    volume::{self, Volume},
};

const CONTROL: &str = "global/pg_control";
/// In the log: links to WAL that both have, which `pg_rewind` may overwrite with the same bytes, or with a part of them.
const SHARED: &str = "shared";
const RELATION_DIRS: [&str; 3] = ["base", "global", "pg_tblspc"];

#[derive(Clone)]
pub struct UndoLog(pub(super) PathBuf);

/// The server that is rewound to.
pub struct SourceWal {
    pub history: History,
    /// The names in its `pg_wal`.
    pub files: HashSet<String>,
    pub segment_size: SegmentSize,
}

/// Whether a run against `next` overwrites every page that one against `earlier` may have written. That is so if the
/// copy, which is on timeline `own`, shares no more WAL with `next` than with `earlier`.
pub fn can_repeat(own: Timeline, earlier: &History, next: &History) -> bool {
    let last_shared = next.forks.iter().rfind(|fork| fork.timeline <= own);
    next.current > own && last_shared.is_some_and(|&fork| earlier.includes(fork))
}

impl UndoLog {
    pub fn of(volume: &Volume) -> Self {
        Self(volume.own_file("rewind-undo"))
    }

    /// The log is complete if this file exists.
    fn lengths(&self) -> PathBuf {
        self.0.join("lengths.json")
    }

    pub fn save(&self, data: &Path, source: &SourceWal) -> anyhow::Result<()> {
        self.discard()?;
        let (wal, shared) = (WalDir::of(&self.0).0, self.0.join(SHARED));
        files::create_dir(&wal).and_then(|()| files::create_dir(&shared))?;
        for (name, path) in files_in(&WalDir::of(data).0)? {
            let is_shared = |it: Segment| {
                source.history.includes(Position { timeline: it.timeline, lsn: it.end(source.segment_size) })
            };
            // `pg_rewind` overwrites a file in place, which would reach a link.
            if !source.files.contains(&name) {
                link(&path, &wal.join(name))?;
            } else if name.parse().is_ok_and(is_shared) {
                link(&path, &shared.join(name))?;
            } else {
                fs::copy(path, wal.join(name))?;
            }
        }
        fs::copy(data.join(CONTROL), self.0.join("pg_control"))?;
        let partial = self.lengths().with_extension("partial");
        let mut lengths = BufWriter::new(File::create(&partial)?);
        for file in relation_files(data) {
            let (path, length) = file?;
            serde_json::to_writer(&mut lengths, &(key(data, &path), length))?;
        }
        rustix::fs::syncfs(lengths.into_inner()?)?;
        fs::rename(partial, self.lengths())?;
        Ok(volume::sync(&self.0)?)
    }

    /// Afterwards `pg_wal` lacks the shared segments that were overwritten. The source can supply those.
    pub fn apply(&self, data: &Path) -> anyhow::Result<()> {
        let Some(lengths) = files::if_present(File::open(self.lengths()))? else { return Ok(()) };
        let saved_at = lengths.metadata()?.modified()?;
        let lengths = serde_json::Deserializer::from_reader(BufReader::new(lengths)).into_iter();
        let lengths: HashMap<String, u64> = lengths.collect::<Result<_, _>>()?;
        for file in relation_files(data) {
            let (path, length) = file?;
            match lengths.get(&key(data, &path)) {
                None => fs::remove_file(path)?,
                Some(&old) if old < length => OpenOptions::new().write(true).open(path)?.set_len(old)?,
                Some(_) => {}
            }
        }
        let wal = WalDir::of(data).0;
        files_in(&wal)?.iter().try_for_each(|(_, path)| fs::remove_file(path))?;
        for (name, path) in files_in(&WalDir::of(&self.0).0)? {
            link(&path, &wal.join(name))?;
        }
        for (name, path) in files_in(&self.0.join(SHARED))? {
            if path.metadata()?.modified()? < saved_at {
                link(&path, &wal.join(name))?;
            }
        }
        files::remove(&data.join("backup_label"))?;
        fs::write(data.join(CONTROL), fs::read(self.0.join("pg_control"))?)?;
        Ok(rustix::fs::syncfs(File::open(data)?)?)
    }

    fn discard(&self) -> io::Result<()> {
        if files::if_present(fs::remove_file(self.lengths()))?.is_some() {
            volume::sync(&self.0)?;
        }
        files::remove_dir(&self.0)
    }

    /// Only room is lost if it stays.
    pub fn discard_or_warn(&self) {
        self.discard().unwrap_or_else(|error| tracing::warn!(%error, "cannot remove a rewind's undo log"));
    }
}

/// Some network file systems have no hard links.
fn link(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}

fn key(data: &Path, path: &Path) -> String {
    path.strip_prefix(data).unwrap_or(path).to_string_lossy().into_owned()
}

fn files_in(dir: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let entries = fs::read_dir(dir)?.collect::<Result<Vec<_>, _>>()?;
    let files = entries.iter().filter(|entry| entry.path().is_file());
    Ok(files.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect())
}

/// Each with its length.
fn relation_files(data: &Path) -> impl Iterator<Item = walkdir::Result<(PathBuf, u64)>> {
    let entries = RELATION_DIRS.into_iter().flat_map(|dir| WalkDir::new(data.join(dir)).follow_links(true));
    let files = entries.filter(|entry| !entry.as_ref().is_ok_and(|it| it.file_type().is_dir()));
    files.map(|entry| entry.and_then(|it| Ok((it.path().to_owned(), it.metadata()?.len()))))
}
