//! Gathers the WAL from a backup's start up to the present, and checks that a standby can replay it.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use pgkeel_protocol::Lsn;
use pgkeel_repository::{Archive, Segment, Span, WalFile, segments_between};
use tokio::{task::spawn_blocking, time::Instant};

use super::{FromRepository, PrimaryFailed};
use crate::{
    files,
    postgres::{
        bootstrap::transfer::{Connect, SourceError, Summary},
        layout::{
            history::WalDir,
            wal::{Geometry, RareRecord, WalReader},
        },
    },
};

pub fn gap(segment: Segment) -> anyhow::Error {
    anyhow!("the archive lacks WAL segment {segment}")
}

impl<C: Connect> FromRepository<C> {
    /// Returns how many bytes the primary has sent.
    pub(super) async fn gather_wal(&self, archive: &Archive, span: Span) -> anyhow::Result<u64> {
        let (spool, data, size) =
            (self.partial.archived_wal(), self.partial.data(), self.summary.wal_segment_size);
        files::create_dir(&spool)?;
        let (present, archived, received) = loop {
            let present = self.primary.summary().await.context(PrimaryFailed)?;
            let mut segments = segments_between(&present.history, span.start_lsn, present.lsn, size);
            segments.truncate(self.fetch_archived(archive, &segments).await?);
            let next = segments.last().map_or(span.start_lsn, |last| last.end(size));
            let error = match self.primary.wal(&data, next).await {
                Ok(received) => break (present, segments, received),
                Err(error) => error,
            };
            if !matches!(error.downcast_ref(), Some(SourceError::WalGone(_))) {
                return Err(error.context(PrimaryFailed));
            }
            // The primary removes a segment once that is archived.
            let first = Segment::along(&present.history, next, size);
            ensure!(archive.has_wal(WalFile::Segment(first)).await?, gap(first));
        };
        let wal = WalDir::of(&data).0;
        for name in archived.iter().map(Segment::to_string) {
            fs::rename(spool.join(&name), wal.join(&name))?;
        }
        let _shown = self.progress.doing("checking the repository's WAL");
        check(&wal, span.start_lsn, &present)?;
        Ok(received.wal)
    }

    /// Returns how many of the first segments the archive has.
    async fn fetch_archived(&self, archive: &Archive, segments: &[Segment]) -> anyhow::Result<usize> {
        let kilobytes = |count: usize| count as u64 * (self.summary.wal_segment_size.bytes() >> 10);
        let (mut meter, mut count) = (self.progress.reader("fetching the repository's WAL of"), 0);
        let mut fetches =
            stream::iter(segments).map(|&it| self.fetch(archive, it)).buffered(2 * self.workers);
        while fetches.try_next().await? == Some(true) {
            count += 1;
            meter.show(kilobytes(count), kilobytes(segments.len()), Instant::now());
        }
        Ok(count)
    }

    /// Says whether the archive has the whole segment.
    async fn fetch(&self, archive: &Archive, segment: Segment) -> anyhow::Result<bool> {
        let path = self.partial.archived_wal().join(segment.to_string());
        if path.try_exists()? {
            return Ok(true);
        } else if !archive.has_wal(WalFile::Segment(segment)).await? {
            return Ok(false);
        }
        let (partial, size) = (path.with_extension("partial"), self.summary.wal_segment_size);
        let store = async {
            // The caller's thread holds the lock.
            let file = archive.save_wal(segment, size, partial.clone(), Arc::new(())).await?;
            spawn_blocking(move || file.sync_data().and_then(|()| fs::rename(partial, path))).await??;
            anyhow::Ok(true)
        };
        store.await.with_context(|| format!("cannot fetch WAL segment {segment}"))
    }
}

fn check(wal: &Path, from: Lsn, present: &Summary) -> anyhow::Result<()> {
    let geometry = Geometry::new(present.wal_page_bytes, present.wal_segment_size.bytes())?;
    let mut reader = WalReader::along(wal, geometry, present.history.clone());
    let end = reader.end_after(from)?.unwrap_or(from);
    ensure!(end >= present.lsn, "the archived WAL cannot be read past {end}");
    match reader.rare_record {
        // Its directory may not exist here.
        Some(RareRecord::CreatesTablespace) => bail!("a tablespace was created since the newest backup"),
        // Replay stops at a limit that is above the standby's own, even if it was lowered again.
        Some(RareRecord::ChangesLimits) => {
            bail!("a setting such as max_connections has changed since the newest backup")
        }
        None => Ok(()),
    }
}
