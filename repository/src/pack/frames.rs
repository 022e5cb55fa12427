//! Compresses a pack as a row of zstd frames, which every reader takes for one stream.
//!
//! zstd is a third faster on input that lies in one piece and fits the CPU's cache, and it needs less memory.

use std::io::{self, Write};

use zstd::bulk::Compressor;

use crate::upload::LEVEL;

const FRAME_BYTES: usize = 512 << 10;

/// What is written is incomplete until [`Self::finish`].
pub struct FrameWriter<W> {
    output: W,
    compressor: Compressor<'static>,
    plain: Vec<u8>,
    frame: Vec<u8>,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(output: W) -> io::Result<Self> {
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.include_checksum(true)?;
        let frame = Vec::with_capacity(zstd::compress_bound(FRAME_BYTES));
        Ok(Self { output, compressor, plain: Vec::with_capacity(FRAME_BYTES), frame })
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.plain.len() == FRAME_BYTES {
                self.end_frame()?;
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(FRAME_BYTES - self.plain.len()));
            self.plain.extend_from_slice(taken);
            bytes = rest;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.end_frame().map(|()| self.output)
    }

    fn end_frame(&mut self) -> io::Result<()> {
        self.compressor.compress_to_buffer(&self.plain, &mut self.frame)?;
        self.plain.clear();
        self.output.write_all(&self.frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_reads_back_as_one_stream() {
        for length in [0, 1, FRAME_BYTES, FRAME_BYTES + 1, 3 * FRAME_BYTES - 1] {
            // It does not compress, so each frame is as large as one can be.
            let mut content = vec![0; length];
            blake3::Hasher::new().finalize_xof().fill(&mut content);
            let mut writer = FrameWriter::new(Vec::new()).unwrap();
            content.chunks(300_000).for_each(|chunk| writer.write_all(chunk).unwrap());
            assert!(zstd::decode_all(&*writer.finish().unwrap()).unwrap() == content, "{length}");
        }
    }
}
