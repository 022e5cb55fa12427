//! What the two sides of a transfer say. A frame is a byte for its kind, four for its length, and its content.

use std::{
    ffi::OsStr,
    io::ErrorKind,
    os::unix::ffi::OsStrExt,
    path::{Component, Path},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use pgkeel_repository::pack::BlockHash;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf},
    time::timeout,
};

use super::{STALL_TIMEOUT, SourceError};

const MOST_BYTES: u32 = 1 << 20;

/// Paths are below PGDATA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// The source begins with this, and repeats it while it waits.
    Alive,
    Json(&'a [u8]),
    Directory(&'a Path),
    /// From the receiver, `Hashes` follow. From the source, `Write` and `Keep` follow, and then `Close`.
    File(&'a Path),
    /// Of the file's next blocks.
    Hashes(&'a [BlockHash]),
    /// The file's next bytes.
    Write(&'a [u8]),
    /// So many of the file's next bytes are right already.
    Keep(u32),
    /// The file ends here.
    Close,
    Remove(&'a Path),
    /// A [`SourceError`] as JSON.
    Failed(&'a [u8]),
    End,
}

impl<'a> Frame<'a> {
    fn parse(kind: u8, content: &'a [u8]) -> anyhow::Result<Self> {
        let path = || {
            let path = Path::new(OsStr::from_bytes(content));
            let is_within = path.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_within && !content.is_empty(), "the peer names {path:?}, which is not within PGDATA");
            Ok(path)
        };
        Ok(match (kind, content) {
            (b'a', []) => Self::Alive,
            (b'j', _) => Self::Json(content),
            (b'd', _) => Self::Directory(path()?),
            (b'f', _) => Self::File(path()?),
            (b'h', _) if content.len().is_multiple_of(size_of::<BlockHash>()) => {
                Self::Hashes(content.as_chunks().0)
            }
            (b'w', _) => Self::Write(content),
            (b'k', &[a, b, c, d]) => Self::Keep(u32::from_be_bytes([a, b, c, d])),
            (b'c', []) => Self::Close,
            (b'r', _) => Self::Remove(path()?),
            (b'x', _) => Self::Failed(content),
            (b'e', []) => Self::End,
            _ => bail!("the peer sent a frame of kind {kind} with {} bytes, which is unknown", content.len()),
        })
    }
}

pub fn split<S: AsyncRead + AsyncWrite>(stream: S) -> (Input<S>, Output<S>) {
    let (input, output) = tokio::io::split(stream);
    (
        Input { stream: BufReader::new(input), content: Vec::new() },
        Output { stream: BufWriter::new(output), timeout: STALL_TIMEOUT },
    )
}

pub struct Input<S> {
    stream: BufReader<ReadHalf<S>>,
    content: Vec<u8>,
}

impl<S: AsyncRead> Input<S> {
    /// A `Failed` becomes the error.
    pub async fn next(&mut self) -> anyhow::Result<Frame<'_>> {
        let (stream, mut header) = (&mut self.stream, [0; 5]);
        unless_stalled(STALL_TIMEOUT, stream.read_exact(&mut header)).await?;
        let [kind, length @ ..] = header;
        let length = u32::from_be_bytes(length);
        ensure!(length <= MOST_BYTES, "the peer sent a frame of {length} bytes");
        self.content.resize(self.content.len().max(length as usize), 0);
        let content = &mut self.content[..length as usize];
        unless_stalled(STALL_TIMEOUT, stream.read_exact(content)).await?;
        match Frame::parse(kind, content)? {
            Frame::Failed(json) => Err(serde_json::from_slice::<SourceError>(json)?.into()),
            frame => Ok(frame),
        }
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        loop {
            match self.next().await? {
                Frame::Alive => {}
                Frame::Json(json) => return Ok(serde_json::from_slice(json)?),
                _ => return Err(out_of_turn()),
            }
        }
    }
}

pub struct Output<S> {
    stream: BufWriter<WriteHalf<S>>,
    timeout: Duration,
}

impl<S: AsyncWrite> Output<S> {
    /// For frames that the peer may leave unread. The [`Input`] then tells whether it has stalled.
    pub fn without_timeout(self) -> Self {
        Self { timeout: Duration::MAX, ..self }
    }

    pub async fn send(&mut self, frame: Frame<'_>) -> anyhow::Result<()> {
        let (kind, content): (u8, &[u8]) = match frame {
            Frame::Alive => (b'a', &[]),
            Frame::Json(json) => (b'j', json),
            Frame::Directory(path) => (b'd', path.as_os_str().as_bytes()),
            Frame::File(path) => (b'f', path.as_os_str().as_bytes()),
            Frame::Hashes(hashes) => (b'h', hashes.as_flattened()),
            Frame::Write(bytes) => (b'w', bytes),
            Frame::Keep(bytes) => (b'k', &bytes.to_be_bytes()),
            Frame::Close => (b'c', &[]),
            Frame::Remove(path) => (b'r', path.as_os_str().as_bytes()),
            Frame::Failed(json) => (b'x', json),
            Frame::End => (b'e', &[]),
        };
        let [a, b, c, d] = u32::try_from(content.len())?.to_be_bytes();
        unless_stalled(self.timeout, async {
            self.stream.write_all(&[kind, a, b, c, d]).await?;
            self.stream.write_all(content).await
        })
        .await
    }

    /// With all that is buffered.
    pub async fn send_now(&mut self, frame: Frame<'_>) -> anyhow::Result<()> {
        self.send(frame).await?;
        unless_stalled(self.timeout, self.stream.flush()).await
    }

    pub async fn json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.send_now(Frame::Json(&serde_json::to_vec(value)?)).await
    }

    /// A small file.
    pub async fn file(&mut self, path: &Path, content: &[u8]) -> anyhow::Result<()> {
        self.send(Frame::File(path)).await?;
        for chunk in content.chunks(MOST_BYTES as usize) {
            self.send(Frame::Write(chunk)).await?;
        }
        self.send(Frame::Close).await
    }
}

pub fn out_of_turn() -> anyhow::Error {
    anyhow!("the peer sent a frame out of turn")
}

async fn unless_stalled<T>(
    limit: Duration,
    work: impl Future<Output = std::io::Result<T>>,
) -> anyhow::Result<T> {
    match timeout(limit, work).await {
        Ok(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => bail!("the peer has hung up"),
        Ok(done) => done.context("the connection has failed"),
        Err(_) => bail!("the connection has stalled for {} s", limit.as_secs()),
    }
}
