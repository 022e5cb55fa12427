//! Streams objects to a blocking reader. A task fetches a little ahead, and resumes after an outage.

use std::{
    fs::File,
    io::{self, BufRead, Read, Seek, SeekFrom},
    mem,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload};
use tokio::{
    sync::mpsc::{Receiver, Sender, channel},
    task::AbortHandle,
};

use crate::{
    Error, Keys, Result, Size,
    error::blocking,
    names::piece,
    store::{Outage, Retries, Store},
};

const CHUNK_BYTES: u64 = 256 << 10;
const CHUNKS_AHEAD: usize = 16;

/// Read it on a blocking thread while the runtime runs, and to its end: the checksum comes last.
pub struct Download {
    reader: Reader,
    object: String,
    progress: DownloadProgress,
}

/// Only the first read may block, so it is the one that looks at the header.
enum Reader {
    Unread { chunks: Chunks, keys: Keys, is_compressed: bool },
    Open(Box<dyn Read + Send>),
}

/// How far a download has been read, in stored bytes.
#[derive(Clone, Debug)]
pub struct DownloadProgress {
    done: Arc<AtomicU64>,
    total: u64,
    failure: Arc<OnceLock<Error>>,
    outage: Outage,
    task: AbortHandle,
}

impl DownloadProgress {
    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Why it waits for the repository, if it does.
    pub fn outage(&self) -> Option<Error> {
        self.outage.cause()
    }

    /// Makes the reader fail, also one that waits for the repository.
    pub fn cancel(&self) {
        self.failure.get_or_init(|| Error::interrupted("the download was cancelled"));
        self.task.abort();
    }

    /// Why a read failed, for when another reader has wrapped the error.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }
}

impl Download {
    /// Decrypted, and not decompressed.
    pub(crate) async fn raw(store: &Store, object: &str) -> Result<Self> {
        Ok(Self::new(store, object.to_owned(), Chunks::of_one(store, object).await?, false))
    }

    /// One compressed object, with one request.
    pub(crate) async fn object(store: &Store, object: &str) -> Result<Self> {
        Ok(Self::new(store, object.to_owned(), Chunks::of_one(store, object).await?, true))
    }

    pub(crate) async fn compressed(store: &Store, object: &str, size: Size) -> Result<Self> {
        let chunks = Chunks::fetch(store, pieces(store, object, size).await?, None);
        Ok(Self::new(store, display_name(object, size), chunks, true))
    }

    fn new(store: &Store, object: String, chunks: Chunks, is_compressed: bool) -> Self {
        let (progress, keys) = (chunks.progress.clone(), store.keys().clone());
        Self { reader: Reader::Unread { chunks, keys, is_compressed }, object, progress }
    }

    pub fn progress(&self) -> DownloadProgress {
        self.progress.clone()
    }

    fn read_content(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut reader = match mem::replace(&mut self.reader, Reader::Open(Box::new(io::empty()))) {
            Reader::Open(reader) => reader,
            Reader::Unread { chunks, keys, is_compressed } => match keys.decrypt(&self.object, chunks)? {
                plain if is_compressed => Box::new(zstd::Decoder::with_buffer(plain)?),
                plain => plain as Box<dyn Read + Send>,
            },
        };
        let read = reader.read(buffer);
        self.reader = Reader::Open(reader);
        read
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(failure) = self.progress.failure() {
            return Err(io::Error::other(failure));
        }
        if buffer.is_empty() {
            return Ok(0);
        }
        self.read_content(buffer).map_err(|error| {
            io::Error::other(
                self.progress.failure.get_or_init(|| Error::of_read(&self.object, &error)).clone(),
            )
        })
    }
}

/// The objects of an upload and their sizes, if they add up to what was stored.
pub(crate) async fn pieces(store: &Store, object: &str, size: Size) -> Result<Vec<(String, u64)>> {
    let mut pieces = Vec::new();
    for index in 0..size.pieces.max(1) {
        let piece = piece(object, index);
        let bytes = store.size(&piece).await?;
        pieces.push((piece, bytes));
    }
    let found: u64 = pieces.iter().map(|(_, bytes)| bytes).sum();
    if found != size.stored_bytes {
        let cause = format!("it has {found} bytes, and {} were stored", size.stored_bytes);
        return Err(Error::damaged(&display_name(object, size), cause));
    }
    Ok(pieces)
}

