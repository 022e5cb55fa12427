//! Sends finished segments from `pg_wal` to the repository.

use std::{convert::Infallible, io::Read};

use anyhow::Context;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{History, Timeline};
use pgkeel_repository::{
    Archive, Error, PackedWal, Segment, SegmentSize, StagedWal, WalFile, segments_between,
};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    BackupContext,
    archiver::Archiver,
    failure::{ArchiveError, Failures},
    segment::{SegmentReader, same_records},
};
use crate::{
    postgres::layout::history::{self, WalDir},
    workers,
};

/// Even with one worker, a segment is compressed while another is uploaded.
const MIN_IN_MEMORY: usize = 2;
const LARGEST_IN_MEMORY: u64 = 16 << 20;
const HISTORIES_AT_ONCE: usize = 8;

pub enum Packed {
    InMemory(PackedWal),
    /// It is in the bucket, which does not show it yet.
    Staged(Box<StagedWal>),
    /// It is compressed as it is sent.
    Large(SegmentReader),
}

impl Archiver<'_> {
    pub async fn upload(&self) -> Infallible {
        loop {
            let Err(archive_error) = self.upload_until_error().await;
            self.update(|state| state.upload_failures.extend(archive_error));
            let pause = self.state.borrow().upload_failures.pause();
            sleep(pause).await;
        }
    }

    pub async fn open(&self) -> Result<Archive, ArchiveError> {
        let archive = self.identity.open(self.location).await?;
        store_history(&archive, &self.history).await?;
        Ok(archive)
    }

    async fn upload_until_error(&self) -> Result<Infallible, ArchiveError> {
        let archive = self.open().await?;
        self.update(|state| state.opened = true);
        loop {
            let (from, to) = self.until(|state| Some((state.archived?, state.finished))).await;
            let segments = segments_between(&self.history, from, to, self.size());
            let mut packs =
                prepare(&archive, &self.context.wal(), segments, self.size(), workers(self.context));
            let mut skipping = false;
            // In order, so that a gap in the archive is always a loss, and never its end.
            while let Some((segment, packed)) = packs.try_next().await? {
                let skipped = std::mem::replace(&mut skipping, packed.is_none());
                match packed {
                    Some(packed) => {
                        self.refuse_foreign_archive()?;
                        put(&archive, &self.context.wal(), segment, self.size(), packed).await?;
                        self.recovered();
                    }
                    None if skipped => {}
                    None => {
                        tracing::warn!(from = %segment, "pg_wal no longer has segments that may not be archived")
                    }
                }
                self.update(|state| state.archived = Some(segment.end(self.size())));
                if skipping {
                    // The scan tells whether that makes a gap: an earlier primary may have stored it.
                    self.stale.notify_one();
                }
            }
            self.refuse_foreign_archive()?;
            self.recovered();
            self.until(|state| (state.archived < Some(state.finished)).then_some(())).await;
        }
    }

    fn recovered(&self) {
        if self.state.borrow().upload_failures != Failures::default() {
            tracing::info!("archiving goes on");
            self.update(|state| (state.upload_failures, state.scan_failures) = Default::default());
            self.stale.notify_one();
        }
    }

    /// What went into such an archive would look valid, and no restore would come to it.
    pub fn refuse_foreign_archive(&self) -> Result<(), ArchiveError> {
        let found = self.state.borrow().scan_failures.reported().cloned();
        found.filter(|error| error.problem.reason == Reason::ForeignArchive).map_or(Ok(()), Err)
    }
}

pub fn workers(context: &BackupContext) -> usize {
    workers::beside_database(context.backup_inputs.borrow().archiving.as_ref().and_then(|it| it.parallelism))
}

/// Compresses segments side by side, sends them ahead to a bucket, and yields them in their order. Each worker
/// holds one. The archive shows nothing before [`put`], and dropping the stream discards the rest.
pub fn prepare(
    archive: &Archive,
    wal: &WalDir,
    segments: Vec<Segment>,
    size: SegmentSize,
    workers: usize,
) -> impl Stream<Item = Result<(Segment, Option<Packed>), ArchiveError>> + use<> {
    let sends_ahead = workers > 1 && archive.can_stage();
    let (archive, dir) = (archive.clone(), wal.0.clone());
    let begin = move |(place, segment)| {
        let (archive, wal) = (archive.clone(), WalDir(dir.clone()));
        let (task, handle) = async move {
            // Without a backlog there is only the first, which takes one conditional write.
            let packed = match pack(wal, segment, size).await? {
                Some(Packed::InMemory(packed)) if sends_ahead && place > 0 => {
                    Some(Packed::Staged(Box::new(archive.stage(packed).await?)))
                }
                packed => packed,
            };
            Ok((segment, packed))
        }
        .remote_handle();
        // A task goes on while the caller waits for an earlier segment's upload.
        tokio::spawn(task);
        handle
    };
    stream::iter(segments).enumerate().map(begin).buffered(workers.max(MIN_IN_MEMORY))
}

