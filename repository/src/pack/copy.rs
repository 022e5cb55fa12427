//! Copies a running database's files into a backup's directory, with several workers.

use std::{
    collections::HashSet,
    io::{self, Read},
    path::{Path, PathBuf},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Semaphore;

use super::{
    BadPages, BlockReader, Checksums,
    index::Run,
    manifest::Manifest,
    slices::{Piece, Slices},
    stored::StoredRuns,
    walk::{MANIFEST_FILE, walk},
    writer::{SliceWriter, Written},
};
use crate::{
    Archive, BackupId, BackupInfo, Error, Packs, Result, Size, Span,
    error::blocking,
    names::{BACKUP_JSON, VERIFIED_JSON, index_file, pack_file},
    parts::{PartBudget, send},
};

/// Slices end in their order, so this many for each worker may wait behind one that is slow to send.
const SLICES_PER_WORKER: usize = 3;

pub struct CopyOptions<'a> {
    pub data: &'a Path,
    pub id: &'a BackupId,
    /// From 1. A later attempt keeps what the earlier ones have stored, as far as it has not changed.
    pub attempt: u32,
    /// From [`Catalogue::parent`](crate::Catalogue::parent).
    pub parent: Option<&'a BackupInfo>,
    pub checksums: Option<Checksums>,
    pub workers: usize,
    /// Counts the bytes that have been read and are stored.
    pub progress: &'a AtomicU64,
}

/// All files but the last few, which only the end of the backup gives.
pub struct Copied {
    target: Target,
    manifest: Manifest,
    packs: Packs,
    /// Below `backups`.
    objects: HashSet<Arc<str>>,
    raw_bytes: u64,
}

/// A backup that only lacks its `backup.json`.
pub struct Uploaded {
    pub size: Size,
    pub packs: Packs,
    /// What earlier attempts have left that is of no use.
    unused: Vec<String>,
}

struct Target {
    archive: Archive,
    id: BackupId,
    attempt: u32,
    tar: Option<u64>,
    workers: Arc<Semaphore>,
    budget: PartBudget,
}

fn unreadable(error: io::Error) -> Error {
    Error::Source(error.to_string())
}

impl Archive {
    /// Call it between `pg_backup_start` and `pg_backup_stop`. It may be dropped at any point.
    pub async fn copy_files(&self, options: CopyOptions<'_>) -> Result<Copied> {
        let CopyOptions { data, id, attempt, parent, checksums, workers, progress } = options;
        let (data, now, workers) = (data.to_owned(), Timestamp::now(), workers.max(1));
        let target = Target {
            archive: self.clone(),
            id: id.clone(),
            attempt,
            tar: (attempt == 1 && parent.is_none()).then(|| now.as_second().unsigned_abs()),
            workers: Arc::new(Semaphore::new(workers)),
            budget: PartBudget::new(workers),
        };
        let (parent_id, recipients) = (parent.map(|it| it.id.clone()), self.keys().recipients());
        let mut packs = Packs { attempt, parent: parent_id, recipients, ..Packs::default() };
        let (mut manifest, mut objects) = (Manifest::new(now).map_err(unreadable)?, HashSet::new());
        let (stored, root) = (StoredRuns::open(self, id, attempt, parent).await?, data.clone());
        let slices = Slices::new(blocking(move || walk(&root)).await?.map_err(unreadable)?);
        let mut raw_bytes = 0;
        {
            let tasks = stream::try_unfold((slices, stored, 0), async |(mut slices, mut stored, number)| {
                let (slice, slices) = blocking(move || (slices.next(), slices)).await?;
                let slice = slice.map_err(unreadable)?;
                if slice.is_empty() {
                    return Ok(None);
                }
                let (runs, data) = (stored.of(&slice).await?, data.clone());
                let task = target.store(number, runs, move |writer| read(writer, &data, slice, checksums));
                Ok(Some((task, (slices, stored, number + 1))))
            });
            let mut finished = pin!(tasks.try_buffered(workers * SLICES_PER_WORKER));
            while let Some((written, bad)) = finished.try_next().await? {
                progress.fetch_add(written.raw_bytes, Ordering::Relaxed);
                (raw_bytes, packs.indexes) = (raw_bytes + written.raw_bytes, packs.indexes + 1);
                packs.reused_bytes += written.reused_bytes;
                packs.bad_pages.add(bad);
                objects.extend(written.packs);
                written.checksums.into_iter().try_for_each(|it| manifest.add(it)).map_err(unreadable)?;
            }
        }
        Ok(Copied { target, manifest, packs, objects, raw_bytes })
    }

