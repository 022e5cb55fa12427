//! Makes a directory hold exactly a backup's files, with several workers. What is right already is not fetched.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{SinkExt, StreamExt, TryStreamExt, channel::mpsc, stream};
use tokio::sync::Semaphore;

use super::{
    BLOCK_BYTES, BadPages, BlockReader, block_hash,
    index::Run,
    tree::{Job, Tree, open_file},
};
use crate::{
    Archive, BackupId, BackupInfo, Download, DownloadProgress, Error, Packs, WriteBehind, error::blocking,
    names::index_file,
};

const CHUNK_BLOCKS: usize = 16;
const INDEXES_AHEAD: usize = 2;
/// One pack is asked for while another is written.
const JOBS_PER_WORKER: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error(transparent)]
    Repository(#[from] Error),
    #[error("cannot write {}: {error}", path.display())]
    Disk { path: PathBuf, error: io::Error },
}

pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> UnpackError {
    move |error| UnpackError::Disk { path: path.to_owned(), error }
}

/// In bytes of the database. They come to the backup's `raw_bytes`.
#[derive(Debug, Default)]
pub struct UnpackProgress {
    fetched: AtomicU64,
    kept: AtomicU64,
}

impl UnpackProgress {
    pub fn done(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed) + self.kept()
    }

    /// What was right already.
    pub fn kept(&self) -> u64 {
        self.kept.load(Ordering::Relaxed)
    }
}

pub struct UnpackOptions<'a> {
    /// It must exist. Whatever in it does not belong is removed, and no link is followed.
    pub data: &'a Path,
    pub workers: usize,
    pub progress: &'a Arc<UnpackProgress>,
    /// Every thread keeps a copy for as long as it may write, also after the future is dropped.
    pub lock: Arc<dyn Send + Sync>,
}

struct Disk {
    data: PathBuf,
    progress: Arc<UnpackProgress>,
    workers: Arc<Semaphore>,
    _lock: Arc<dyn Send + Sync>,
}

impl Archive {
    /// For a backup with `packs`. Every block is checked against its hash. Nothing is synced.
    pub async fn unpack(&self, backup: &BackupInfo, options: UnpackOptions<'_>) -> Result<(), UnpackError> {
        let UnpackOptions { data, workers, progress, lock } = options;
        let no_packs = || Error::damaged(&self.name.backup_dir(&backup.id), "it has no packs");
        let (packs, workers) =
            (backup.packs.as_ref().filter(|it| it.indexes > 0).ok_or_else(no_packs)?, workers.max(1));
        let (data, progress, permits) =
            (data.to_owned(), progress.clone(), Arc::new(Semaphore::new(workers)));
        let disk = &Arc::new(Disk { data, progress, workers: permits, _lock: lock });
        let (jobs, to_fetch) = mpsc::channel(0);
        let fetching = to_fetch
            .map(Ok)
            .try_for_each_concurrent(workers * JOBS_PER_WORKER, |job| self.clone().fetch(disk.clone(), job));
        tokio::try_join!(self.lay_out(disk, &backup.id, packs, jobs), fetching).map(drop)
    }

    async fn lay_out(
        &self,
        disk: &Arc<Disk>,
        id: &BackupId,
        packs: &Packs,
        mut jobs: mpsc::Sender<Job>,
    ) -> Result<(), UnpackError> {
        let file = |number| index_file(packs.attempt, number);
        let mut indexes = stream::iter(0..packs.indexes)
            .map(|number| self.clone().index(id.clone(), file(number)))
            .buffered(INDEXES_AHEAD);
        let mut tree = on(disk, |disk| Tree::new(&disk.data)).await?;
        for number in 0..packs.indexes {
            let (object, is_last) = (self.name.backup_file(id, &file(number)), number + 1 == packs.indexes);
            let complete;
            let index = indexes.try_next().await?.unwrap_or_default();
            (complete, tree) = on(disk, move |_| {
                let mut complete = tree.add(&object, index)?;
                if is_last {
                    complete.extend(tree.finish(&object)?);
                }
                Ok((complete, tree))
            })
            .await?;
            for job in complete {
                jobs.send(job).await.map_err(Error::interrupted)?;
            }
        }
        Ok(())
    }

