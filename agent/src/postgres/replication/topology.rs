//! What PostgreSQL's replication needs to know of the other instances. The heartbeats fill it in.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use pgkeel_protocol::{Heartbeat, Lsn, Ordinal, Timeline};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::logical_slots::Announcement;
use crate::channel::until;

#[derive(Default)]
pub struct Topology {
    pub heard: watch::Sender<BTreeMap<Ordinal, Arc<PeerInfo>>>,
    pub addresses: watch::Sender<BTreeMap<Ordinal, IpAddr>>,
    /// PGDATA, once peers may download from it.
    pub served: OnceLock<PathBuf>,
    pub poolers: crate::postgres::poolers::Poolers,
}

/// From an instance's last heartbeat.
pub struct PeerInfo {
    pub beat: Heartbeat,
    pub upstream_info: Option<UpstreamInfo>,
    pub logical_slots: Option<Announcement>,
    pub in_standby_cluster: bool,
}

/// What a primary has for its standbys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpstreamInfo {
    /// Where each instance's slot holds WAL from.
    pub slots: BTreeMap<Ordinal, Lsn>,
    /// Where `pg_wal` begins. It is looked up only while some standby does not stream.
    pub oldest_wal: Option<Lsn>,
    /// The timeline of the last checkpoint, which is the one that `pg_rewind` sees.
    pub checkpointed: Timeline,
    /// Standbys that do not advance, whatever they believe.
    pub stalled: Vec<Ordinal>,
    pub tablespaces: Vec<PathBuf>,
    /// Its agent serves a [`transfer`](crate::postgres::bootstrap::transfer).
    pub sends_blocks: bool,
}

impl Topology {
    /// Waits until the primary at `ordinal` has what `is_enough` asks for, and returns that with its address.
    pub async fn wait_for_upstream(
        &self,
        ordinal: Ordinal,
        is_enough: impl Fn(&UpstreamInfo) -> bool,
    ) -> Option<(IpAddr, UpstreamInfo)> {
        let find = |heard: &BTreeMap<Ordinal, Arc<PeerInfo>>| {
            heard.get(&ordinal)?.upstream_info.clone().filter(&is_enough)
        };
        let info = until(self.heard.subscribe(), find).await;
        Some((*self.addresses.borrow().get(&ordinal)?, info))
    }
}
