//! Fetches a WAL segment into a file.

use std::{
    fs::File,
    io::{self, BufWriter, Read},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::Arc,
};

use crate::{
    Archive, Error, Segment, SegmentSize, WalFile,
    error::blocking,
    pack::{CancelOnDrop, UnpackError},
};

impl Archive {
    /// Replaces the file, and returns it open for reading and writing. It is not synced. `lock` is held for as long as
    /// a thread may write, also after the future is dropped.
    pub async fn save_wal(
        &self,
        segment: Segment,
        size: SegmentSize,
        path: PathBuf,
        lock: Arc<dyn Send + Sync>,
    ) -> Result<File, UnpackError> {
        let (download, to) = (self.download_wal(segment).await?, path.clone());
        let wanted = CancelOnDrop(download.progress());
        let save = move || {
            let _lock = lock;
            let file =
                File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(to)?;
            let mut output = BufWriter::with_capacity(256 << 10, file);
            let bytes = io::copy(&mut download.take(size.bytes() + 1), &mut output)?;
            Ok((output.into_inner()?, bytes))
        };
        match (blocking(save).await?, wanted.0.failure()) {
            (_, Some(failure)) => Err(failure.into()),
            (Err(error), None) => Err(UnpackError::Disk { path, error }),
            (Ok((file, bytes)), None) if bytes == size.bytes() => Ok(file),
            (Ok(_), None) => {
                let object = self.name.wal(WalFile::Segment(segment));
                Err(Error::damaged(&object, "it is not as long as a WAL segment").into())
            }
        }
    }
}