/// `None` if `pg_wal` no longer has it.
pub async fn pack(wal: WalDir, segment: Segment, size: SegmentSize) -> Result<Option<Packed>, ArchiveError> {
    let work = async {
        let Some(source) = spawn_blocking(move || SegmentReader::open(&wal.0, segment, size)).await?? else {
            return anyhow::Ok(None);
        };
        Ok(Some(if size.bytes() > LARGEST_IN_MEMORY {
            Packed::Large(source)
        } else {
            Packed::InMemory(PackedWal::new(WalFile::Segment(segment), source).await?)
        }))
    };
    Ok(work.await.with_context(|| format!("cannot compress {segment}"))?)
}

pub async fn put(
    archive: &Archive,
    wal: &WalDir,
    segment: Segment,
    size: SegmentSize,
    packed: Packed,
) -> Result<(), ArchiveError> {
    let theirs: Box<dyn Read + Send> = match packed {
        Packed::InMemory(packed) => match archive.put_packed(packed).await? {
            Ok(()) => return Ok(()),
            Err(rival) => Box::new(rival.content()?),
        },
        Packed::Staged(staged) => match staged.publish().await? {
            true => return Ok(()),
            false => Box::new(archive.download_wal(segment).await?),
        },
        Packed::Large(source) => match archive.put_large(segment, source).await? {
            true => return Ok(()),
            false => Box::new(archive.download_wal(segment).await?),
        },
    };
    let (conflict, dir) =
        (Error::Conflict { object: archive.name().wal(WalFile::Segment(segment)) }, wal.0.clone());
    let compare = move || {
        SegmentReader::open(&dir, segment, size)?.map_or(Ok(false), |ours| same_records(ours, theirs))
    };
    let is_same = async { anyhow::Ok(spawn_blocking(compare).await??) }.await?;
    if is_same { Ok(()) } else { Err(conflict.into()) }
}

pub async fn store_history(archive: &Archive, history: &History) -> Result<(), Error> {
    stream::iter(history_files(history))
        .map(|(timeline, text)| archive.put_wal(WalFile::History(timeline), text.into_bytes()))
        .buffered(HISTORIES_AT_ONCE)
        .try_collect()
        .await
}

/// They are made again, since the files in `pg_wal` differ between instances in their spacing and comments, and
/// some are placeholders.
fn history_files(history: &History) -> Vec<(Timeline, String)> {
    let timelines = history.forks.iter().map(|fork| fork.timeline).chain([history.current]);
    timelines
        .enumerate()
        .skip(1)
        .map(|(at, timeline)| (timeline, history::print(&history.forks[..at])))
        .collect()
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Lsn, Position};
    use pgkeel_repository::parse_history;

    use super::*;

    #[test]
    fn each_timeline_that_was_reached_has_the_same_history_whoever_stores_it() {
        let fork = |timeline, lsn| Position { timeline: Timeline(timeline), lsn: Lsn(lsn) };
        let third = History { forks: vec![fork(1, 16)], current: Timeline(3) };
        let sixth = History { forks: vec![fork(1, 16), fork(3, 32)], current: Timeline(6) };
        let files = history_files(&sixth);
        let read: Vec<_> =
            files.iter().filter_map(|(timeline, text)| parse_history(*timeline, text)).collect();
        assert_eq!(files[..1], history_files(&third));
        assert_eq!(read, [third, sixth]);
        assert_eq!(history_files(&History { forks: Vec::new(), current: Timeline(1) }), []);
    }

    #[tokio::test]
    async fn a_large_segment_is_streamed_and_never_overwritten_with_other_records() {
        use std::{fs::File, os::unix::fs::FileExt};

        let (folder, pg_wal) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (size, wal) = (SegmentSize::new(32 << 20).unwrap(), || WalDir(pg_wal.path().to_owned()));
        let segment = Segment::containing(Timeline(1), pgkeel_protocol::Lsn(size.bytes()), size);
        let file = File::create(pg_wal.path().join(segment.to_string())).unwrap();
        file.set_len(size.bytes()).unwrap();
        file.write_all_at(&size.bytes().to_ne_bytes(), 8).unwrap();
        let location = pgkeel_common::agent::backup::Location::Directory(folder.path().display().to_string());
        let repository = pgkeel_repository::Repository::open(&location).await.unwrap();
        let archive = repository.archive("prod.shop.7".parse().unwrap());
        let upload = async |record: &[u8]| {
            file.write_all_at(record, size.bytes() - 100).unwrap();
            let packed = pack(wal(), segment, size).await.unwrap().unwrap();
            assert!(matches!(packed, Packed::Large(_)));
            put(&archive, &wal(), segment, size, packed)
                .await
                .map_err(|archive_error| archive_error.problem.reason)
        };
        assert_eq!([upload(b"one").await, upload(b"one").await], [Ok(()), Ok(())]);
        assert_eq!(upload(b"two").await, Err(Reason::ObjectConflict));
        let stored = archive.get_wal(WalFile::Segment(segment)).await.unwrap();
        assert_eq!(&stored[stored.len() - 100..][..3], b"one");
    }
}
