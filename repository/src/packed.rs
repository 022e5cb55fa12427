//! A compressed WAL file. Compressing is apart from storing, so that the two can overlap.

use std::io::{self, BufReader, Read};

use bytes::Bytes;

use crate::{
    Error, Keys, Result, SegmentSize, WalFile, error::blocking, mapped::MappedBuffer, upload::encoder,
};

const BUFFER_BYTES: usize = 128 << 10;

pub struct PackedWal {
    pub(crate) file: WalFile,
    pub(crate) bytes: Bytes,
}

impl PackedWal {
    /// Reads `source` to its end on a blocking thread, and holds only the compressed bytes.
    pub async fn new(file: WalFile, source: impl Read + Send + 'static) -> Result<Self> {
        let packed = blocking(move || {
            let mut encoder = encoder(MappedBuffer::with_capacity(SegmentSize::DEFAULT.bytes() as usize)?)?;
            io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, source), &mut encoder)?;
            encoder.finish()
        });
        Ok(Self { file, bytes: packed.await?.map_err(|error| Error::Source(error.to_string()))?.into() })
    }

    /// A history file stays plain, so that an archive can be listed with no key. It holds only LSNs.
    pub(crate) async fn encrypt(self, keys: &Keys) -> Result<Bytes> {
        let keys = keys.clone();
        match self.file {
            WalFile::History(_) => Ok(self.bytes),
            WalFile::Segment(_) => blocking(move || keys.encrypt_all(self.bytes)).await?,
        }
    }

    /// Blocks.
    pub(crate) fn decrypt(file: WalFile, object: &str, stored: Bytes, keys: &Keys) -> Result<Self> {
        Ok(Self { file, bytes: keys.decrypt_all(object, stored)? })
    }

    /// Blocks.
    pub(crate) fn unpack(&self, object: &str) -> Result<Vec<u8>> {
        let content = zstd::decode_all(&self.bytes[..]).map_err(|cause| Error::damaged(object, cause))?;
        if matches!(self.file, WalFile::Segment(_)) && SegmentSize::new(content.len() as u64).is_none() {
            return Err(Error::damaged(object, format!("no WAL segment has {} bytes", content.len())));
        }
        Ok(content)
    }

    /// Blocks. Another version of zstd gives other bytes for the same content.
    pub(crate) fn has_content_of(&self, other: &[u8]) -> bool {
        let compare = || -> io::Result<bool> {
            let mut ours = zstd::Decoder::with_buffer(&self.bytes[..])?;
            let mut theirs = zstd::Decoder::with_buffer(other)?;
            loop {
                let next = next_block(&mut ours)?;
                if next != next_block(&mut theirs)? {
                    return Ok(false);
                }
                if next.is_empty() {
                    return Ok(true);
                }
            }
        };
        self.bytes == other || compare().unwrap_or(false)
    }
}

/// A file with other content, which the repository holds under the name of one that was to be stored.
pub struct ConflictingWal {
    pub(crate) object: String,
    pub(crate) packed: PackedWal,
}

impl ConflictingWal {
    pub fn conflict(&self) -> Error {
        Error::Conflict { object: self.object.clone() }
    }

    /// It blocks.
    pub fn content(self) -> Result<impl Read + Send> {
        zstd::Decoder::with_buffer(io::Cursor::new(self.packed.bytes)).map_err(Error::interrupted)
    }
}

fn next_block(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(BUFFER_BYTES);
    reader.take(BUFFER_BYTES as u64).read_to_end(&mut block)?;
    Ok(block)
}
