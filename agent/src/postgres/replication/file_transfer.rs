//! Lets a standby download the files that a logical slot, a rewind or a clone needs. It takes no SQL session, so no privilege or rule
//! that a user can change is in its way.
//!
//! The request is a [`peer_link::Hello`] that names a file. The answer is its length, its bytes, and one byte that confirms them.

use std::{io, net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, ensure};
use tokio::{
    fs,
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{peer_link, postgres::checkpoint};

/// In place of a length.
const ABSENT: u64 = u64::MAX;
/// It reads as the location of a tablespace on each line.
pub const TABLESPACES: &str = "pg_tblspc/";
/// It reads as empty, once the primary has taken a [`checkpoint`] that leaves time for commits.
pub const CHECKPOINT: &str = "checkpoint";
const CHUNK_BYTES: u64 = 256 * 1024;
/// For one chunk. A disk on either side may stall.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

/// The primary's PGDATA.
pub trait FileSource: Sync {
    /// Says whether the file exists. A directory, named with a final slash, reads as a name on each line.
    fn download(
        &self,
        path: &str,
        to: &mut (impl AsyncWrite + Unpin + Send),
    ) -> impl Future<Output = anyhow::Result<bool>> + Send;
}

pub struct Remote {
    pub address: IpAddr,
    pub connector: TlsConnector,
}

impl FileSource for Remote {
    async fn download(&self, path: &str, to: &mut (impl AsyncWrite + Unpin + Send)) -> anyhow::Result<bool> {
        let transfer =
            async { receive(peer_link::connect(self.address, &self.connector, Some(path)).await?, to).await };
        transfer.await.with_context(|| format!("cannot download {path} from the primary"))
    }
}

fn is_served(path: &str) -> bool {
    let is_name = |name: &str| !name.starts_with('.');
    match path.split('/').collect::<Vec<_>>()[..] {
        ["pg_wal", name] | ["pg_logical", "snapshots" | "mappings", name] => is_name(name),
        ["pg_replslot", slot, "state"] => is_name(slot),
        ["pg_tblspc", ""] | [CHECKPOINT] => true,
        _ => false,
    }
}

pub async fn send(mut stream: impl AsyncWrite + Unpin, data: &Path, name: &str) -> anyhow::Result<()> {
    ensure!(is_served(name), "{name:?} is not served");
    let path = data.join(name);
    if name == CHECKPOINT {
        let lsn = checkpoint::take().await?;
        tracing::info!(%lsn, "took a checkpoint for a standby's clone");
        stream.write_u64(0).await?;
    } else if name.ends_with('/') {
        let (mut entries, mut names) = (fs::read_dir(&path).await?, String::new());
        while let Some(entry) = entries.next_entry().await? {
            // A tablespace that is in place is no link.
            let line = match name {
                TABLESPACES => fs::read_link(entry.path()).await.ok(),
                _ => Some(entry.file_name().into()),
            };
            names.extend(line.map(|line| format!("{}\n", line.display())));
        }
        stream.write_u64(names.len() as u64).await?;
        copy(&mut names.as_bytes(), &mut stream, names.len() as u64).await?;
    } else {
        match fs::File::open(&path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => stream.write_u64(ABSENT).await?,
            file => {
                let mut file = file?;
                let length = file.metadata().await?.len();
                stream.write_u64(length).await?;
                copy(&mut file, &mut stream, length).await?;
                // PostgreSQL renames an old WAL segment, and then writes over it.
                ensure!(fs::try_exists(&path).await?, "{name} was removed while it was read");
            }
        }
    }
    stream.write_u8(0).await?;
    Ok(stream.shutdown().await?)
}

pub async fn receive(
    mut stream: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
) -> anyhow::Result<bool> {
    let length = timeout(TRANSFER_TIMEOUT, stream.read_u64()).await??;
    if length != ABSENT {
        copy(&mut stream, to, length).await?;
    }
    timeout(TRANSFER_TIMEOUT, stream.read_u8()).await??;
    Ok(length != ABSENT)
}

async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut left: u64,
) -> anyhow::Result<()> {
    let mut buffer = vec![0; left.min(CHUNK_BYTES) as usize];
    while left > 0 {
        let chunk = &mut buffer[..left.min(CHUNK_BYTES) as usize];
        timeout(TRANSFER_TIMEOUT, from.read_exact(chunk)).await??;
        timeout(TRANSFER_TIMEOUT, to.write_all(chunk)).await??;
        left -= chunk.len() as u64;
    }
    Ok(to.flush().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_files_of_slots_are_served() {
        for path in ["pg_wal/", "pg_replslot/feed/state", "pg_logical/snapshots/0-16B3748.snap"] {
            assert!(is_served(path), "{path}");
        }
        for path in
            ["", "/pg_wal/a", "pg_wal/..", "pg_wal/../PG_VERSION", "pg_replslot/../state", "base/1/1259"]
        {
            assert!(!is_served(path), "{path}");
        }
    }

    #[tokio::test]
    async fn a_transfer_that_is_cut_short_or_not_confirmed_is_an_error() {
        let (data, mut sent) = (tempfile::tempdir().unwrap(), Vec::new());
        std::fs::create_dir(data.path().join("pg_wal")).unwrap();
        std::fs::write(data.path().join("pg_wal/a"), "bytes").unwrap();
        send(&mut sent, data.path(), "pg_wal/a").await.unwrap();
        let mut received = Vec::new();
        assert!(receive(&sent[..], &mut received).await.unwrap() && received == b"bytes");
        for length in 0..sent.len() {
            assert!(receive(&sent[..length], &mut Vec::new()).await.is_err(), "{length}");
        }
    }
}
