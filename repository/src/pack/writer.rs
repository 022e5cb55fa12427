//! Makes one slice's pack and index. It blocks.

use std::{collections::HashMap, ffi::OsStr, io, ops::Range, path::Path, sync::Arc};

use tar::{EntryType, Header};

use super::{
    BLOCK_BYTES, BlockHash, block_hash,
    frames::FrameWriter,
    index::{Block, Index, Line, Run},
    manifest::Checksum,
};
use crate::{Encrypting, Keys, parts::PartWriter};

/// It fits the CPU's cache, for the several passes over it.
const CHUNK_BYTES: usize = 16 * BLOCK_BYTES;
const TAR_BLOCK: u64 = 512;

pub struct SliceWriter<'a> {
    keys: &'a Keys,
    pack: Arc<str>,
    /// With the time that its members get. Otherwise the pack holds blocks only.
    tar: Option<u64>,
    stored: HashMap<(&'a OsStr, u64, BlockHash), (&'a Arc<str>, u64)>,
    /// A slice with nothing new has no pack, so the encoder is made late.
    parts: Option<PartWriter>,
    encoder: Option<FrameWriter<Encrypting<PartWriter>>>,
    position: u64,
    chunk: Vec<u8>,
    lines: Vec<Line>,
    written: Written,
}

#[derive(Default)]
pub struct Written {
    /// Compressed and encrypted.
    pub index: Vec<u8>,
    /// Those that the index names.
    pub packs: Vec<Arc<str>>,
    pub checksums: Vec<Checksum>,
    pub raw_bytes: u64,
    /// Of those, the ones that were stored already.
    pub reused_bytes: u64,
}

impl<'a> SliceWriter<'a> {
    pub fn new(
        keys: &'a Keys,
        pack: Arc<str>,
        tar: Option<u64>,
        stored: &'a [Run],
        parts: PartWriter,
    ) -> Self {
        let blocks = stored.iter().flat_map(Run::blocks);
        let stored =
            blocks.map(|it| ((it.path.as_os_str(), it.offset, it.hash), (it.pack, it.position))).collect();
        let (parts, chunk, written) = (Some(parts), vec![0; CHUNK_BYTES], Written::default());
        Self { keys, pack, tar, stored, parts, encoder: None, position: 0, chunk, lines: Vec::new(), written }
    }

    pub fn directory(&mut self, path: &Path) -> io::Result<()> {
        self.lines.push(Line::Directory(path.to_owned()));
        self.tar_header(path, EntryType::Directory, 0)
    }

    /// Adds a `range` of a file. `read` fills a buffer from an offset, and is called in order.
    pub fn file(
        &mut self,
        path: &Path,
        size: u64,
        range: Range<u64>,
        mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (path, mut crc, mut buffer) = (Arc::<Path>::from(path), 0, std::mem::take(&mut self.chunk));
        if range.start == 0 {
            self.lines.push(Line::File { path: path.clone(), size });
            self.tar_header(&path, EntryType::Regular, size)?;
        }
        for offset in range.clone().step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(range.end - offset).min(CHUNK_BYTES as u64) as usize];
            read(offset, chunk)?;
            crc = crc32c::crc32c_append(crc, chunk);
            for (block, offset) in chunk.chunks(BLOCK_BYTES).zip((offset..).step_by(BLOCK_BYTES)) {
                self.block(&path, offset, block)?;
            }
        }
        if range.end == size {
            self.tar_zeros(size.next_multiple_of(TAR_BLOCK) - size)?;
        }
        self.chunk = buffer;
        self.written.raw_bytes += range.end - range.start;
        self.written.checksums.push(Checksum { path, size, range, crc });
        Ok(())
    }

    fn block(&mut self, path: &Arc<Path>, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let hash = block_hash(bytes);
        let stored = self.stored.get(&(path.as_os_str(), offset, hash)).copied();
        let (pack, position) = stored.unwrap_or((&self.pack, self.position));
        let block = Block { path, offset, length: bytes.len(), pack, position, hash };
        if !self
            .lines
            .last_mut()
            .is_some_and(|line| if let Line::Run(run) = line { run.push(block) } else { false })
        {
            self.lines.push(Line::Run(Run::of(block)));
            if !self.written.packs.contains(pack) {
                self.written.packs.push(pack.clone());
            }
        }
        if stored.is_none() {
            return self.write(bytes);
        }
        self.written.reused_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Of the files so far.
    pub fn take_checksums(&mut self) -> Vec<Checksum> {
        std::mem::take(&mut self.written.checksums)
    }

    /// After the last member of the last pack.
    pub fn end_tar(&mut self) -> io::Result<()> {
        self.tar_zeros(2 * TAR_BLOCK)
    }

    fn tar_header(&mut self, path: &Path, kind: EntryType, size: u64) -> io::Result<()> {
        let Some(time) = self.tar else { return Ok(()) };
        let (mut header, mut tar) = (Header::new_gnu(), tar::Builder::new(Vec::new()));
        header.set_entry_type(kind);
        header.set_mode(if kind.is_dir() { 0o700 } else { 0o600 });
        header.set_uid(rustix::process::geteuid().as_raw().into());
        header.set_gid(rustix::process::getegid().as_raw().into());
        header.set_mtime(time);
        header.set_size(size);
        tar.append_data(&mut header, path, io::empty())?;
        self.write(tar.get_ref())
    }

    fn tar_zeros(&mut self, count: u64) -> io::Result<()> {
        if self.tar.is_some() { self.write(&[0; 2 * TAR_BLOCK as usize][..count as usize]) } else { Ok(()) }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(parts) = self.parts.take() {
            self.encoder = Some(FrameWriter::new(self.keys.encrypt(parts)?)?);
        }
        self.position += bytes.len() as u64;
        self.encoder.as_mut().map_or(Ok(()), |encoder| encoder.write_all(bytes))
    }

    pub fn finish(mut self) -> io::Result<Written> {
        if let Some(encoder) = self.encoder {
            encoder.finish()?.finish()?.finish()?;
            // It may hold nothing but tar's headers.
            self.written.packs.push(self.pack);
        }
        let mut index = FrameWriter::new(self.keys.encrypt(Vec::new())?)?;
        index.write_all(
            Index { recipients: self.keys.recipients(), lines: self.lines }.to_string().as_bytes(),
        )?;
        Ok(Written { index: index.finish()?.finish()?, ..self.written })
    }
}
