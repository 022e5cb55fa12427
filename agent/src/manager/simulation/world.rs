//! The state of the nodes and of the API server.

use std::{rc::Rc, sync::Arc, time::Duration};

use pgkeel_protocol::{Durability, InstanceId, Ordinal, Pvc, PvcId, Record, Seen, Stored, Term, ha::Rewind};

use super::{
    faults::Fault,
    postgres::{Server, Wal},
    promises::Promises,
    random::Random,
};
use crate::{
    kube::{
        pod::PodReport,
        record::{Polling, RecordSnapshot},
    },
    manager::{
        database::{DatabaseRequests, DatabaseState},
        kubernetes::KubeRequests,
    },
    peers::{Message, Peers},
    setup::{Setup, example_setup},
};

/// Time passes in steps of this length, and a heartbeat takes at most one.
pub const STEP: Duration = Duration::from_millis(50);
pub const API_TIMEOUT: Duration = Duration::from_secs(3);

pub struct World {
    pub seed: u64,
    pub random: Random,
    pub now: Duration,
    pub longest: Duration,
    pub nodes: Vec<Node>,
    pub setup: Arc<Setup>,
    pub record: Rc<RecordSnapshot>,
    /// Each with its beginning.
    pub faults: Vec<(Fault, Duration)>,
    pub promises: Promises,
    pub counts: Counts,
    /// Of this round, for the report of a failure.
    pub history: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Counts {
    pub faults: usize,
    pub rewinds: usize,
    pub clones: usize,
    pub failed_clones: usize,
    pub longest_step: Duration,
}

#[derive(Default)]
pub struct Node {
    // On the volume.
    pub stored: Stored,
    pub wal: Option<Wal>,
    /// The end of the WAL that a power cut leaves.
    pub synced: u64,
    pub rewind: Option<(InstanceId, Rewind)>,
    /// The WAL that it needs next is gone.
    pub wal_is_gone: bool,

    pub server: Server,
    pub database: DatabaseState,
    pub next_sample: Duration,

    /// `None` while no agent runs.
    pub peers: Option<Arc<Peers>>,
    pub starts_at: Duration,
    pub asked_to_stop: bool,
    pub record: Rc<RecordSnapshot>,
    pub pvcs: Option<Vec<Pvc>>,
    /// When the last call to the API server ended, and whether it succeeded.
    pub last_call: Option<(Duration, bool)>,
    pub kube_requests: KubeRequests,
    pub database_requests: DatabaseRequests,
    pub report: PodReport,
    /// These rise with each change that wakes the manager.
    pub kube_version: u64,
    pub database_version: u64,
}

impl World {
    pub fn new(seed: u64, size: usize, durability: Durability, longest: Duration) -> Self {
        let mut setup = example_setup();
        (setup.config.instances, setup.config.durability) = (size as u16, durability);
        let node = |i| {
            let stored = Stored { id: InstanceId { nonce: 0, pvc: PvcId(i as u32) }, ..Stored::default() };
            Node { stored, ..Node::default() }
        };
        let mut world = Self {
            seed,
            random: Random(seed),
            now: Duration::ZERO,
            longest,
            nodes: (0..size).map(node).collect(),
            setup: Arc::new(setup),
            record: Rc::default(),
            faults: Vec::new(),
            promises: Promises::new(size),
            counts: Counts::default(),
            history: Vec::new(),
        };
        world.set_record(Seen::Empty);
        world
    }

    pub fn log(&mut self, event: String) {
        self.history.push(format!("{:>10.2?} {event}", self.now));
    }

    pub fn summary(&self) -> String {
        format!("{:.1} h, term {}, {:.0?}", self.now.as_secs_f64() / 3600.0, self.term(), self.counts)
    }

    pub fn current(&self) -> Option<&Record> {
        if let Seen::Holds(record) = &self.record.seen { Some(record) } else { None }
    }

    pub fn term(&self) -> Term {
        self.current().map(|record| record.term).unwrap_or_default()
    }

    pub fn primary(&self) -> Option<usize> {
        Some(self.current()?.primary()?.ordinal.0.into())
    }

    pub fn set_record(&mut self, seen: Seen) {
        let mut snapshot = RecordSnapshot::default();
        snapshot.seen = seen;
        self.record = Rc::new(snapshot);
    }

    pub fn may_start(&self, i: usize) -> bool {
        self.now >= self.nodes[i].starts_at
            && !self.has(Fault::PowerCut(i))
            && !self.has(Fault::PowerCutOfAll)
    }

    pub fn start_agent(&mut self, i: usize) -> (Arc<Peers>, Stored) {
        let node = &mut self.nodes[i];
        (node.peers.insert(Arc::default()).clone(), node.stored.clone())
    }

    /// PostgreSQL dies with its container. Only the volume is left.
    pub fn kill_agent(&mut self, i: usize) {
        let starts_at = self.now + self.random.between(Duration::from_millis(500), Duration::from_secs(10));
        let Node { stored, wal, synced, rewind, wal_is_gone, .. } = std::mem::take(&mut self.nodes[i]);
        self.nodes[i] = Node { stored, wal, synced, rewind, wal_is_gone, starts_at, ..Node::default() };
        self.promises.agent_died(i);
    }

    pub fn deliver_heartbeat(&mut self, from: usize, last: &mut Arc<Message>, has_exited: bool) {
        let Some(message) = self.nodes[from].peers.as_ref().map(|peers| peers.outgoing.borrow().clone())
        else {
            return;
        };
        let is_new = !Arc::ptr_eq(&std::mem::replace(last, message.clone()), &message);
        for to in (0..self.nodes.len())
            .filter(|&to| (is_new || has_exited) && to != from && self.can_connect(from, to))
        {
            let Some(peers) = &self.nodes[to].peers else { continue };
            peers.receive(message.clone());
            if has_exited {
                peers.disconnected(&message);
            }
        }
    }

    pub fn advance(&mut self) {
        self.now += STEP;
        for i in 0..self.nodes.len() {
            self.run_postgres(i);
            self.sample(i);
            self.watch_api(i);
        }
    }

    fn watch_api(&mut self, i: usize) {
        let (is_reached, now) = (self.reaches_api(i), self.now);
        let pvc = |(j, node): (usize, &Node)| Pvc { ordinal: Ordinal(j as u16), id: node.stored.id.pvc };
        let pvcs = match self.nodes[i].kube_requests.pvcs {
            Some(_) if is_reached => Some(self.nodes.iter().enumerate().map(pvc).collect()),
            Some(_) => self.nodes[i].pvcs.clone(),
            None => None,
        };
        let node = &mut self.nodes[i];
        if is_reached && !Rc::ptr_eq(&node.record, &self.record) {
            (node.record, node.kube_version) = (self.record.clone(), node.kube_version + 1);
        }
        if pvcs != node.pvcs {
            (node.pvcs, node.kube_version) = (pvcs, node.kube_version + 1);
        }
        let has_failed = node.last_call.is_some_and(|(_, succeeded)| !succeeded);
        let interval = match node.kube_requests.polling {
            Polling::Never => return,
            Polling::Slow if is_reached && !has_failed => Duration::from_millis(5500),
            _ if is_reached => Duration::from_millis(500),
            _ => API_TIMEOUT + Duration::from_millis(500),
        };
        if node.last_call.is_none_or(|(at, _)| now >= at + interval) {
            node.last_call = Some((now, is_reached));
        }
    }
}
