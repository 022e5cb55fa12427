//! Sends a transfer's WAL. A slot keeps each segment on the source until it is sent.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use pgkeel_protocol::{Lsn, Ordinal, Timeline};
use pgkeel_repository::{
    Segment, SegmentSize, WalFile,
    pack::{BadPages, BlockReader},
    segments_between,
};
use tokio::io::AsyncWrite;

use super::{
    SourceError, WAL_DIR,
    frames::{Frame, Output},
    send::CHUNK_BYTES,
};
use crate::{
    files::if_present,
    instance::slot_name,
    postgres::{
        layout::history::WalDir,
        session::{Session, literal},
    },
};

/// Up to here, the files in `pg_wal` do not change.
pub const PRESENT_LSN: &str =
    "case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end";

pub struct WalSender<'a> {
    session: Session,
    data: &'a Path,
    size: SegmentSize,
    slot: String,
    /// The start of the first segment that is not sent.
    next: Lsn,
}

impl<'a> WalSender<'a> {
    /// From here on the source keeps its WAL, back to the last checkpoint at least.
    pub async fn hold(session: Session, data: &'a Path, slot_of: Option<Ordinal>) -> anyhow::Result<Self> {
        let size = session.value("select bytes_per_wal_segment from pg_control_init()").await?;
        let size = SegmentSize::new(size).context("impossible WAL sizes")?;
        let temporary = "select slot_name \
            from pg_create_physical_replication_slot('pgkeel_clone_' || pg_backend_pid(), true, true)";
        let slot = match slot_of {
            Some(ordinal) => slot_name(ordinal),
            None => session.value(temporary).await?,
        };
        Ok(Self { session, data, size, slot, next: Lsn::default() })
    }

    pub fn begin_at(&mut self, lsn: Lsn) {
        self.next = self.segment_start(lsn);
    }

    fn segment_start(&self, lsn: Lsn) -> Lsn {
        Lsn(lsn.0 - lsn.0 % self.size.bytes())
    }

    pub async fn send_finished(&mut self, output: &mut Output<impl AsyncWrite>) -> anyhow::Result<()> {
        let present = self.session.value(&format!("select {PRESENT_LSN}")).await?;
        self.send_up_to(self.segment_start(present), output).await
    }

    /// Also sends the history files. Recovery looks for the newest timeline by counting up, so it needs them all.
    pub async fn finish(mut self, end: Lsn, output: &mut Output<impl AsyncWrite>) -> anyhow::Result<()> {
        self.send_up_to(end, output).await?;
        for timeline in (2..=WalDir::of(self.data).newest()?.current.0).map(Timeline) {
            let path = Path::new(WAL_DIR).join(WalFile::History(timeline).to_string());
            if let Some(content) = if_present(fs::read(self.data.join(&path)))? {
                output.file(&path, &content).await?;
            }
        }
        Ok(())
    }

    async fn send_up_to(&mut self, end: Lsn, output: &mut Output<impl AsyncWrite>) -> anyhow::Result<()> {
        for segment in segments_between(&WalDir::of(self.data).newest()?, self.next, end, self.size) {
            self.send(segment, output).await?;
            self.next = segment.end(self.size);
            // The last segment stays, since the standby may have to stream its rest.
            let (slot, start) = (literal(&self.slot), segment.start(self.size));
            let advance = format!(
                "select pg_replication_slot_advance(slot_name, '{start}') from pg_replication_slots \
                 where slot_name = {slot} and restart_lsn < '{start}' and wal_status <> 'lost' \
                 and coalesce(active_pid = pg_backend_pid(), true)"
            );
            self.session.run(&advance).await?;
        }
        Ok(())
    }

    async fn send(&self, segment: Segment, output: &mut Output<impl AsyncWrite>) -> anyhow::Result<()> {
        let (path, gone) =
            (Path::new(WAL_DIR).join(segment.to_string()), SourceError::WalGone(segment.to_string()));
        let file = BlockReader::open(self.data, &path, None)?.ok_or_else(|| gone.clone())?;
        let mut chunk = vec![0; CHUNK_BYTES];
        output.send(Frame::File(&path)).await?;
        for offset in (0..self.size.bytes()).step_by(CHUNK_BYTES) {
            file.read(offset, &mut chunk, &mut BadPages::default())?;
            output.send(Frame::Write(&chunk)).await?;
        }
        // PostgreSQL renames an old segment, and then writes over it.
        ensure!(self.data.join(&path).try_exists()?, gone);
        output.send(Frame::Close).await
    }
}
