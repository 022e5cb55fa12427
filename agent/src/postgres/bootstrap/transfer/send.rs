//! The source's side of a transfer. It blocks on the disk, and holds one chunk and one frame in memory.

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, ensure};
use pgkeel_protocol::SystemId;
use pgkeel_repository::{
    SegmentSize,
    pack::{
        BLOCK_BYTES, BadPages, BlockHash, BlockReader, CONTROL_FILE, Entry, LABEL_FILE, TABLESPACE_MAP,
        block_hash, walk,
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};

use super::{
    Request, SourceError, Summary, Task,
    frames::{self, Frame, Input, Output, out_of_turn},
    send_wal::{PRESENT_LSN, WalSender},
};
use crate::{
    files::if_present,
    postgres::{
        backup_session::BackupSession,
        layout::{ORIGIN, history::WalDir, tablespaces},
        session::{Endpoint, Session, explain},
    },
};

pub const CHUNK_BYTES: usize = 16 * BLOCK_BYTES;
/// Between two signs of life, and two looks for finished WAL.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Source {
    pub data: PathBuf,
    pub endpoint: Endpoint,
}

impl Source {
    /// Answers one request.
    pub async fn serve<S: AsyncRead + AsyncWrite>(&self, stream: S) -> anyhow::Result<()> {
        let (mut input, mut output) = frames::split(stream);
        output.send_now(Frame::Alive).await?;
        let request = input.json().await?;
        let Err(error) = self.answer(request, &mut input, &mut output).await else {
            return output.send_now(Frame::End).await;
        };
        let cause = error.downcast().unwrap_or_else(|error| SourceError::Other(format!("{error:#}")));
        tracing::warn!(%cause, "a clone of this instance has ended early");
        output.send_now(Frame::Failed(&serde_json::to_vec(&cause)?)).await?;
        // Closing a connection with unread bytes would discard what is still to be sent.
        while input.next().await.is_ok() {}
        Ok(())
    }

    async fn answer<S: AsyncRead + AsyncWrite>(
        &self,
        request: Request,
        input: &mut Input<S>,
        output: &mut Output<S>,
    ) -> anyhow::Result<()> {
        let session = self.endpoint.open().await.map_err(explain)?;
        let is_standby = session.any("select where pg_is_in_recovery()").await?;
        ensure!(!(request.needs_primary && is_standby), "the source is no longer the primary");
        match request.task {
            Task::Summary => {
                let summary = self.summary(&session, output).await?;
                output.json(&summary).await
            }
            Task::Copy => {
                let wal = WalSender::hold(session, &self.data, request.slot_of).await?;
                self.copy(wal, Held::new(input), output).await
            }
            Task::Wal(from) => {
                let mut wal = WalSender::hold(session.clone(), &self.data, request.slot_of).await?;
                wal.begin_at(from);
                wal.finish(session.value("select pg_switch_wal()").await?, output).await
            }
        }
    }

    async fn summary(
        &self,
        session: &Session,
        output: &mut Output<impl AsyncWrite>,
    ) -> anyhow::Result<Summary> {
        let (mut bytes, mut ticks) = (0, Ticks::new());
        for entry in walk(&self.data)? {
            if let Entry::File { size, .. } = entry? {
                bytes += size;
            }
            ticks.tick(output).await?;
        }
        let ask = format!(
            "select system_identifier, {PRESENT_LSN}, bytes_per_wal_segment, wal_block_size \
             from pg_control_system(), pg_control_init()"
        );
        let (row, history) = (session.row(&ask).await?, WalDir::of(&self.data).newest()?);
        let origin = if_present(fs::read_to_string(self.data.join(ORIGIN)))?.map(|it| it.trim().to_owned());
        let read = || {
            Some(Summary {
                // PostgreSQL shows the identifier as a signed number.
                system: SystemId(row.get::<i64>(0)?.cast_unsigned()),
                lsn: row.get(1)?,
                wal_segment_size: SegmentSize::new(row.get(2)?)?,
                wal_page_bytes: row.get(3)?,
                origin,
                bytes,
                history,
            })
        };
        read().context("PostgreSQL does not tell which database it holds")
    }

