//! Watches a binary's output on its way to the repository.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, ReadBuf},
    sync::oneshot,
};

/// The output ends only once the binary is known to have succeeded, so that half of it is never stored as all.
pub struct CountingReader<R> {
    output: R,
    success: Option<oneshot::Receiver<()>>,
    pub count: Arc<AtomicU64>,
}

impl<R> CountingReader<R> {
    pub fn new(output: R, success: oneshot::Receiver<()>) -> Self {
        Self { output, success: Some(success), count: Arc::default() }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for CountingReader<R> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (reader, before) = (self.get_mut(), buffer.filled().len());
        ready!(Pin::new(&mut reader.output).poll_read(context, buffer))?;
        let read = &buffer.filled()[before..];
        if let Some(success) = reader.success.as_mut().filter(|_| read.is_empty() && buffer.remaining() > 0) {
            ready!(Pin::new(success).poll(context))
                .map_err(|_| io::Error::other("the program has failed"))?;
            reader.success = None;
        }
        reader.count.fetch_add(read.len() as u64, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[test]
    fn the_output_ends_only_once_the_program_has_succeeded() {
        let output: Vec<u8> = (0..30_000).map(|at| (at % 251) as u8).collect();
        let (succeed, success) = oneshot::channel();
        let (mut reader, mut passed) = (CountingReader::new(&output[..], success), Vec::new());
        assert!(reader.read_to_end(&mut passed).now_or_never().is_none());
        succeed.send(()).unwrap();
        reader.read_to_end(&mut passed).now_or_never().unwrap().unwrap();
        assert_eq!(passed, output);
        assert_eq!(reader.count.load(Ordering::Relaxed), output.len() as u64);
    }

    #[test]
    fn the_output_of_a_program_that_failed_is_an_error() {
        let mut reader = CountingReader::new(&b"half"[..], oneshot::channel().1);
        assert!(reader.read_to_end(&mut Vec::new()).now_or_never().unwrap().is_err());
    }
}
