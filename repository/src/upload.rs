//! Compresses and encrypts a stream into the repository. The stages overlap, in about 40 MiB.

use std::{
    io::{self, Read, Write},
    mem,
};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc::{Receiver, Sender, channel},
};
use zstd::stream::write::Encoder;

use crate::{
    Error, Keys, Result, Size,
    error::blocking,
    names::piece,
    store::{Multipart, Store},
};

const LEVEL: i32 = 3;
const CHUNK_BYTES: usize = 1 << 20;
const PARTS_IN_FLIGHT: usize = 2;

/// How a stream is cut. Some servers want equal parts and none takes over 10,000, so a long stream goes on
/// in another object, and not in larger parts.
#[derive(Clone, Copy)]
pub struct PartLayout {
    part_bytes: usize,
    parts_in_piece: usize,
}

impl PartLayout {
    pub const DEFAULT: Self = Self { part_bytes: 8 << 20, parts_in_piece: 8192 };
}

pub async fn upload(
    store: &Store,
    object: &str,
    source: impl AsyncRead + Unpin,
    layout: PartLayout,
) -> Result<Size> {
    let (chunks, to_compress) = channel(2);
    compress_and_send(store, object, read(source, chunks), to_compress, layout).await
}

/// The same, from a reader that blocks.
pub async fn upload_blocking(
    store: &Store,
    object: &str,
    source: impl Read + Send + 'static,
) -> Result<Size> {
    let (chunks, to_compress) = channel(2);
    // The channel stays open until the outcome is here, so that a failed read cannot pass for the end.
    let reading = async move { blocking(move || (read_blocking(source, &chunks), chunks)).await?.0 };
    compress_and_send(store, object, reading, to_compress, PartLayout::DEFAULT).await
}

async fn compress_and_send(
    store: &Store,
    object: &str,
    reading: impl Future<Output = Result<u64>>,
    chunks: Receiver<Vec<u8>>,
    layout: PartLayout,
) -> Result<Size> {
    let (parts, to_send) = channel(1);
    let (keys, parts) =
        (store.keys().clone(), Parts { part: Vec::new(), part_bytes: layout.part_bytes, parts });
    let compressing = async {
        // The channel stays open until the outcome is here, so that a failure cannot pass for the end.
        let compress = move |mut parts: Parts| (compress_stream(chunks, &keys, &mut parts), parts);
        match blocking(move || compress(parts)).await? {
            (Err(error), parts) if !parts.parts.is_closed() => Err(Error::interrupted(error)),
            _ => Ok(()),
        }
    };
    let (raw_bytes, size, ()) = tokio::try_join!(reading, send(store, object, to_send, layout), compressing)?;
    Ok(Size { raw_bytes, ..size })
}

pub fn encoder<W: Write>(output: W) -> io::Result<Encoder<'static, W>> {
    let mut encoder = Encoder::new(output, LEVEL)?;
    encoder.include_checksum(true)?;
    Ok(encoder)
}

// A stage whose successor is gone just stops: the successor has the error.

async fn read(mut source: impl AsyncRead + Unpin, chunks: Sender<Vec<u8>>) -> Result<u64> {
    let mut total = 0;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while chunk.len() < CHUNK_BYTES {
            if source.read_buf(&mut chunk).await.map_err(|error| Error::Source(error.to_string()))? == 0 {
                break;
            }
        }
        total += chunk.len() as u64;
        let is_last = chunk.len() < CHUNK_BYTES;
        if chunks.send(chunk).await.is_err() || is_last {
            return Ok(total);
        }
    }
}

fn read_blocking(mut source: impl Read, chunks: &Sender<Vec<u8>>) -> Result<u64> {
    let mut total = 0;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        total += read.map_err(|error| Error::Source(error.to_string()))? as u64;
        if chunk.is_empty() || chunks.blocking_send(chunk).is_err() {
            return Ok(total);
        }
    }
}

fn compress_stream(mut chunks: Receiver<Vec<u8>>, keys: &Keys, parts: &mut Parts) -> io::Result<()> {
    let mut encoder = encoder(keys.encrypt(parts)?)?;
    while let Some(chunk) = chunks.blocking_recv() {
        encoder.write_all(&chunk)?;
    }
    encoder.finish()?.finish()?.send()
}

/// Cuts what is written into equal parts.
struct Parts {
    part: Vec<u8>,
    part_bytes: usize,
    parts: Sender<Bytes>,
}

impl Parts {
    fn send(&mut self) -> io::Result<()> {
        self.parts.blocking_send(mem::take(&mut self.part).into()).map_err(io::Error::other)
    }
}

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == self.part_bytes && !bytes.is_empty() {
            self.send()?;
        }
        let room = self.part_bytes - self.part.len();
        self.part.reserve_exact(room);
        self.part.write(&bytes[..room.min(bytes.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn send(store: &Store, object: &str, mut parts: Receiver<Bytes>, layout: PartLayout) -> Result<Size> {
    let mut size = Size::default();
    while let Some(first) = parts.recv().await {
        let mut upload = Multipart::begin(store, &piece(object, size.pieces)).await?;
        let (mut in_flight, mut sent) = (FuturesUnordered::from_iter([upload.put(first)]), Vec::new());
        let mut room = layout.parts_in_piece - 1;
        while room > 0 || !in_flight.is_empty() {
            tokio::select! {
                part = parts.recv(), if room > 0 && in_flight.len() < PARTS_IN_FLIGHT => match part {
                    Some(part) => {
                        in_flight.push(upload.put(part));
                        room -= 1;
                    }
                    None => room = 0,
                },
                Some(part) = in_flight.next() => sent.push(part?),
            }
        }
        size.stored_bytes += upload.complete(sent).await?;
        size.pieces += 1;
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Read};

    use pgkeel_common::agent::backup::Location;

    use super::*;
    use crate::Download;

    #[test]
    fn the_parts_and_pieces_of_a_huge_backup_are_within_the_limits_of_s3() {
        let PartLayout { part_bytes, parts_in_piece } = PartLayout::DEFAULT;
        let piece_bytes = part_bytes * parts_in_piece;
        assert!(
            (5 << 20..=5 << 30).contains(&part_bytes) && parts_in_piece <= 10_000 && piece_bytes <= 5 << 40
        );
        // Their names sort in order up to 9999.
        assert!(piece_bytes * 9999 > 500 << 40);
    }

    #[tokio::test]
    async fn a_long_stream_goes_on_in_equal_pieces_that_read_back_as_one() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Directory(dir.path().display().to_string())).await.unwrap();
        let content: Vec<u8> =
            (0..400_000_u32).flat_map(|n| n.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
        let layout = PartLayout { part_bytes: 100_000, parts_in_piece: 3 };

        let size = upload(&store, "x.zst", content.as_slice(), layout).await.unwrap();
        assert!(size.pieces > 2);
        assert_eq!(u64::from(size.pieces), size.stored_bytes.div_ceil(300_000));
        assert_eq!(fs::metadata(dir.path().join("x.zst.0001")).unwrap().len(), 300_000);

        let mut download = Download::compressed(&store, "x.zst", size).await.unwrap();
        let read = blocking(move || {
            let mut read = Vec::new();
            download.read_to_end(&mut read).map(|_| read)
        });
        assert!(read.await.unwrap().unwrap() == content);

        fs::remove_file(dir.path().join("x.zst.0001")).unwrap();
        let error = Download::compressed(&store, "x.zst", size).await.err();
        assert_eq!(error, Some(Error::Missing { object: "x.zst.0001".into() }));
    }
}
