//! Answers recovery's requests for WAL, and fetches a few segments ahead of it.
//!
//! PostgreSQL takes most failures of a `restore_command` for the end of the WAL. So the command only asks,
//! through a named pipe. It hears "no" just for what is not in the plan, and after a failed fetch it hears nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fs::{self, File},
    path::PathBuf,
};

use anyhow::Context;
use futures::{FutureExt, future::RemoteHandle};
use pgkeel_protocol::Lsn;
use pgkeel_repository::{Archive, Segment, SegmentSize};
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    time::{Instant, timeout},
};

use super::{
    Workspace,
    wal_tablespaces::{Rewritten, rewrite, rewrite_rest},
    workspace::{PROGRESS_POLL, cannot_unpack, cannot_write},
};
use crate::{files, lines::Lines, postgres::layout::tablespaces::Locations, progress::Meter};

/// Holds the directory of the pipes, so that no path needs quoting.
pub const DIR_VARIABLE: &str = "PGKEEL_RESTORE";
/// A status above 125 stops recovery.
pub const RESTORE_COMMAND: &str =
    r#"echo %f %p >"$PGKEEL_RESTORE/ask" && read code <"$PGKEEL_RESTORE/answer" && exit "$code"; exit 126"#;
/// In PGDATA, so that handing a segment over is a rename.
pub const SPOOL: &str = "pg_wal/pgkeel.fetched";
/// A fetch mostly waits for the repository, so each worker has two. One holds a few megabytes of memory.
const FETCHES_A_WORKER: usize = 2;
const MIN_WINDOW: usize = 4;
/// Fetched segments take room on the volume.
const WINDOW_BYTES: u64 = 256 << 20;

pub struct WalPrefetch<'a> {
    workspace: &'a Workspace,
    archive: &'a Archive,
    size: SegmentSize,
    plan: &'a [Segment],
    questions: Lines,
    answers: pipe::Sender,
    /// Dropping one cancels it. Its failure counts only once recovery asks for the segment.
    fetches: BTreeMap<Segment, RemoteHandle<anyhow::Result<Fetched>>>,
    given: BTreeSet<Segment>,
    /// For a segment: what the one before has of a record that may create a tablespace.
    unfinished: BTreeMap<Segment, Vec<u8>>,
    tablespaces: Locations,
    meter: Meter,
    /// The start of the furthest segment that was asked for, in the plan or not.
    pub furthest: Lsn,
}

struct Fetched {
    path: PathBuf,
    file: File,
    rewritten: Rewritten,
}

