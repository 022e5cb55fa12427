//! Takes a stream from a worker's thread to the repository. A short one is one request, and a long one goes in parts.

use std::{
    io::{self, ErrorKind, Write},
    sync::Arc,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, executor::block_on, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};

use crate::{
    Result,
    mapped::MappedBuffer,
    store::{Multipart, Store},
};

/// Some servers want equal parts, and none takes less than 5 MiB.
pub const PART_BYTES: usize = 6 << 20;
/// One is filled while two are sent.
const PARTS_PER_WORKER: usize = 3;

/// Bounds the memory of all workers' parts.
#[derive(Clone)]
pub struct PartBudget {
    permits: Arc<Semaphore>,
    /// Buffers whose parts have been sent.
    free: Arc<Mutex<Vec<MappedBuffer>>>,
}

impl PartBudget {
    pub fn new(workers: usize) -> Self {
        Self { permits: Arc::new(Semaphore::new(workers * PARTS_PER_WORKER)), free: Arc::default() }
    }

    pub fn channel(&self) -> (PartWriter, UnboundedReceiver<Part>) {
        let (parts, to_send) = unbounded_channel();
        (PartWriter { budget: self.clone(), parts, open: None }, to_send)
    }

    /// Blocks.
    fn take(&self) -> io::Result<Part> {
        let permit = block_on(self.permits.clone().acquire_owned()).map_err(io::Error::other)?;
        let memory = self.free.lock().pop().map_or_else(|| MappedBuffer::with_capacity(PART_BYTES), Ok)?;
        let bytes = Buffer { memory: Some(memory), free: self.free.clone() };
        Ok(Part { bytes, is_last: false, permit })
    }
}

pub struct Part {
    bytes: Buffer,
    is_last: bool,
    permit: OwnedSemaphorePermit,
}

/// It goes back to the budget when the client lets go of it.
struct Buffer {
    /// Absent once it is dropped.
    memory: Option<MappedBuffer>,
    free: Arc<Mutex<Vec<MappedBuffer>>>,
}

impl Buffer {
    fn room(&self) -> usize {
        PART_BYTES - self.as_ref().len()
    }

    /// Returns how many it had room for.
    fn add(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fitting = &bytes[..bytes.len().min(self.room())];
        self.memory.as_mut().map_or(Ok(0), |memory| memory.write(fitting))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], AsRef::as_ref)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(mut memory) = self.memory.take() {
            memory.clear();
            self.free.lock().push(memory);
        }
    }
}

/// It blocks. Nothing is stored unless it is finished.
pub struct PartWriter {
    budget: PartBudget,
    parts: UnboundedSender<Part>,
    open: Option<Part>,
}

impl PartWriter {
    pub fn finish(mut self) -> io::Result<()> {
        self.pass_on(true)
    }

    fn pass_on(&mut self, is_last: bool) -> io::Result<()> {
        let Some(part) = self.open.take() else { return Ok(()) };
        self.parts.send(Part { is_last, ..part }).map_err(|_| ErrorKind::BrokenPipe.into())
    }
}

impl Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.open.as_ref().is_some_and(|part| part.bytes.room() == 0) && !bytes.is_empty() {
            self.pass_on(false)?;
        }
        match &mut self.open {
            Some(part) => part.bytes.add(bytes),
            none => none.insert(self.budget.take()?).bytes.add(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Stores up to `most_parts` as one object, and returns its size. `None` if there are no more, or if the writer has
/// given up, which then has the error.
pub async fn send(
    store: &Store,
    object: &str,
    parts: &mut UnboundedReceiver<Part>,
    most_parts: usize,
) -> Result<Option<u64>> {
    let Some(first) = parts.recv().await else { return Ok(None) };
    if first.is_last {
        let bytes = first.bytes.as_ref().len() as u64;
        return store.replace(object, Bytes::from_owner(first.bytes)).await.map(|()| Some(bytes));
    }
    let mut upload = Multipart::begin(store, object).await?;
    let mut put =
        |Part { bytes, permit, .. }| upload.put(Bytes::from_owner(bytes)).inspect(move |_| drop(permit));
    let (mut in_flight, mut sent, mut room) =
        (FuturesUnordered::from_iter([put(first)]), Vec::new(), most_parts - 1);
    while room > 0 || !in_flight.is_empty() {
        tokio::select! {
            part = parts.recv(), if room > 0 => {
                let Some(part) = part else { return Ok(None) };
                room = if part.is_last { 0 } else { room - 1 };
                in_flight.push(put(part));
            }
            Some(part) = in_flight.next() => sent.push(part?),
        }
    }
    upload.complete(sent).await.map(Some)
}
