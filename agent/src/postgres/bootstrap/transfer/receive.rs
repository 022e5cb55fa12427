//! The receiving side of a transfer. It blocks on the disk.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use pgkeel_protocol::{Lsn, Ordinal};
use pgkeel_repository::{
    WriteBehind,
    pack::{BLOCK_BYTES, block_hash},
};
use tokio::io::{AsyncRead, AsyncWrite};
use walkdir::WalkDir;

use super::{
    Connect, Request, Summary, Task, WAL_DIR,
    frames::{self, Frame, Input, Output, out_of_turn},
};
use crate::files;

const HASHED_AT_ONCE: u64 = 64 * BLOCK_BYTES as u64;

#[derive(Clone)]
pub struct Receiver<C> {
    pub source: C,
    pub needs_primary: bool,
    pub slot_of: Option<Ordinal>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    pub sent: u64,
    /// What was right already.
    pub kept: u64,
    pub wal: u64,
}

impl<C: Connect> Receiver<C> {
    pub async fn summary(&self) -> anyhow::Result<Summary> {
        let (mut input, _output) =
            request(self.source.connect().await?, &self.request(Task::Summary)).await?;
        input.json().await
    }

    /// Makes `data` a base backup of the source with its WAL, whatever it holds. Nothing is synced yet.
    pub async fn copy(&self, data: &Path, progress: impl FnMut(Received)) -> anyhow::Result<Received> {
        empty_wal(data)?;
        let (mut input, output) = request(self.source.connect().await?, &self.request(Task::Copy)).await?;
        // The source reads no hashes during its checkpoint, or while it sends files that come before them.
        let mut output = output.without_timeout();
        tokio::select! {
            received = write_files(data, &mut input, progress) => received,
            Err(error) = list_files(data, &mut output) => Err(error),
        }
    }

    /// Makes `pg_wal` hold the source's WAL, from the segment of `from` up to the present.
    pub async fn wal(&self, data: &Path, from: Lsn) -> anyhow::Result<Received> {
        empty_wal(data)?;
        let (mut input, _output) =
            request(self.source.connect().await?, &self.request(Task::Wal(from))).await?;
        write_files(data, &mut input, drop).await
    }

    fn request(&self, task: Task) -> Request {
        Request { task, needs_primary: self.needs_primary, slot_of: self.slot_of }
    }
}

/// An earlier attempt's may be torn, or of a timeline that was given up.
fn empty_wal(data: &Path) -> io::Result<()> {
    files::remove_dir(&data.join(WAL_DIR))?;
    files::create_dir(&data.join(WAL_DIR).join("archive_status"))
}

async fn request<S: AsyncRead + AsyncWrite>(
    stream: S,
    request: &Request,
) -> anyhow::Result<(Input<S>, Output<S>)> {
    let (mut input, mut output) = frames::split(stream);
    // What came sooner could be lost with the buffer of the `Hello`.
    input.next().await?;
    output.json(request).await?;
    Ok((input, output))
}

/// The source changes only what has been listed, or lies before that. So this may run beside the writing.
async fn list_files(data: &Path, output: &mut Output<impl AsyncWrite>) -> anyhow::Result<()> {
    let (wal, mut chunk) = (data.join(WAL_DIR), Vec::new());
    for entry in
        WalkDir::new(data).min_depth(1).sort_by_file_name().into_iter().filter_entry(|it| it.path() != wal)
    {
        let entry = match entry {
            // The source has had its directory removed.
            Err(error) if error.io_error().is_some_and(is_absent) => continue,
            entry => entry?,
        };
        let path = entry.path().strip_prefix(data)?;
        if entry.file_type().is_dir() {
            output.send(Frame::Directory(path)).await?;
        } else if entry.file_type().is_file() {
            output.send(Frame::File(path)).await?;
            // What cannot be read gets no hash, and so is sent again.
            let Ok(file) = File::open(entry.path()) else { continue };
            loop {
                chunk.clear();
                let Ok(1..) = (&file).take(HASHED_AT_ONCE).read_to_end(&mut chunk) else { break };
                let hashes: Vec<_> = chunk.chunks(BLOCK_BYTES).map(block_hash).collect();
                output.send_now(Frame::Hashes(&hashes)).await?;
                tokio::task::yield_now().await;
                // Whatever is written behind this meanwhile would not begin at a block.
                if (chunk.len() as u64) < HASHED_AT_ONCE {
                    break;
                }
            }
        } else {
            remove(entry.path())?;
        }
    }
    output.send_now(Frame::End).await
}

pub(super) async fn write_files(
    data: &Path,
    input: &mut Input<impl AsyncRead>,
    mut progress: impl FnMut(Received),
) -> anyhow::Result<Received> {
    let (mut received, mut open) = (Received::default(), None::<OpenFile>);
    let wal = data.join(WAL_DIR);
    loop {
        match (input.next().await?, &mut open) {
            (Frame::Alive, _) => {}
            (Frame::Directory(path), None) => {
                files::create_dir(&data.join(path)).with_context(|| cannot_write(&data.join(path)))?
            }
            (Frame::Remove(path), None) => remove(&data.join(path))?,
            (Frame::File(path), None) => open = Some(OpenFile::open(data.join(path))?),
            (Frame::Write(bytes), Some(file)) => {
                file.write(bytes).with_context(|| cannot_write(&file.path))?;
                *if file.path.starts_with(&wal) { &mut received.wal } else { &mut received.sent } +=
                    bytes.len() as u64;
                progress(received);
            }
            (Frame::Keep(bytes), Some(file)) => {
                file.position += u64::from(bytes);
                received.kept += u64::from(bytes);
                progress(received);
            }
            (Frame::Close, Some(file)) => {
                file.close().with_context(|| cannot_write(&file.path))?;
                open = None;
            }
            (Frame::End, None) => return Ok(received),
            _ => return Err(out_of_turn()),
        }
    }
}

struct OpenFile {
    output: WriteBehind,
    path: PathBuf,
    position: u64,
}

impl OpenFile {
    fn open(path: PathBuf) -> anyhow::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        Ok(Self { output: WriteBehind::new(file.with_context(|| cannot_write(&path))?), path, position: 0 })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.output.write(bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(())
    }

    fn close(&self) -> io::Result<()> {
        match self.output.file().metadata()?.len() {
            length if length > self.position => self.output.file().set_len(self.position),
            length if length < self.position => Err(io::Error::other("it has shrunk since it was compared")),
            _ => Ok(()),
        }
    }
}

fn remove(path: &Path) -> anyhow::Result<()> {
    let is_dir = fs::symlink_metadata(path).is_ok_and(|it| it.is_dir());
    match if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if is_absent(&error) => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
