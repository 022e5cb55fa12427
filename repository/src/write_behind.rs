//! Starts the disk's work while a file is written, so that the final sync has little left to wait for.

use std::{fs::File, io, os::unix::fs::FileExt};

use rustix::fs::{Advice, fadvise};

const QUEUED_AT_ONCE: u64 = 4 << 20;

pub struct WriteBehind {
    file: File,
    /// Where the bytes begin that the disk has not been given.
    from: u64,
    unqueued: u64,
}

impl WriteBehind {
    pub fn new(file: File) -> Self {
        Self { file, from: 0, unqueued: 0 }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)?;
        self.from = if self.unqueued == 0 { offset } else { self.from.min(offset) };
        self.unqueued += bytes.len() as u64;
        if self.unqueued >= QUEUED_AT_ONCE {
            let length = (offset + bytes.len() as u64 - self.from).try_into().ok();
            let _only_a_hint = fadvise(&self.file, self.from, length, Advice::DontNeed);
            self.unqueued = 0;
        }
        Ok(())
    }
}
