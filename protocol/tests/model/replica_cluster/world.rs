//! The source, the volumes and the leader ConfigMap, and the faults that can strike them.

use pgkeel_protocol::{
    Data, InstanceId, Member, Policy, Record, Relation, Request, Seen, SystemId, Term,
    replica_cluster::{CopyState, Step},
};

use crate::world::ordinal;

pub const SYSTEM: SystemId = SystemId(1);

/// One commit. No two have the same `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Commit {
    pub timeline: u8,
    pub id: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Upstream {
    Nothing,
    Source,
    Peer(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub data: Data,
    pub nonce: u32,
    pub log: Vec<Commit>,
    pub copy: CopyState,
    /// The WAL that it needs next is gone.
    pub wal_is_gone: bool,
    /// `None` while PostgreSQL is stopped.
    pub upstream: Option<Upstream>,
    /// With the version of the ConfigMap that it was decided on.
    pub running: Option<(Step, u8)>,
    pub leaving: bool,
    pub down: bool,
    /// It reaches the API server and the source, and no peer.
    pub apart: bool,
    /// The failover protocol has taken over.
    pub entered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub nodes: Vec<Node>,
    pub source: Vec<Commit>,
    pub source_is_down: bool,
    pub source_went_back: bool,
    pub has_source: bool,
    pub policy: Policy,
    pub rebuild: Option<Member>,
    pub lead: Seen,
    pub promotion: Option<Record>,
    pub version: u8,
    pub budget: u8,
    pub breach: Option<Breach>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Breach {
    /// Nobody asked for a rebuild, and a commit is now nowhere.
    Erased,
    /// The leader took the source's data, although another volume has commits that the source lacks.
    CopyHidden,
    /// The lead was written after the promotion, or there were two promotions.
    PromotionUndone,
    /// A copy that a rebuild has given up could win the first election.
    GivenUpCopyRemains,
    StartsEmpty,
    /// No fault lasts, nobody can act, and yet an instance neither streams nor has a reason that a user must act on.
    Unsettled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Commit,
    /// The source loses its last commit, and goes on with another: on a new timeline, or on the same.
    SourceGoesBack {
        forks: bool,
    },
    SourceDown,
    WalGone(usize),
    Down(usize),
    Apart(usize),
    Leave(usize),
    Wipe(usize),
    DeleteLead,
    Promote,
    Switchover(usize),
    Force(usize),
    Rebuild(usize),
}

impl World {
    pub fn new(size: usize, budget: u8) -> Self {
        Self {
            nodes: vec![Node::default(); size],
            source: vec![Commit { timeline: 1, id: 0 }, Commit { timeline: 1, id: 1 }],
            source_is_down: false,
            source_went_back: false,
            has_source: true,
            policy: Policy { instances: size as u16, failover_enabled: true, ..Policy::default() },
            rebuild: None,
            lead: Seen::Empty,
            promotion: None,
            version: 0,
            budget,
            breach: None,
        }
    }

    pub fn member(&self, i: usize) -> Member {
        Member { ordinal: ordinal(i), id: InstanceId { nonce: self.nodes[i].nonce, ..InstanceId::default() } }
    }

    pub fn record(&self) -> Option<&Record> {
        if let Seen::Holds(record) = &self.lead { Some(record) } else { None }
    }

    pub fn leader(&self) -> Option<usize> {
        Some(self.record()?.primary()?.ordinal.0.into())
    }

    pub fn term(&self) -> Term {
        self.record().map(|record| record.term).unwrap_or_default()
    }

    pub fn hears(&self, i: usize, j: usize) -> bool {
        let (one, other) = (&self.nodes[i], &self.nodes[j]);
        i != j && !one.apart && !other.apart && !other.down && !other.entered
    }

    pub fn relation(upstream: &[Commit], copy: &[Commit]) -> Relation {
        let timeline = |log: &[Commit]| log.last().map(|commit| commit.timeline);
        match upstream.starts_with(copy) {
            true => Relation::Includes,
            false if copy.starts_with(upstream) => Relation::Lags,
            false if timeline(upstream) == timeline(copy) => Relation::RolledBack,
            false => Relation::Forked,
        }
    }

    /// The WAL of the server that this instance can connect to.
    pub fn upstream_log(&self, i: usize) -> Option<&[Commit]> {
        match self.nodes[i].upstream? {
            Upstream::Source if !self.source_is_down => Some(&self.source),
            Upstream::Peer(j) if self.hears(i, j) && self.nodes[j].upstream.is_some() => {
                Some(&self.nodes[j].log)
            }
            _ => None,
        }
    }

    pub fn streams(&self, i: usize) -> bool {
        let node = &self.nodes[i];
        node.data.is_complete()
            && !node.wal_is_gone
            && self.upstream_log(i).is_some_and(|log| log.starts_with(&node.log))
    }

    pub fn stream(&mut self, i: usize) {
        if let Some(log) = self.upstream_log(i).filter(|_| self.streams(i)) {
            self.nodes[i].log = log.to_vec();
        }
    }

    pub fn all_stream(&self) -> bool {
        (0..self.nodes.len()).all(|i| self.streams(i) && self.nodes[i].log == self.source)
    }

    /// Whether it is right that nothing happens.
    pub fn is_settled(&self) -> bool {
        let any = |holds: &dyn Fn(&Node) -> bool| self.nodes.iter().any(holds);
        let fault_lasts = self.source_is_down || any(&|node| node.down || node.apart);
        // The others still report a divergence when the only copy that had the lost commits is wiped.
        let is_reported = self.source_went_back && any(&|node| node.copy.has_diverged());
        let has_diverged = is_reported || any(&|node| !self.source.starts_with(&node.log));
        let cannot_promote = any(&|node| node.wal_is_gone) || !any(&|node| node.data.is_complete());
        match self.has_source {
            _ if fault_lasts || has_diverged => true,
            true => self.all_stream(),
            false => cannot_promote || !any(&|node| !node.entered),
        }
    }

    pub fn possible_faults(&self) -> Vec<Fault> {
        use Fault::*;
        if self.budget == 0 || self.promotion.is_some() {
            return Vec::new();
        }
        let mut faults = vec![Commit, SourceDown, DeleteLead, Promote];
        faults.extend([false, true].map(|forks| SourceGoesBack { forks }));
        for (i, node) in self.nodes.iter().enumerate() {
            faults.extend([Down, Apart, Leave, Wipe, Switchover, Force, Rebuild].map(|fault| fault(i)));
            faults.extend(node.data.is_complete().then_some(WalGone(i)));
        }
        faults
    }

    pub fn inject(&mut self, fault: Fault) {
        self.budget -= 1;
        let (timeline, id) = (self.source[self.source.len() - 1].timeline, 10 + self.budget);
        let term = self.term();
        let request = |i| Some(Request { term, target: Some(ordinal(i)) });
        match fault {
            Fault::Commit => self.source.push(Commit { timeline, id }),
            Fault::SourceGoesBack { forks } => {
                self.source_went_back = true;
                self.source.pop();
                self.source.push(Commit { timeline: timeline + u8::from(forks), id });
            }
            Fault::SourceDown => self.source_is_down = true,
            Fault::WalGone(i) => self.nodes[i].wal_is_gone = true,
            Fault::Down(i) => self.stop_agent(i),
            Fault::Apart(i) => self.nodes[i].apart = true,
            Fault::Leave(i) => self.nodes[i].leaving = true,
            Fault::Wipe(i) => self.nodes[i] = Node { nonce: self.nodes[i].nonce + 1, ..Node::default() },
            Fault::DeleteLead => (self.lead, self.version) = (Seen::Empty, self.version + 1),
            Fault::Promote => self.has_source = false,
            Fault::Switchover(i) => self.policy.switchover = request(i),
            Fault::Force(i) => self.policy.forced_failover = request(i),
            Fault::Rebuild(i) => self.rebuild = Some(self.member(i)),
        }
    }

    pub fn stop_agent(&mut self, i: usize) {
        let node = &mut self.nodes[i];
        (node.down, node.leaving, node.upstream, node.running) = (true, false, None, None);
    }

    pub fn repair(&mut self) {
        self.source_is_down = false;
        self.nodes.iter_mut().for_each(|node| (node.down, node.apart) = (false, false));
    }
}
