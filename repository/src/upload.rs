//! Compresses and encrypts a stream into the repository. The stages overlap, in about 25 MiB.

use std::io::{self, Read, Write};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc::{Receiver, Sender, channel},
};
use zstd::stream::write::Encoder;

use crate::{
    Error, Keys, Result, Size,
    error::blocking,
    names::piece,
    parts::{PartBudget, PartWriter, send},
    store::Store,
};

pub const LEVEL: i32 = 3;
const CHUNK_BYTES: usize = 1 << 20;
/// No server takes over 10,000, so a long stream goes on in another object.
pub const PARTS_IN_PIECE: usize = 8192;

pub async fn upload(
    store: &Store,
    object: &str,
    source: impl AsyncRead + Unpin,
    parts_in_piece: usize,
) -> Result<Size> {
    let (chunks, to_compress) = channel(2);
    compress_and_send(store, object, read(source, chunks), to_compress, parts_in_piece).await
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
    compress_and_send(store, object, reading, to_compress, PARTS_IN_PIECE).await
}

async fn compress_and_send(
    store: &Store,
    object: &str,
    reading: impl Future<Output = Result<u64>>,
    chunks: Receiver<Vec<u8>>,
    parts_in_piece: usize,
) -> Result<Size> {
    let ((parts, mut to_send), keys) = (PartBudget::new(1).channel(), store.keys().clone());
    let compressing =
        async { blocking(move || compress_stream(chunks, &keys, parts)).await?.map_err(Error::interrupted) };
    let sending = async {
        let mut size = Size::default();
        while let Some(bytes) = send(store, &piece(object, size.pieces), &mut to_send, parts_in_piece).await?
        {
            (size.stored_bytes, size.pieces) = (size.stored_bytes + bytes, size.pieces + 1);
        }
        Ok(size)
    };
    let (raw_bytes, size, ()) = tokio::try_join!(reading, sending, compressing)?;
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

fn compress_stream(mut chunks: Receiver<Vec<u8>>, keys: &Keys, parts: PartWriter) -> io::Result<()> {
    let mut encoder = encoder(keys.encrypt(parts)?)?;
    while let Some(chunk) = chunks.blocking_recv() {
        encoder.write_all(&chunk)?;
    }
    encoder.finish()?.finish()?.finish()
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Read};

    use pgkeel_common::agent::backup::Location;

    use super::*;
    use crate::{Download, parts::PART_BYTES};

    #[test]
    fn the_parts_and_pieces_of_a_huge_backup_are_within_the_limits_of_s3() {
        let (part_bytes, parts_in_piece) = (PART_BYTES, PARTS_IN_PIECE);
        let piece_bytes = part_bytes * parts_in_piece;
        assert!(
            (5 << 20..=5 << 30).contains(&part_bytes) && parts_in_piece <= 10_000 && piece_bytes <= 5 << 40
        );
        // Their names sort in order up to 9999.
        assert!(piece_bytes * 9999 > 400 << 40);
    }

    #[tokio::test]
    async fn a_long_stream_goes_on_in_equal_pieces_that_read_back_as_one() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Directory(dir.path().display().to_string())).await.unwrap();
        let mut content = vec![0; 4 * PART_BYTES];
        blake3::Hasher::new().finalize_xof().fill(&mut content);

        let size = upload(&store, "x.zst", content.as_slice(), 2).await.unwrap();
        assert!(size.pieces > 2);
        assert_eq!(u64::from(size.pieces), size.stored_bytes.div_ceil(2 * PART_BYTES as u64));
        assert_eq!(fs::metadata(dir.path().join("x.zst.0001")).unwrap().len(), 2 * PART_BYTES as u64);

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
