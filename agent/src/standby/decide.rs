//! The next step of a standby cluster's instance. Pure.
//!
//! Nobody writes, so two leaders for a moment do no harm. What must hold is that no copy is given up unless a
//! better one is at hand, and that the promotion is one write, which nothing here undoes.

use std::cmp::Reverse;

use pgkeel_common::agent::standby::NO_TIMELINE;
use pgkeel_protocol::{
    Cause, Election, Heartbeat, Lead, Member, Ordinal, Policy, Record, Request, Seen, SystemId,
};

use super::copy_state::Fault;
use crate::peers::Note;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peer {
    pub beat: Heartbeat,
    pub note: Note,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub own: Peer,
    /// The others that were heard within the time-out, and are still part of a standby cluster.
    pub peers: Vec<Peer>,
    pub policy: Policy,
    pub lead: Seen,
    /// The spec has a source.
    pub follows: bool,
    /// The spec had one, so the cluster must not start empty, even if no instance has led it yet.
    pub promotes: bool,
    /// The protocol's own record exists.
    pub promoted: bool,
    pub server: Server,
    /// The source's database, if it answers and can be followed.
    pub offered: Option<SystemId>,
    /// That source has just shown that it holds all that this copy does.
    pub is_superseded: bool,
    pub fault: Option<Fault>,
    /// The instances that have a volume, while [`Self::needs_every_volume`] and once they are known.
    pub volumes: Option<Vec<Ordinal>>,
    pub rebuild: bool,
    /// It was asked to stop, and has tried to hand over for long enough.
    pub overdue: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Server {
    #[default]
    Stopped,
    /// It hangs, or needs higher limits.
    Spent,
    /// It runs, and is not told to stream from where it should.
    Astray,
    Aimed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Compare-and-swap the lead.
    Name(Record),
    /// Replace the data with a copy of the source, which must be this database.
    Copy(SystemId),
    /// The same under a new id, even if the source lacks commits of this copy. The others then give theirs up.
    Rebuild(SystemId),
    /// Mark the data as erasable, under a new id.
    Discard,
    Clone(Ordinal),
    Start,
    Aim,
    Stop,
    /// Take the last WAL, and swap the lead for this leader record.
    Promote(Record),
    /// Go on in the failover protocol.
    Enter,
    Exit,
}

impl Step {
    /// Whether this running step is abandoned. The short ones never are.
    pub fn is_stale(&self, view: &View) -> bool {
        match self {
            Self::Copy(_) if view.own.note.copy.has_diverged() => true,
            Self::Rebuild(_) if !view.rebuild => true,
            Self::Copy(_) | Self::Rebuild(_) => view.own.beat.leaving || view.promoted || !view.leads(),
            Self::Clone(from) => view.own.beat.leaving || view.leader() != Some(*from),
            Self::Promote(first) if !is_forced(first) => {
                let overruled = view.policy.forced_failover.is_some_and(|it| it.term.plus(1) == first.term);
                view.own.beat.leaving || overruled || view.leads() && view.promotion_waits()
            }
            Self::Promote(_) => view.own.beat.leaving,
            _ => false,
        }
    }

    pub fn copies_source(&self) -> bool {
        matches!(self, Self::Copy(_) | Self::Rebuild(_))
    }
}

/// Whether someone has accepted that this promotion may lose commits.
pub fn is_forced(first: &Record) -> bool {
    first.election().is_some_and(|election| election.cause == Cause::Forced)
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
        self.leads() || leader.is_some_and(|it| it.beat.answers || it.note.recovers || !self.own.beat.answers)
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
    pub fn needs_every_volume(&self) -> bool {
        !self.promoted && (self.lead == Seen::Empty || self.leads() && !self.own.beat.data.is_whole())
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
        Some(self.volumes.as_ref()?.iter().copied().filter(|&ordinal| !is_cleared(ordinal)).collect())
    }

    fn awaits_nobody(&self) -> bool {
        self.awaited().is_some_and(|awaited| awaited.is_empty())
    }

    fn has_copy(&self, peer: &Peer) -> bool {
        peer.beat.data.is_whole() && !self.is_foreign(peer)
    }

    fn is_rebuilt(&self) -> bool {
        self.rebuild && !self.own.note.streams
    }

    fn promotion_waits(&self) -> bool {
        self.fault.is_some() || self.is_rebuilt()
    }

    /// A copy that a rebuild has given up may have more WAL than the new one, and would win the first election.
    fn may_have_given_up_copies(&self) -> bool {
        let rebuilds = self.own.note.copy.rebuilds;
        let is_given_up = |peer: &Peer| self.has_copy(peer) && peer.note.copy.rebuilds < rebuilds;
        rebuilds > 0
            && (self.peers.len() + 1 < self.policy.instances.into() || self.peers.iter().any(is_given_up))
    }

    /// The first leader record. An election without a last primary hears every claim, and picks the most WAL.
    fn promotion(&self, cause: Cause) -> Step {
        let own = self.own.beat.member;
        let election = Election { cause, last: None, final_position: None, target: Some(own.ordinal) };
        Step::Promote(Record { system: None, lead: Lead::Election(election), ..self.naming(own) })
    }

    fn is_forced(&self) -> bool {
        self.asked(self.policy.forced_failover)
            .is_some_and(|it| it.target == Some(self.own.beat.member.ordinal))
    }

    fn asked(&self, request: Option<Request>) -> Option<Request> {
        request.filter(|request| self.record().is_some_and(|record| record.term == request.term))
    }

    /// The lead of the next term, which is above all that anyone remembers.
    fn naming(&self, leader: Member) -> Record {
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

pub fn decide(view: &View) -> Option<Step> {
    let (own, stop) = (&view.own.beat, (view.server != Server::Stopped).then_some(Step::Stop));
    if own.leaving {
        let handover = hand_over(view, None).filter(|_| view.leads() && !view.overdue);
        return handover.or(stop).or(Some(Step::Exit));
    }
    if view.promoted || !view.follows && !view.promotes && view.lead == Seen::Empty {
        // With a source in the spec, the record is an earlier cluster's, or the spec here is out of date.
        return stop.or((!view.follows).then_some(Step::Enter));
    }
    if view.is_foreign(&view.own) {
        return stop;
    }
    match (view.server, own.data.is_whole()) {
        (Server::Stopped, true) => Some(Step::Start),
        (Server::Astray, true) => Some(Step::Aim),
        (Server::Spent, _) | (Server::Astray | Server::Aimed, false) => stop,
        _ if !view.follows && view.is_forced() && own.answers => Some(view.promotion(Cause::Forced)),
        _ if view.leads() => lead(view, view.record()?),
        _ if takes_over(view) => Some(Step::Name(view.naming(own.member))),
        _ => follow(view),
    }
}

fn lead(view: &View, record: &Record) -> Option<Step> {
    let own = &view.own.beat;
    if record.system.is_none() && own.data.is_whole() {
        return Some(Step::Name(Record { term: record.term, ..view.naming(own.member) }));
    }
    if view.is_rebuilt() {
        return view.offered.map(Step::Rebuild);
    }
    if !own.data.is_whole() {
        let heir = view.peers.iter().filter(|it| view.has_copy(it) && it.beat.answers && !it.beat.leaving);
        let handover = heir.max_by_key(rank).map(|heir| Step::Name(view.naming(heir.beat.member)));
        return handover.or(view.offered.filter(|_| view.follows && view.awaits_nobody()).map(Step::Copy));
    }
    if !view.follows {
        let waits = view.promotion_waits()
            || view.may_have_given_up_copies()
            || view.asked(view.policy.forced_failover).is_some();
        return (own.answers && !waits).then(|| view.promotion(Cause::Switchover));
    }
    let switchover = view.asked(view.policy.switchover).and_then(|request| hand_over(view, request.target));
    let loses_nothing = view.fault == Some(Fault::WalGone) && view.is_superseded;
    switchover.or(view.offered.filter(|_| loses_nothing).map(Step::Copy))
}

fn follow(view: &View) -> Option<Step> {
    let leader = view.leading_peer().filter(|leader| leader.beat.answers && !leader.beat.leaving)?;
    if !view.own.beat.data.is_whole() {
        return Some(Step::Clone(leader.beat.member.ordinal));
    }
    let own = &view.own.note.copy;
    // A leader that does not stream may hold less than this copy does.
    let is_behind = view.fault == Some(Fault::WalGone) && leader.note.streams && !own.has_diverged();
    (view.rebuild || is_behind || leader.note.copy.rebuilds > own.rebuilds).then_some(Step::Discard)
}

fn rank(peer: &&Peer) -> impl Ord + use<> {
    let Peer { beat, note } = peer;
    (beat.answers, beat.data.is_whole(), note.copy.rebuilds, note.replayed, Reverse(beat.member.ordinal))
}

fn hand_over(view: &View, target: Option<Ordinal>) -> Option<Step> {
    let fit = |peer: &&Peer| {
        peer.note.streams && !peer.beat.leaving && target.is_none_or(|it| it == peer.beat.member.ordinal)
    };
    view.peers.iter().filter(fit).max_by_key(rank).map(|heir| Step::Name(view.naming(heir.beat.member)))
}

fn takes_over(view: &View) -> bool {
    let own = &view.own.beat;
    if view.is_forced() {
        return own.answers;
    }
    let others = || view.peers.iter().filter(|peer| !peer.beat.leaving && !view.is_foreign(peer));
    let lost = own.lost_primary && others().all(|peer| peer.beat.lost_primary || !peer.beat.answers);
    let vacant = match &view.lead {
        Seen::Unknown => false,
        Seen::Empty => {
            view.awaits_nobody() && (lost || view.peers.len() + 1 >= usize::from(view.policy.instances))
        }
        // A promotion must not wait for a leader that may never return.
        Seen::Holds(_) => lost && (view.policy.failover_enabled || !view.follows),
    };
    vacant && others().all(|peer| rank(&peer) < rank(&&view.own))
}
