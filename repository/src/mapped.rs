//! A buffer of megabytes that goes back to the kernel when it is dropped. `malloc` would keep some in the arena of
//! each thread, and a database's pod has better uses for that memory.

use std::io::{self, Write};

use bytes::Bytes;
use memmap2::MmapMut;

pub struct MappedBuffer {
    memory: MmapMut,
    length: usize,
}

impl MappedBuffer {
    /// Only what is written takes memory. It grows if it must.
    pub fn with_capacity(bytes: usize) -> io::Result<Self> {
        Ok(Self { memory: MmapMut::map_anon(bytes)?, length: 0 })
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }
}

impl Write for MappedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.length + bytes.len();
        if end > self.memory.len() {
            let mut larger = Self::with_capacity(2 * end)?;
            larger.write_all(self.as_ref())?;
            *self = larger;
        }
        self.memory[self.length..end].copy_from_slice(bytes);
        self.length = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRef<[u8]> for MappedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory[..self.length]
    }
}

impl From<MappedBuffer> for Bytes {
    fn from(buffer: MappedBuffer) -> Self {
        Self::from_owner(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_content_as_it_grows() {
        let mut buffer = MappedBuffer::with_capacity(4).unwrap();
        for text in ["abc", "d", "e", "fghijklmnop"] {
            buffer.write_all(text.as_bytes()).unwrap();
        }
        assert_eq!(Bytes::from(buffer), "abcdefghijklmnop");
    }
}