impl<'a> WalPrefetch<'a> {
    pub async fn new(
        workspace: &'a Workspace,
        archive: &'a Archive,
        size: SegmentSize,
        plan: &'a [Segment],
    ) -> anyhow::Result<Self> {
        workspace.on_disk(|workspace| Ok(files::create_dir(&workspace.data.join(SPOOL))?)).await?;
        let (ask, answer) = (workspace.run.join("ask"), workspace.run.join("answer"));
        for path in [&ask, &answer] {
            mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)
                .with_context(|| format!("cannot create the pipe {}", path.display()))?;
        }
        // With both ends held, the pipes outlast each command.
        let mut both_ends = pipe::OpenOptions::new();
        both_ends.read_write(true);
        Ok(Self {
            workspace,
            archive,
            size,
            plan,
            questions: Lines::of(both_ends.open_receiver(ask)?),
            answers: both_ends.open_sender(answer)?,
            fetches: BTreeMap::new(),
            given: BTreeSet::new(),
            unfinished: BTreeMap::new(),
            tablespaces: Locations::new(),
            meter: Meter::new(Instant::now()),
            furthest: Lsn::default(),
        })
    }

    /// The locations of those that the WAL has created, or was about to.
    pub fn into_tablespaces(self) -> Locations {
        self.tablespaces
    }

    /// Ends only when a segment that recovery needs cannot be had.
    pub async fn serve(&mut self) -> anyhow::Result<Infallible> {
        self.fetch_from(0);
        loop {
            let question =
                self.questions.next().await.context("cannot hear PostgreSQL's requests for WAL")?;
            let (name, place) =
                question.split_once(' ').context("PostgreSQL asked for WAL without a path")?;
            // History files are in `pg_wal` already, where PostgreSQL looks next.
            let given = match name.parse() {
                Ok(segment) => self.give(segment, place).await?,
                Err(_) => false,
            };
            self.answers.write_all(if given { b"0\n" } else { b"1\n" }).await?;
        }
    }

    async fn give(&mut self, segment: Segment, place: &str) -> anyhow::Result<bool> {
        self.furthest = self.furthest.max(segment.start(self.size));
        let Ok(index) = self.plan.binary_search(&segment) else { return Ok(false) };
        let data = &self.workspace.data;
        // Recovery returns to a few segments, and has most likely kept them.
        if self.given.contains(&segment)
            && tokio::fs::try_exists(data.join(format!("pg_wal/{segment}"))).await?
        {
            return Ok(false);
        }
        self.given.remove(&segment);
        self.fetch_from(index);
        let mut fetch = self.fetches.remove(&segment).context("a segment was not fetched")?;
        let Fetched { path, file, rewritten } = loop {
            let share = self.meter.share(index as u64, self.plan.len() as u64, Instant::now());
            self.workspace.tell_progress("replaying WAL", share, self.archive.outage());
            if let Ok(fetched) = timeout(PROGRESS_POLL, &mut fetch).await {
                break fetched?;
            }
        };
        let (place, begun) = (data.join(place), self.unfinished.get(&segment).cloned().unwrap_or_default());
        let hand_over = move |_: &_| {
            let locations = rewrite_rest(&file, begun).map_err(|error| cannot_write(&path, error))?;
            fs::rename(path, &place).map_err(|error| cannot_write(&place, error))?;
            Ok(locations)
        };
        self.tablespaces
            .extend(self.workspace.on_disk(hand_over).await?.into_iter().chain(rewritten.locations));
        if let Some(&next) = self.plan.get(index + 1).filter(|_| !rewritten.unfinished.is_empty())
            && self.unfinished.insert(next, rewritten.unfinished).is_none()
        {
            // Recovery reads its checkpoint first, and may have kept that segment with the record's rest unchanged.
            self.given.remove(&next);
        }
        self.given.insert(segment);
        Ok(true)
    }

    fn fetch_from(&mut self, index: usize) {
        for &segment in self.plan.iter().skip(index).take(window(self.workspace.workers, self.size)) {
            if !self.given.contains(&segment) && !self.fetches.contains_key(&segment) {
                let (task, handle) =
                    fetch(self.workspace.clone(), self.archive.clone(), segment, self.size).remote_handle();
                tokio::spawn(task);
                self.fetches.insert(segment, handle);
            }
        }
    }
}

/// How many segments are fetched at once.
fn window(workers: usize, size: SegmentSize) -> usize {
    let room = (WINDOW_BYTES / size.bytes()).max(1) as usize;
    (workers * FETCHES_A_WORKER).max(MIN_WINDOW).min(room)
}

async fn fetch(
    workspace: Workspace,
    archive: Archive,
    segment: Segment,
    size: SegmentSize,
) -> anyhow::Result<Fetched> {
    let path = workspace.data.join(format!("{SPOOL}/{segment}"));
    let saved = archive.save_wal(segment, size, path.clone(), workspace.disk_lock.clone()).await;
    let file = saved.map_err(cannot_unpack)?;
    let change = move |_: &_| {
        let rewritten = rewrite(&file).map_err(|error| cannot_write(&path, error))?;
        Ok(Fetched { path, file, rewritten })
    };
    workspace.on_disk(change).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_workers_as_far_as_the_volume_is_spared() {
        assert_eq!([1, 2, 4, 8, 64].map(|workers| window(workers, SegmentSize::DEFAULT)), [4, 4, 8, 16, 16]);
        assert_eq!(window(8, SegmentSize::new(1 << 30).unwrap()), 1);
    }
}
