//! Takes a stream from a worker's thread to the repository. A short one is one request, and a long one goes in parts.

use std::{
    io::{self, ErrorKind, Write},
    sync::Arc,
};

use futures::{FutureExt, StreamExt, executor::block_on, stream::FuturesUnordered};
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};

use crate::{
    Result,
    store::{Multipart, Store},
};

/// Some servers want equal parts, and none takes less than 5 MiB.
pub const PART_BYTES: usize = 6 << 20;
/// One is filled while two are sent.
const PARTS_PER_WORKER: usize = 3;

/// Bounds the memory of all workers' parts.
#[derive(Clone)]
pub struct PartBudget(Arc<Semaphore>);

impl PartBudget {
    pub fn new(workers: usize) -> Self {
        Self(Arc::new(Semaphore::new(workers * PARTS_PER_WORKER)))
    }

    pub fn channel(&self) -> (PartWriter, UnboundedReceiver<Part>) {
        let (parts, to_send) = unbounded_channel();
        (PartWriter { budget: self.clone(), parts, open: None }, to_send)
    }
}

pub struct Part {
    bytes: Vec<u8>,
    is_last: bool,
    permit: OwnedSemaphorePermit,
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
        if self.open.as_ref().is_some_and(|part| part.bytes.len() == PART_BYTES) && !bytes.is_empty() {
            self.pass_on(false)?;
        }
        let part = match &mut self.open {
            Some(part) => part,
            none => {
                let permit = block_on(self.budget.0.clone().acquire_owned()).map_err(io::Error::other)?;
                none.insert(Part { bytes: Vec::with_capacity(PART_BYTES), is_last: false, permit })
            }
        };
        let taken = bytes.len().min(PART_BYTES - part.bytes.len());
        part.bytes.extend_from_slice(&bytes[..taken]);
        Ok(taken)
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
        let bytes = first.bytes.len() as u64;
        return store.replace(object, first.bytes.into()).await.map(|()| Some(bytes));
    }
    let mut upload = Multipart::begin(store, object).await?;
    let mut put = |Part { bytes, permit, .. }| upload.put(bytes.into()).inspect(move |_| drop(permit));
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
