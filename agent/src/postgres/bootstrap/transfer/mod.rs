//! Copies a running instance's PGDATA to another agent, onto whatever that already has.
//!
//! Both sides walk their files in the order of their paths. The receiver sends a hash of each block that it has. The
//! source reads its own blocks within a base backup, and sends those that differ. Nothing but content is compared, so
//! what is there may be torn, old, or of another timeline. WAL is sent as it is finished, so the source need not keep it.

mod frames;
#[cfg(test)]
mod fuzz;
mod receive;
mod send;
mod send_wal;
#[cfg(test)]
mod stall_tests;
#[cfg(test)]
pub mod tests;

use std::{net::IpAddr, time::Duration};

use pgkeel_protocol::{History, Lsn, Ordinal, SystemId};
use pgkeel_repository::SegmentSize;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

pub use self::{
    receive::{Received, Receiver},
    send::Source,
};
use crate::peer_link;

/// What a [`peer_link::Hello`] names in place of a file. A change of the frames needs a new name.
pub const CLONE: &str = "clone";
/// For one frame. A disk on either side, or the network, may stall.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
const WAL_DIR: &str = "pg_wal";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    task: Task,
    /// On old news, the source may be a standby by now.
    needs_primary: bool,
    /// Whose slot holds the WAL and follows the transfer. Without one the source makes a temporary slot.
    slot_of: Option<Ordinal>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Task {
    Summary,
    Copy,
    /// All WAL from the segment of this LSN.
    Wal(Lsn),
}

/// The source's database.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub system: SystemId,
    /// The random part of its archive's name.
    pub origin: Option<String>,
    /// Without WAL.
    pub bytes: u64,
    pub history: History,
    pub lsn: Lsn,
    pub wal_segment_size: SegmentSize,
    pub wal_page_bytes: u64,
}

/// Why the source has given up.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SourceError {
    #[error("{0}")]
    Damaged(String),
    #[error("the source no longer has WAL segment {0}")]
    WalGone(String),
    #[error("{0}")]
    Other(String),
}

/// Each request has a connection of its own.
pub trait Connect {
    async fn connect(&self) -> anyhow::Result<impl AsyncRead + AsyncWrite>;
}

#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    pub connector: TlsConnector,
}

impl Connect for Peer {
    async fn connect(&self) -> anyhow::Result<impl AsyncRead + AsyncWrite> {
        let stream = peer_link::connect(self.address, &self.connector, Some(CLONE)).await?;
        // The source leaves our hashes unread for as long as it sends files that come before them.
        rustix::net::sockopt::set_tcp_user_timeout(stream.get_ref().0, 0)?;
        Ok(stream)
    }
}
