//! What an instance of a standby cluster observes.

use serde::{Deserialize, Serialize};

use super::{CopyState, Fault, NO_TIMELINE, Step};
use crate::{
    Cause, Election, Heartbeat, Lead, Lsn, Member, Ordinal, Policy, Record, Request, Seen, SystemId,
};

/// What it adds to its heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaStatus {
    /// From the source if it is the leader, and else from the leader.
    pub streams: bool,
    /// It does not answer yet, and is starting or replaying.
    pub recovers: bool,
    pub replayed: Lsn,
    /// The superuser that its agent logs in as, and that the others may stream as.
    pub role: String,
    pub copy: CopyState,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peer {
    pub beat: Heartbeat,
    pub status: ReplicaStatus,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub own: Peer,
    /// The others that were heard within the timeout, and are still part of a standby cluster.
    pub peers: Vec<Peer>,
    pub policy: Policy,
    pub lead: Seen,
    /// The spec has a source.
    pub has_source: bool,
    /// The spec had one, so the cluster must not start empty, even if no instance has led it yet.
    pub promotion_requested: bool,
    /// The protocol's own record exists.
    pub promoted: bool,
    pub server: Server,
    /// The source's database, if it answers and can be followed.
    pub source_system: Option<SystemId>,
    /// That source has just shown that it holds all that this copy does.
    pub source_includes_copy: bool,
    pub fault: Option<Fault>,
    /// The instances that have a volume, while [`Self::needs_every_pvc`] and once they are known.
    pub pvcs: Option<Vec<Ordinal>>,
    pub rebuild: bool,
    /// It was asked to stop, and has tried to hand over for long enough.
    pub handover_timed_out: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Server {
    #[default]
    Stopped,
    /// It hangs, or needs higher limits.
    NeedsRestart,
    /// It runs, and is not told to stream from where it should.
    WrongUpstream,
    Running,
}

impl View {
    pub fn record(&self) -> Option<&Record> {
        if let Seen::Holds(record) = &self.lead { Some(record) } else { None }
    }

    pub fn leader(&self) -> Option<Ordinal> {
        Some(self.record()?.primary()?.ordinal)
    }

    pub fn leads(&self) -> bool {
        self.leader() == Some(self.own.beat.member.ordinal)
    }

    pub fn leading_peer(&self) -> Option<&Peer> {
        self.peers.iter().find(|peer| Some(peer.beat.member.ordinal) == self.leader())
    }

    /// A leader that does not serve yet is of use while it recovers, and to an instance that could do no better.
    pub fn has_useful_leader(&self) -> bool {
        let leader = self.leading_peer().filter(|leader| !self.is_foreign(leader));
        self.leads()
            || leader.is_some_and(|it| it.beat.answers || it.status.recovers || !self.own.beat.answers)
    }

    /// The database that the cluster has a copy of.
    pub fn system(&self) -> Option<SystemId> {
        self.record().and_then(|record| record.system).or(self.own.beat.data.system())
    }

    pub fn is_foreign(&self, peer: &Peer) -> bool {
        peer.beat.data.system().is_some_and(|system| Some(system) != self.system())
            && self.record().is_some_and(|record| record.system.is_some())
    }

    /// Whether its next step would put the source's data in front of what the other volumes hold. One of them may
    /// have been promoted, or have commits that the source has given up.
    pub fn needs_every_pvc(&self) -> bool {
        !self.promoted && (self.lead == Seen::Empty || self.leads() && !self.own.beat.data.is_complete())
    }

    /// The instances whose volumes stand in the way of that step. `None` until the volumes are known.
    pub fn awaited(&self) -> Option<Vec<Ordinal>> {
        let is_cleared =
            |ordinal: Ordinal| match self.peers.iter().find(|it| it.beat.member.ordinal == ordinal) {
                _ if ordinal == self.own.beat.member.ordinal => true,
                Some(peer) => !self.leads() || !self.has_copy(peer),
                // A volume that was scaled away was heard when the lead was first named.
                None => self.leads() && ordinal.0 >= self.policy.instances,
            };
        Some(self.pvcs.as_ref()?.iter().copied().filter(|&ordinal| !is_cleared(ordinal)).collect())
    }

    /// Why this copy cannot stream. `has_forked` says that it has learned of a timeline that left its own.
    pub fn current_fault(&self, wal_is_gone: bool, has_forked: bool) -> Option<Fault> {
        let (copy, forked) = (&self.own.status.copy, has_forked.then_some(Fault::Forked));
        match self.leads() {
            true => copy.fault.or(forked),
            false if wal_is_gone && copy.has_diverged() => copy.fault,
            false => forked.or(wal_is_gone.then_some(Fault::WalGone)),
        }
    }

    pub(super) fn awaits_nobody(&self) -> bool {
        self.awaited().is_some_and(|awaited| awaited.is_empty())
    }

    pub(super) fn has_copy(&self, peer: &Peer) -> bool {
        peer.beat.data.is_complete() && !self.is_foreign(peer)
    }

    pub(super) fn is_rebuilt(&self) -> bool {
        self.rebuild && !self.own.status.streams
    }

    pub(super) fn promotion_waits(&self) -> bool {
        self.fault.is_some() || self.is_rebuilt()
    }

    /// A copy that a rebuild has given up may have more WAL than the new one, and would win the first election.
    pub(super) fn may_have_given_up_copies(&self) -> bool {
        let rebuilds = self.own.status.copy.rebuilds;
        let is_given_up = |peer: &Peer| self.has_copy(peer) && peer.status.copy.rebuilds < rebuilds;
        rebuilds > 0
            && (self.peers.len() + 1 < self.policy.instances.into() || self.peers.iter().any(is_given_up))
    }

    /// The first leader record. An election without a last primary hears every PVC, and picks the most WAL.
    pub(super) fn promotion(&self, cause: Cause) -> Step {
        let own = self.own.beat.member;
        let election = Election { cause, last: None, final_position: None, target: Some(own.ordinal) };
        Step::Promote(Record { system: None, lead: Lead::Election(election), ..self.lead_for(own) })
    }

    pub(super) fn is_forced(&self) -> bool {
        self.current_request(self.policy.forced_failover)
            .is_some_and(|it| it.target == Some(self.own.beat.member.ordinal))
    }

    pub(super) fn current_request(&self, request: Option<Request>) -> Option<Request> {
        request.filter(|request| self.record().is_some_and(|record| record.term == request.term))
    }

    /// The lead of the next term, which is above all that anyone remembers.
    pub(super) fn lead_for(&self, leader: Member) -> Record {
        let heard = self.peers.iter().chain([&self.own]).map(|peer| peer.beat.term);
        let term = heard.chain(self.record().map(|record| record.term)).max().unwrap_or_default();
        Record {
            system: self.system(),
            serial: self.record().map(|record| record.serial).unwrap_or_default().plus(1),
            term: term.plus(1),
            timeline: NO_TIMELINE,
            durability: self.policy.durability,
            lead: Lead::Primary(leader),
            voters: Vec::new(),
        }
    }
}
