//! Heartbeats between agents.
//!
//! Each agent dials every other by pod IP, over mutual TLS, and only writes: a [`Hello`], then a
//! [`Message`] on each change and several times a second, as lines of JSON. So hearing an instance and
//! being heard by it are separate facts, as they are in a partition.

mod dial;
pub mod files;
mod listen;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use pgkeel_common::agent::pod::PEER_PORT;
use pgkeel_protocol::{Heartbeat, Lsn, Ordinal, Timeline};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    backup::{Errand, Stock},
    k8s::Cluster,
    postgres::{handover::Phase, logical_slots::Announcement},
    setup::Setup,
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    /// The sender's own, since a service mesh may hide it.
    address: IpAddr,
    /// The sender wants this one of the [`files`], and sends no heartbeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub beat: Heartbeat,
    pub node: String,
    /// The resourceVersion of the Secret that the sender holds.
    pub revision: String,
    pub supply: Option<Supply>,
    /// From a primary that archives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stock: Option<Stock>,
    /// From an instance that takes a backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errand: Option<Errand>,
    /// From an instance of a standby cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<Note>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logical_slots: Option<Announcement>,
    #[serde(default)]
    pub handover: Phase,
    /// Whether it reaches the API server, if it has asked lately.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reaches_api: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Note {
    /// From the source if it is the leader, and else from the leader.
    pub streams: bool,
    /// It does not answer yet, and is starting or replaying.
    pub recovers: bool,
    pub replayed: Lsn,
    /// The superuser that its agent logs in as, and that the others may stream as.
    pub role: String,
    pub copy: crate::standby::CopyState,
}

/// What a primary has for its standbys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Supply {
    /// Where each instance's slot holds WAL from.
    pub slots: BTreeMap<Ordinal, Lsn>,
    /// Where `pg_wal` begins. It is looked up only while some standby does not stream.
    pub oldest_wal: Option<Lsn>,
    /// The timeline of the last checkpoint, which is the one that `pg_rewind` sees.
    pub checkpointed: Timeline,
    /// Standbys that do not advance, whatever they believe.
    pub stalled: Vec<Ordinal>,
    pub tablespaces: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub message: Arc<Message>,
    /// Counts messages, so that the reader can keep its own time.
    pub count: u64,
}

/// The instances to dial.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub heard: BTreeSet<Ordinal>,
    /// Their addresses are looked up until they are heard.
    pub missing: BTreeSet<Ordinal>,
}

#[derive(Default)]
pub struct Peers {
    pub outgoing: watch::Sender<Arc<Message>>,
    pub wanted: watch::Sender<Wanted>,
    pub heard: watch::Sender<BTreeMap<Ordinal, Heard>>,
    pub addresses: watch::Sender<BTreeMap<Ordinal, IpAddr>>,
    /// PGDATA, once its [`files`] are served.
    data: OnceLock<PathBuf>,
}

impl Peers {
    pub async fn start(cluster: &Cluster, setup: &watch::Receiver<Arc<Setup>>) -> anyhow::Result<Arc<Self>> {
        let peers = Arc::new(Self::default());
        let listener = crate::probes::listen(PEER_PORT).await?;
        tokio::spawn(listen::accept(listener, peers.clone(), setup.clone(), cluster.me.ordinal));
        tokio::spawn(dial::discover(peers.clone(), cluster.clone()));
        tokio::spawn(dial::supervise(peers.clone(), setup.clone()));
        Ok(peers)
    }

    pub fn serve_files(&self, data: PathBuf) {
        self.data.get_or_init(|| data);
    }

    fn locate(&self, ordinal: Ordinal, address: IpAddr) {
        self.addresses.send_if_modified(|addresses| addresses.insert(ordinal, address) != Some(address));
    }

    /// Waits until the primary at `ordinal` has what `is_enough` asks for, and returns that with its address.
    pub async fn supplier(
        &self,
        ordinal: Ordinal,
        is_enough: impl Fn(&Supply) -> bool,
    ) -> Option<(IpAddr, Supply)> {
        let supply =
            |heard: &BTreeMap<Ordinal, Heard>| heard.get(&ordinal)?.message.supply.clone().filter(&is_enough);
        let supply = supply(&*self.heard.subscribe().wait_for(|heard| supply(heard).is_some()).await.ok()?)?;
        Some((*self.addresses.borrow().get(&ordinal)?, supply))
    }
}