fn display_name(object: &str, size: Size) -> String {
    if size.pieces > 1 { format!("{object}*") } else { object.to_owned() }
}

struct Chunks {
    fetched: Receiver<Result<Bytes>>,
    current: Bytes,
    progress: DownloadProgress,
}

impl Chunks {
    async fn of_one(store: &Store, object: &str) -> Result<Self> {
        let found = store.begin_read(object).await?;
        Ok(Self::fetch(store, vec![(object.to_owned(), found.meta.size)], Some(found)))
    }

    /// `begun` is the answer for the first piece, if that has been asked for.
    fn fetch(store: &Store, pieces: Vec<(String, u64)>, mut begun: Option<GetResult>) -> Self {
        let total = pieces.iter().map(|(_, bytes)| bytes).sum();
        let (chunks, fetched) = channel(CHUNKS_AHEAD);
        let (store, outage) = (store.clone(), store.outage.clone());
        let task = tokio::spawn(async move {
            for (object, size) in pieces {
                let mut fetch = Fetch { store: &store, chunks: &chunks, object, size, at: 0, tag: None };
                if let Err(error) = fetch.run(begun.take()).await {
                    let _reader_is_gone = chunks.send(Err(error)).await;
                    return;
                }
            }
        });
        let task = task.abort_handle();
        let progress =
            DownloadProgress { done: Arc::default(), total, failure: Arc::default(), outage, task };
        Self { fetched, current: Bytes::new(), progress }
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        self.progress.task.abort();
    }
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        // Only the count ends the stream, so a task that died cannot pass for the end.
        while self.current.is_empty() && self.progress.done() < self.progress.total {
            let next = self
                .fetched
                .blocking_recv()
                .unwrap_or_else(|| Err(Error::interrupted("the download stopped")));
            self.current = next.map_err(io::Error::other)?;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, bytes: usize) {
        self.current.advance(bytes);
        self.progress.done.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

struct Fetch<'a> {
    store: &'a Store,
    chunks: &'a Sender<Result<Bytes>>,
    object: String,
    size: u64,
    at: u64,
    tag: Option<String>,
}

impl Fetch<'_> {
    async fn run(&mut self, mut begun: Option<GetResult>) -> Result<()> {
        let mut retries = Retries::new(&self.store.outage);
        while self.at < self.size {
            match self.rest(begun.take(), &mut retries).await {
                Ok(()) if self.at == self.size => {}
                Ok(()) => {
                    return Err(Error::damaged(&self.object, format!("it ends after {} bytes", self.at)));
                }
                Err(error) => retries.failed(error).await?,
            }
        }
        Ok(())
    }

    async fn rest(&mut self, begun: Option<GetResult>, retries: &mut Retries<'_>) -> Result<()> {
        let range = (self.at > 0).then_some(GetRange::Offset(self.at));
        let found = match begun {
            Some(found) => found,
            None => self.store.get(&self.object, GetOptions { range, ..GetOptions::default() }).await?,
        };
        if found.meta.size != self.size || (self.at > 0 && found.meta.e_tag != self.tag) {
            return Err(Error::interrupted(format!("{} changed while it was read", self.object)));
        }
        self.tag = found.meta.e_tag;
        match found.payload {
            GetResultPayload::Stream(mut stream) => {
                while let Some(chunk) = self.store.more(&self.object, stream.try_next()).await? {
                    retries.succeeded();
                    self.pass(chunk).await?;
                }
            }
            // The client's own stream of a file changes threads for every 8 KiB.
            GetResultPayload::File(file, _) => {
                retries.succeeded();
                let file = Arc::new(file);
                while self.at < self.size {
                    let (file, at) = (file.clone(), self.at);
                    match blocking(move || read_at(&file, at)).await? {
                        Ok(chunk) if chunk.is_empty() => break,
                        Ok(chunk) => self.pass(chunk).await?,
                        Err(error) => return Err(self.store.explain_io(&error)),
                    }
                }
            }
        }
        Ok(())
    }

    async fn pass(&mut self, chunk: Bytes) -> Result<()> {
        self.at += chunk.len() as u64;
        self.chunks.send(Ok(chunk)).await.map_err(|_| Error::interrupted("the reader is gone"))
    }
}

fn read_at(mut file: &File, at: u64) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
    file.seek(SeekFrom::Start(at))?;
    file.take(CHUNK_BYTES).read_to_end(&mut chunk)?;
    Ok(chunk.into())
}