    async fn copy<S: AsyncRead + AsyncWrite>(
        &self,
        mut wal: WalSender<'_>,
        mut held: Held<'_, S>,
        output: &mut Output<S>,
    ) -> anyhow::Result<()> {
        let backup = waiting_for(BackupSession::start(&self.endpoint, "pgkeel clone"), output).await?;
        wal.begin_at(backup.start_lsn);
        let (mut chunk, mut ticks, mut wal_sent) = (vec![0; CHUNK_BYTES], Ticks::new(), Instant::now());
        for entry in walk(&self.data)? {
            match entry? {
                Entry::Directory(path) => {
                    held.go_to(Some(&HeldEntry { path: path.clone(), is_file: false }), output).await?;
                    output.send(Frame::Directory(&path)).await?;
                }
                Entry::File { path, .. } => {
                    let Some(file) = BlockReader::open(&self.data, &path, backup.checksums)? else {
                        continue;
                    };
                    held.go_to(Some(&HeldEntry { path: path.clone(), is_file: true }), output).await?;
                    output.send(Frame::File(&path)).await?;
                    let mut bad = BadPages::default();
                    for offset in (0..file.size()).step_by(CHUNK_BYTES) {
                        let chunk = &mut chunk[..(file.size() - offset).min(CHUNK_BYTES as u64) as usize];
                        file.read(offset, chunk, &mut bad)?;
                        ensure!(bad.is_empty(), SourceError::Damaged(bad.to_string()));
                        send_differences(chunk, &mut held, output).await?;
                        ticks.tick(output).await?;
                    }
                    output.send(Frame::Close).await?;
                }
            }
            ticks.tick(output).await?;
            if wal_sent.elapsed() >= INTERVAL {
                wal.send_finished(output).await?;
                wal_sent = Instant::now();
            }
        }
        held.go_to(None, output).await?;
        if let Some(map) = tablespaces::map(&self.data)? {
            output.file(TABLESPACE_MAP.as_ref(), &map).await?;
        }
        let end = waiting_for(backup.stop(&self.data), output).await?;
        wal.finish(end.span.end_lsn, output).await?;
        output.file(LABEL_FILE.as_ref(), end.label.as_bytes()).await?;
        output.file(CONTROL_FILE.as_ref(), &end.control).await
    }
}

async fn send_differences<S: AsyncRead + AsyncWrite>(
    chunk: &[u8],
    held: &mut Held<'_, S>,
    output: &mut Output<S>,
) -> anyhow::Result<()> {
    let mut is_same = Vec::new();
    for block in chunk.chunks(BLOCK_BYTES) {
        is_same.push(held.next_hash().await?.is_some_and(|hash| hash == block_hash(block)));
    }
    let mut rest = chunk;
    for run in is_same.chunk_by(PartialEq::eq) {
        let bytes;
        (bytes, rest) = rest.split_at(rest.len().min(run.len() * BLOCK_BYTES));
        output.send(if run[0] { Frame::Keep(bytes.len() as u32) } else { Frame::Write(bytes) }).await?;
    }
    Ok(())
}

/// A checkpoint may take longer than the receiver would wait in silence.
async fn waiting_for<T>(
    work: impl Future<Output = anyhow::Result<T>>,
    output: &mut Output<impl AsyncWrite>,
) -> anyhow::Result<T> {
    let mut work = pin!(work);
    loop {
        match timeout(INTERVAL, &mut work).await {
            Ok(done) => return done,
            Err(_) => output.send_now(Frame::Alive).await?,
        }
    }
}

/// Keeps the receiver waiting while there is little to send.
struct Ticks(Instant);

impl Ticks {
    fn new() -> Self {
        Self(Instant::now())
    }

    async fn tick(&mut self, output: &mut Output<impl AsyncWrite>) -> anyhow::Result<()> {
        if self.0.elapsed() >= INTERVAL {
            output.send_now(Frame::Alive).await?;
            self.0 = Instant::now();
        }
        Ok(())
    }
}

#[derive(PartialEq)]
pub(super) struct HeldEntry {
    path: PathBuf,
    is_file: bool,
}

/// Follows the receiver's list of what it has.
pub(super) struct Held<'a, S> {
    input: &'a mut Input<S>,
    /// Of the file that the source is at.
    hashes: VecDeque<BlockHash>,
    /// What follows that file's hashes, once it has been read. `Some(None)` is the end of the list.
    ahead: Option<Option<HeldEntry>>,
    ticks: Ticks,
}

impl<'a, S: AsyncRead + AsyncWrite> Held<'a, S> {
    pub fn new(input: &'a mut Input<S>) -> Self {
        Self { input, hashes: VecDeque::new(), ahead: None, ticks: Ticks::new() }
    }

    /// Has the receiver remove what it has before `wanted`, or else all the rest.
    pub async fn go_to(&mut self, wanted: Option<&HeldEntry>, output: &mut Output<S>) -> anyhow::Result<()> {
        let is_due = |held: &HeldEntry| wanted.is_none_or(|wanted| held.path <= wanted.path);
        loop {
            // The receiver may take hours to list a table that was dropped.
            while self.next_hash().await?.is_some() {
                self.ticks.tick(output).await?;
            }
            match self.ahead.take_if(|ahead| ahead.as_ref().is_some_and(is_due)).flatten() {
                Some(held) if Some(&held) != wanted => output.send(Frame::Remove(&held.path)).await?,
                _ => return Ok(()),
            }
        }
    }

    async fn next_hash(&mut self) -> anyhow::Result<Option<BlockHash>> {
        while self.hashes.is_empty() && self.ahead.is_none() {
            let entry = |path: &Path, is_file| Some(Some(HeldEntry { path: path.to_owned(), is_file }));
            match self.input.next().await? {
                Frame::Hashes(hashes) => self.hashes.extend(hashes),
                Frame::File(path) => self.ahead = entry(path, true),
                Frame::Directory(path) => self.ahead = entry(path, false),
                Frame::End => self.ahead = Some(None),
                _ => return Err(out_of_turn()),
            }
        }
        Ok(self.hashes.pop_front())
    }
}