    /// Makes an upload a backup. The caller must have seen its WAL arrive.
    pub async fn finish_packs(&self, info: &BackupInfo, uploaded: Uploaded) -> Result<()> {
        if let Some(parent) = &uploaded.packs.parent {
            self.backup(parent).await?;
        }
        self.describe_once(self.name.backup_file(&info.id, BACKUP_JSON), info).await?;
        if let Err(error) = self.store.remove(uploaded.unused).await {
            tracing::warn!(%error, "cannot remove what earlier attempts have left");
        }
        Ok(())
    }
}

impl Copied {
    /// Stores the `last` files and the manifest, and checks that every object is there.
    pub async fn complete(self, last: Vec<(PathBuf, Vec<u8>)>, span: Span) -> Result<Uploaded> {
        let Self { target, mut manifest, mut packs, mut objects, raw_bytes } = self;
        let fill = move |writer: &mut SliceWriter<'_>| {
            for (path, content) in last {
                add_whole(writer, &path, content.len() as u64, content.as_slice())?;
            }
            writer.take_checksums().into_iter().try_for_each(|it| manifest.add(it))?;
            let (size, text) = manifest.finish(span)?;
            add_whole(writer, MANIFEST_FILE.as_ref(), size, text)?;
            writer.end_tar()
        };
        let (written, ()) = target.store(packs.indexes, Vec::new(), fill).await?;
        packs.indexes += 1;

        let Target { archive, id, attempt, .. } = target;
        objects.extend(written.packs);
        objects.retain(|object| object.split('/').next() == Some(id.as_str()));
        let mut size =
            Size { raw_bytes: raw_bytes + written.raw_bytes, stored_bytes: 0, pieces: objects.len() as u32 };
        objects
            .extend((0..packs.indexes).map(|number| format!("{id}/{}", index_file(attempt, number)).into()));
        let mut unused = Vec::new();
        for entry in archive.store.list(&archive.name.backup_dir(&id)).await? {
            if objects.remove(&*format!("{id}/{}", entry.path)) {
                size.stored_bytes += entry.size;
            } else if ![BACKUP_JSON, VERIFIED_JSON].contains(&&*entry.path) {
                unused.push(archive.name.backup_file(&id, &entry.path));
            }
        }
        match objects.into_iter().min() {
            Some(object) => {
                Err(Error::interrupted(format!("something has removed {object} from the repository")))
            }
            None => Ok(Uploaded { size, packs, unused }),
        }
    }
}

impl Target {
    /// The index follows its pack, so that a later attempt may trust it.
    async fn store<T: Send + 'static>(
        &self,
        number: u32,
        stored: Vec<Run>,
        fill: impl FnOnce(&mut SliceWriter<'_>) -> io::Result<T> + Send + 'static,
    ) -> Result<(Written, T)> {
        let Self { archive: Archive { store, name }, id, attempt, .. } = self;
        let (file, keys, tar) =
            (pack_file(self.tar.is_some(), *attempt, number), store.keys().clone(), self.tar);
        let (pack, object) = (format!("{id}/{file}").into(), name.backup_file(id, &file));
        let (parts, mut to_send) = self.budget.channel();
        let worker = self.workers.clone().acquire_owned().await.map_err(Error::interrupted)?;
        let write = move || {
            let (_worker, mut writer) = (worker, SliceWriter::new(&keys, pack, tar, &stored, parts));
            let filled = fill(&mut writer)?;
            Ok((writer.finish()?, filled))
        };
        let writing = async { blocking(write).await?.map_err(unreadable) };
        let sending = send(store, &object, &mut to_send, usize::MAX);
        let (_, (mut written, filled)) = tokio::try_join!(sending, writing)?;
        let index = std::mem::take(&mut written.index);
        store.replace(&name.backup_file(id, &index_file(*attempt, number)), index.into()).await?;
        Ok((written, filled))
    }
}

fn read(
    writer: &mut SliceWriter<'_>,
    data: &Path,
    slice: Vec<Piece>,
    checksums: Option<Checksums>,
) -> io::Result<BadPages> {
    let mut bad = BadPages::default();
    for piece in slice {
        match piece {
            Piece::Directory(path) => writer.directory(&path)?,
            Piece::File(path) => {
                let Some(file) = BlockReader::open(data, &path, None)? else { continue };
                writer
                    .file(&path, file.size(), 0..file.size(), |at, chunk| file.read(at, chunk, &mut bad))?;
            }
            Piece::Pages { path, size, range } => {
                let file = if size == 0 { None } else { BlockReader::open(data, &path, checksums)? };
                writer.file(&path, size, range, |at, chunk| match &file {
                    Some(file) => file.read(at, chunk, &mut bad),
                    // It was dropped, and replay drops it again.
                    None => io::repeat(0).read_exact(chunk),
                })?;
            }
        }
    }
    Ok(bad)
}

fn add_whole(writer: &mut SliceWriter<'_>, path: &Path, size: u64, mut content: impl Read) -> io::Result<()> {
    writer.file(path, size, 0..size, |_, chunk| content.read_exact(chunk))
}
