//! PostgreSQL's `backup_manifest`. It is kept compressed while it grows, since it has a line for every file.

use std::{
    io::{self, Cursor, Read, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use aws_lc_rs::digest::{Context, SHA256};
use k8s_openapi::jiff::Timestamp;
use zstd::stream::write::Encoder;

use crate::Span;

/// The CRC-32C of a range of a file.
pub struct Checksum {
    pub path: Arc<Path>,
    pub size: u64,
    pub range: Range<u64>,
    pub crc: u32,
}

pub struct Manifest {
    text: Encoder<'static, Vec<u8>>,
    digest: Context,
    size: u64,
    /// Nothing checks it, so every file gets the backup's start.
    modified: String,
    /// Of the file whose end is still to come.
    crc: u32,
    separator: &'static str,
}

impl Manifest {
    pub fn new(start: Timestamp) -> io::Result<Self> {
        let (text, digest) = (Encoder::new(Vec::new(), 1)?, Context::new(&SHA256));
        let modified = start.strftime("%Y-%m-%d %H:%M:%S GMT").to_string();
        let mut manifest = Self { text, digest, size: 0, modified, crc: 0, separator: "\n" };
        // Every major reads this version.
        manifest.write("{ \"PostgreSQL-Backup-Manifest-Version\": 1,\n\"Files\": [")?;
        Ok(manifest)
    }

    /// The ranges of a file come in their order.
    pub fn add(&mut self, Checksum { path, size, range, crc }: Checksum) -> io::Result<()> {
        self.crc = match range.start {
            0 => crc,
            start => crc32c::crc32c_combine(self.crc, crc, (range.end - start) as usize),
        };
        if range.end < size {
            return Ok(());
        }
        // PostgreSQL's tools read JSON as ASCII.
        let path = match path.to_str().filter(|it| it.bytes().all(|byte| byte.is_ascii_graphic())) {
            Some(path) => format!("\"Path\": {}", serde_json::Value::from(path)),
            None => format!("\"Encoded-Path\": \"{}\"", hex(path.as_os_str().as_encoded_bytes())),
        };
        let (separator, crc) = (std::mem::replace(&mut self.separator, ",\n"), hex(&self.crc.to_ne_bytes()));
        self.write(&format!(
            "{separator}{{ {path}, \"Size\": {size}, \"Last-Modified\": \"{}\", \
             \"Checksum-Algorithm\": \"CRC32C\", \"Checksum\": \"{crc}\" }}",
            self.modified
        ))
    }

    /// Its size, and its text.
    pub fn finish(mut self, Span { start_lsn, end_lsn, timeline }: Span) -> io::Result<(u64, impl Read)> {
        self.write(&format!(
            "\n],\n\"WAL-Ranges\": [\n\
             {{ \"Timeline\": {timeline}, \"Start-LSN\": \"{start_lsn}\", \"End-LSN\": \"{end_lsn}\" }}\n],\n"
        ))?;
        self.write(&format!(
            "\"Manifest-Checksum\": \"{}\"}}\n",
            hex(self.digest.clone().finish().as_ref())
        ))?;
        Ok((self.size, zstd::Decoder::with_buffer(Cursor::new(self.text.finish()?))?))
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        self.digest.update(text.as_bytes());
        self.size += text.len() as u64;
        self.text.write_all(text.as_bytes())
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|it| char::from_digit(it.into(), 16))
        .collect()
}
