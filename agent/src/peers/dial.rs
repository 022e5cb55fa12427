//! Finds the other agents, and speaks to them.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tokio_rustls::TlsConnector;

use super::Peers;
use crate::{
    kube::{Cluster, Pod, call},
    peer_link::{connect, send},
    setup::Setup,
};

const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);

/// A peer that is heard has told its address, so this is idle as a rule.
pub async fn discover(peers: Arc<Peers>, cluster: Cluster) {
    let mut wanted = peers.wanted.subscribe();
    while wanted.wait_for(|wanted| !wanted.missing.is_empty()).await.is_ok() {
        let missing = wanted.borrow().missing.clone();
        for ordinal in missing {
            let pod = call(cluster.api::<Pod>().get_opt(&cluster.me.names().pod(ordinal))).await;
            let address = pod.ok().flatten().and_then(|pod| pod.status?.pod_ip?.parse().ok());
            if let Some(address) = address.filter(|_| wanted.borrow().missing.contains(&ordinal)) {
                peers.locate(ordinal, address);
            }
        }
        sleep(LOOKUP_INTERVAL).await;
    }
}

/// Keeps one speaker running for each wanted address.
pub async fn supervise(peers: Arc<Peers>, setup: watch::Receiver<Arc<Setup>>) {
    let (mut wanted, mut addresses) = (peers.wanted.subscribe(), peers.topology.addresses.subscribe());
    let mut senders: HashMap<IpAddr, JoinHandle<()>> = HashMap::new();
    loop {
        let targets: BTreeSet<IpAddr> = {
            let (wanted, addresses) = (wanted.borrow_and_update(), addresses.borrow_and_update());
            wanted
                .heard
                .union(&wanted.missing)
                .filter_map(|ordinal| addresses.get(ordinal).copied())
                .collect()
        };
        senders.extract_if(|address, _| !targets.contains(address)).for_each(|(_, sender)| sender.abort());
        for address in targets {
            senders
                .entry(address)
                .or_insert_with(|| tokio::spawn(keep(address, peers.clone(), setup.clone())));
        }
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            Ok(()) = addresses.changed() => {}
            else => return,
        }
    }
}

async fn keep(address: IpAddr, peers: Arc<Peers>, setup: watch::Receiver<Arc<Setup>>) {
    loop {
        let connector = TlsConnector::from(setup.borrow().dial.clone());
        if let Err(error) = send_heartbeats(address, connector, &peers).await {
            tracing::debug!(%address, error = format!("{error:#}"), "cannot reach a peer");
        }
        sleep(RECONNECT_DELAY).await;
    }
}

async fn send_heartbeats(address: IpAddr, connector: TlsConnector, peers: &Peers) -> anyhow::Result<()> {
    let mut stream = connect(address, &connector, None).await?;
    let mut outgoing = peers.outgoing.subscribe();
    loop {
        let message = outgoing.borrow_and_update().clone();
        send(&mut stream, &*message).await?;
        outgoing.changed().await?;
    }
}
