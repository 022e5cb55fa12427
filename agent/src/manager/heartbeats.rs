//! Sends this instance's heartbeats, and times those of the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use pgkeel_protocol::Ordinal;
use tokio::sync::watch;

use super::clock::Since;
use crate::{
    channel::send_if_changed,
    kube::is_newer,
    peers::{Heard, Message, Peers, WantedPeers},
};

const INTERVAL: Duration = Duration::from_millis(250);

pub struct Heartbeats {
    peers: Arc<Peers>,
    heard: watch::Receiver<BTreeMap<Ordinal, Heard>>,
    counts: BTreeMap<Ordinal, Since<u64>>,
    sent_at: Duration,
}

#[derive(Default)]
pub struct PeerState {
    /// The last heartbeat of each instance that was heard within the timeout, and when it came.
    pub fresh: Vec<(Arc<Message>, Duration)>,
    /// The instances that were heard earlier, and did not leave.
    pub silent: BTreeSet<Ordinal>,
}

impl PeerState {
    /// Then the watch on the Secret may be dead.
    pub fn has_newer_secret(&self, own_revision: &str) -> bool {
        self.fresh.iter().any(|(message, _)| is_newer(&message.revision, own_revision))
    }
}

impl Heartbeats {
    pub fn new(peers: Arc<Peers>) -> Self {
        Self { heard: peers.heard.subscribe(), peers, counts: BTreeMap::new(), sent_at: Duration::ZERO }
    }

    pub async fn received(&mut self) {
        let _never_closed = self.heard.changed().await;
    }

    pub fn peers(&mut self, now: Duration, timeout: Duration) -> PeerState {
        let (heard, mut state) = (self.heard.borrow_and_update(), PeerState::default());
        self.counts.retain(|ordinal, _| heard.contains_key(ordinal));
        for (&ordinal, Heard { message, count }) in heard.iter() {
            match self.counts.entry(ordinal).or_default().note(*count, now) {
                age if age < timeout => state.fresh.push((message.clone(), now - age)),
                _ => drop(state.silent.insert(ordinal)),
            }
        }
        state
    }

    /// A change goes out at once. Returns the time until the next heartbeat is due.
    pub fn send(&mut self, message: Message, to: WantedPeers, now: Duration) -> Duration {
        if **self.peers.outgoing.borrow() != message || now >= self.sent_at + INTERVAL {
            self.peers.outgoing.send_replace(Arc::new(message));
            self.sent_at = now;
        }
        send_if_changed(&self.peers.wanted, to);
        self.sent_at + INTERVAL - now
    }
}
