//! Heartbeats between agents.
//!
//! Each agent dials every other by pod IP, over mutual TLS, and only writes: a
//! [`Message`] on each change and several times a second, as lines of JSON. So hearing an instance and
//! being heard by it are separate facts, as they are in a partition.

mod dial;
mod listen;
mod poolers;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use pgkeel_common::agent::pod::PEER_PORT;
use pgkeel_protocol::{Heartbeat, Ordinal, replica_cluster::ReplicaStatus};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    backup::{ArchiveProgress, PrimaryRequest},
    kube::{Cluster, services},
    postgres::replication::{
        handover::HandoverPhase,
        logical_slots::Announcement,
        topology::{PeerInfo, Topology, UpstreamInfo},
    },
    setup::Setup,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub beat: Heartbeat,
    pub node: String,
    /// The resourceVersion of the Secret that the sender holds.
    pub revision: String,
    #[serde(rename = "supply")]
    pub upstream_info: Option<UpstreamInfo>,
    /// From a primary that archives.
    #[serde(rename = "stock", skip_serializing_if = "Option::is_none")]
    pub archive_progress: Option<ArchiveProgress>,
    /// From an instance that takes a backup.
    #[serde(rename = "errand", skip_serializing_if = "Option::is_none")]
    pub primary_request: Option<PrimaryRequest>,
    /// From an instance of a standby cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<ReplicaStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logical_slots: Option<Announcement>,
    #[serde(default)]
    pub handover: HandoverPhase,
    /// Whether it reaches the API server, if it has asked lately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reaches_api: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub message: Arc<Message>,
    /// Counts messages, so that the reader can keep its own time.
    pub count: u64,
}

/// The instances to dial.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WantedPeers {
    pub heard: BTreeSet<Ordinal>,
    /// Their addresses are looked up until they are heard.
    pub missing: BTreeSet<Ordinal>,
}

#[derive(Default)]
pub struct Peers {
    pub outgoing: watch::Sender<Arc<Message>>,
    pub wanted: watch::Sender<WantedPeers>,
    pub heard: watch::Sender<BTreeMap<Ordinal, Heard>>,
    pub topology: Arc<Topology>,
}

impl Peers {
    pub async fn start(cluster: &Cluster, setup: &watch::Receiver<Arc<Setup>>) -> anyhow::Result<Arc<Self>> {
        let peers = Arc::new(Self::default());
        let listener = crate::probes::listen(PEER_PORT).await?;
        tokio::spawn(listen::accept(listener, peers.clone(), setup.clone(), cluster.me.ordinal));
        tokio::spawn(dial::discover(peers.clone(), cluster.clone()));
        tokio::spawn(dial::supervise(peers.clone(), setup.clone()));
        let (lost, lost_poolers) = watch::channel(BTreeSet::new());
        tokio::spawn(poolers::watch(peers.clone(), setup.clone(), lost));
        tokio::spawn(services::unlabel(cluster.clone(), lost_poolers, |names, it| names.pooler_pod(it)));
        Ok(peers)
    }

    fn locate(&self, ordinal: Ordinal, address: IpAddr) {
        self.topology
            .addresses
            .send_if_modified(|addresses| addresses.insert(ordinal, address) != Some(address));
    }

    pub fn receive(&self, message: Arc<Message>) {
        let ordinal = message.beat.member.ordinal;
        let info = PeerInfo {
            beat: message.beat.clone(),
            upstream_info: message.upstream_info.clone(),
            logical_slots: message.logical_slots.clone(),
            in_standby_cluster: message.standby.is_some(),
        };
        self.topology.heard.send_modify(|heard| drop(heard.insert(ordinal, Arc::new(info))));
        self.heard.send_modify(|heard| {
            let count = heard.get(&ordinal).map_or(0, |heard| heard.count).wrapping_add(1);
            heard.insert(ordinal, Heard { message, count });
        });
    }

    /// A peer that closes its connection after it said that it was leaving has left, and nobody need wait for it.
    pub fn disconnected(&self, last: &Arc<Message>) {
        let ordinal = last.beat.member.ordinal;
        let is_last =
            self.heard.borrow().get(&ordinal).is_some_and(|heard| Arc::ptr_eq(&heard.message, last));
        if is_last && last.beat.leaving {
            self.topology.heard.send_modify(|heard| drop(heard.remove(&ordinal)));
            self.heard.send_modify(|heard| drop(heard.remove(&ordinal)));
        }
    }
}