    async fn fetch(self, disk: Arc<Disk>, Job { pack, runs }: Job) -> Result<(), UnpackError> {
        let is_whole = runs.iter().all(|(_, existed)| !existed);
        let runs = if is_whole {
            runs.into_iter().map(|(run, _)| run).collect()
        } else {
            on_worker(&disk, move |disk| disk.differing(runs)).await?
        };
        if runs.is_empty() {
            return Ok(());
        }
        let object = format!("{}/{pack}", self.name.backups_dir());
        let mut download = Download::object(&self.store, &object).await?;
        let _cancel = CancelOnDrop(download.progress());
        on_worker(&disk, move |disk| {
            let mut pack = Pack { object: &object, download: &mut download, position: 0 };
            disk.write(&mut pack, &runs)?;
            // zstd's checksum covers tar's headers too, which a verification must prove.
            if is_whole { pack.skip(u64::MAX) } else { Ok(()) }
        })
        .await
    }
}

async fn on<T: Send + 'static>(
    disk: &Arc<Disk>,
    work: impl FnOnce(&Disk) -> Result<T, UnpackError> + Send + 'static,
) -> Result<T, UnpackError> {
    let disk = disk.clone();
    blocking(move || work(&disk)).await?
}

async fn on_worker<T: Send + 'static>(
    disk: &Arc<Disk>,
    work: impl FnOnce(&Disk) -> Result<T, UnpackError> + Send + 'static,
) -> Result<T, UnpackError> {
    let _worker = disk.workers.acquire().await.map_err(Error::interrupted)?;
    on(disk, work).await
}

/// Ends a download's reader, even one that waits for the repository.
pub struct CancelOnDrop(pub DownloadProgress);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Disk {
    fn differing(&self, runs: Vec<(Run, bool)>) -> Result<Vec<Run>, UnpackError> {
        let (mut differing, mut buffer) = (Vec::<Run>::new(), vec![0; BLOCK_BYTES]);
        for (run, existed) in runs {
            let opened = if existed { BlockReader::open(&self.data, &run.path, None) } else { Ok(None) };
            let Some(file) = opened.map_err(at(&self.data))? else {
                differing.push(run);
                continue;
            };
            for block in run.blocks() {
                let held = &mut buffer[..block.length];
                // What the disk cannot read is written again.
                if file.read(block.offset, held, &mut BadPages::default()).is_ok()
                    && block_hash(held) == block.hash
                {
                    self.progress.kept.fetch_add(block.length as u64, Ordering::Relaxed);
                } else if !differing.last_mut().is_some_and(|last| last.push(block)) {
                    differing.push(Run::of(block));
                }
            }
        }
        Ok(differing)
    }

    fn write(&self, pack: &mut Pack<'_>, runs: &[Run]) -> Result<(), UnpackError> {
        let mut buffer = vec![0; CHUNK_BLOCKS * BLOCK_BYTES];
        for runs in runs.chunk_by(|a, b| a.path == b.path) {
            let path = self.data.join(&runs[0].path);
            let mut file = WriteBehind::new(open_file(&path).map_err(at(&path))?);
            for run in runs {
                let gap = run.position.checked_sub(pack.position);
                pack.skip(
                    gap.ok_or_else(|| Error::damaged(pack.object, "its index lists it out of order"))?,
                )?;
                for (hashes, done) in run.hashes.chunks(CHUNK_BLOCKS).zip((0..).step_by(buffer.len())) {
                    let chunk =
                        &mut buffer[..(run.length - done).min((CHUNK_BLOCKS * BLOCK_BYTES) as u64) as usize];
                    pack.read(chunk)?;
                    if !chunk.chunks(BLOCK_BYTES).map(block_hash).eq(hashes.iter().copied()) {
                        let cause = format!("what it holds of {:?} does not match its hash", run.path);
                        return Err(Error::damaged(pack.object, cause).into());
                    }
                    file.write(chunk, run.offset + done).map_err(at(&path))?;
                    self.progress.fetched.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                }
            }
        }
        Ok(())
    }
}

struct Pack<'a> {
    object: &'a str,
    download: &'a mut Download,
    position: u64,
}

impl Pack<'_> {
    fn read(&mut self, chunk: &mut [u8]) -> Result<(), UnpackError> {
        self.position += chunk.len() as u64;
        self.download.read_exact(chunk).map_err(|error| Error::of_read(self.object, &error).into())
    }

    fn skip(&mut self, bytes: u64) -> Result<(), UnpackError> {
        let skipped = io::copy(&mut self.download.take(bytes), &mut io::sink());
        self.position += skipped.map_err(|error| Error::of_read(self.object, &error))?;
        Ok(())
    }
}
