//! An open election: fence, report, catch up, and win with proof.

use std::cmp::Reverse;

use super::{
    Instance, lost_record,
    quorum::{Proof, Quorum},
};
use crate::{
    Cause, Data, Durability, Election, Heartbeat, Lead, MAX_VOTERS, Member, Position, Record, Stance,
    ha::{Age, Decision, Health, Server, Step, Wait, machine::Wal},
};

/// How far a winner leaps ahead when it is forced over a lost record. An absent instance may have seen
/// later terms and timelines, and must still take this record for the newer one when it returns.
const SKIPPED_TERMS: u32 = 100;
const SKIPPED_SERIALS: u64 = 1_000_000;

pub(super) fn decide(instance: Instance, record: &Record, election: Election) -> Decision {
    let Instance { machine, view } = instance;
    let own = machine.heartbeat(view);
    let quorum = Quorum::new(instance, record, election, &own);
    let proof = quorum.proof();

    let needed = machine.stored.data.is_complete() && view.peers.iter().any(|peer| !peer.beat.leaving);
    if let Some(leave) = instance.leave().filter(|_| !needed || view.leaving >= Some(Age::Overdue)) {
        return leave;
    }
    let creates = matches!(proof, Proof::Empty(first) if first == machine.ordinal);
    match machine.stored.data {
        Data::Absent if creates && machine.stored.rewindable => {
            return instance.store(|stored| stored.rewindable = false);
        }
        Data::Absent if creates => return instance.stop().unwrap_or(Step::Initialise.into()),
        Data::Fresh(_) if creates => {}
        // A peer has seen this instance's winning write before its answer came. A stop would abandon it.
        Data::Fresh(system) if view.peers.iter().any(|peer| peer.beat.system == Some(system)) => {
            return wait(instance, record, &quorum, proof);
        }
        Data::Absent | Data::Fresh(_) => {
            return instance.stop().unwrap_or_else(|| wait(instance, record, &quorum, proof));
        }
        Data::Complete(_) => {}
    }
    let Some(position) = own.fenced_at() else { return Step::Fence.into() };

    if machine.server == Server::Stopped {
        // The last primary is rarely needed, and its recovery would slow the others down.
        let stands_by =
            election.last == Some(own.member) && view.lead_age < Age::Brief && !view.peers.is_empty();
        return if stands_by { Wait::Progress.into() } else { Step::StartFenced.into() };
    }
    let candidate = Candidate { instance, record, election, quorum: &quorum, position };
    let wins = candidate.wins(&proof);
    if let Some(fetch) = candidate.fetch(&proof).filter(|_| !wins && !matches!(machine.wal, Wal::Fetched(_)))
    {
        return fetch.into();
    }
    if machine.wal != Wal::Fenced(position) {
        return Step::Fence.into();
    }
    if wins {
        instance.write(candidate.winning_record(&proof))
    } else {
        wait(instance, record, &quorum, proof)
    }
}

fn wait(instance: Instance, record: &Record, quorum: &Quorum, proof: Proof) -> Decision {
    let lost = record.last_primary().is_none();
    let wait = match proof {
        // The proof rests on the PVCs, so each of these waits must keep them in view.
        Proof::Missing(wait) if lost => wait,
        Proof::Empty(first) => Wait::Awaited(vec![first]),
        Proof::Reach(goal) if lost => Wait::Awaited(quorum.at_or_beyond(goal)),
        _ if instance.view.lead_age < Age::Overdue => Wait::Progress,
        Proof::Missing(wait) => wait,
        Proof::Reach(goal) if quorum.at_or_beyond(goal).is_empty() => quorum.awaited(),
        Proof::Reach(_) => Wait::Progress,
    };
    if wait == Wait::Progress { wait.into() } else { lost_record::or_wait(instance, record, wait) }
}

/// A fenced instance with a running PostgreSQL.
struct Candidate<'a> {
    instance: Instance<'a>,
    record: &'a Record,
    election: Election,
    quorum: &'a Quorum<'a>,
    position: Position,
}

impl Candidate<'_> {
    fn me(&self) -> Member {
        self.instance.machine.member()
    }

    fn age(&self) -> Age {
        self.instance.view.lead_age
    }

    fn is_forced(&self) -> bool {
        self.election.cause == Cause::Forced && self.election.target == Some(self.me().ordinal)
    }

    /// Safety rests on reaching the proof alone. The rest picks a good winner, and gives way with time.
    fn wins(&self, proof: &Proof) -> bool {
        let view = self.instance.view;
        // A standby that cannot take a snapshot answers only after its promotion.
        let able = view.leaving.is_none() && (view.postgres == Health::Answers || self.age() >= Age::Twice);
        able && match *proof {
            Proof::Empty(_) => true,
            _ if self.is_forced() && self.age() >= Age::Overdue => true,
            Proof::Reach(goal) if self.gives_way() || self.another_needs_no_reindex(goal) => false,
            Proof::Reach(goal) => self.position >= goal && (self.age() >= Age::Twice || self.is_chosen(goal)),
            Proof::Missing(_) => false,
        }
    }

    /// The last primary holds every commit, so it needs no other report to win. If it is cut off from its voters, it
    /// would win before them and then have no standby for its commits. So it waits for three timeouts.
    fn gives_way(&self) -> bool {
        let voters = self.record.guarantors();
        self.election.last == Some(self.me())
            && self.election.target != Some(self.me().ordinal)
            && !voters.is_empty()
            && voters.iter().all(|&voter| self.instance.view.peer(voter).is_none())
            && self.age() < Age::Thrice
    }

    /// Rebuilding indexes can take hours, so any instance that needs none, and can reach the proof, goes first.
    fn another_needs_no_reindex(&self, goal: Position) -> bool {
        let Instance { machine, view } = self.instance;
        let can_lead = |beat: &Heartbeat| {
            beat.data == machine.stored.data
                && beat.healthy
                && !beat.leaving
                && beat.fenced_at().is_none_or(|theirs| theirs >= goal || self.can_serve(theirs))
        };
        view.collation_changed
            && view.peers.iter().any(|peer| !peer.beat.collation_changed && can_lead(&peer.beat))
    }

    fn is_chosen(&self, goal: Position) -> bool {
        let is_first = self.quorum.ranked(goal).first().is_none_or(|(beat, _)| beat.member == self.me());
        if !is_first || self.age() >= Age::Overdue {
            return is_first && (self.election.cause != Cause::Forced || self.is_forced());
        }
        let others = || {
            let beats = self.instance.view.peers.iter().map(|peer| &peer.beat);
            beats.filter(|beat| beat.data == self.instance.machine.stored.data && !beat.leaving)
        };
        let reported = |beat: &Heartbeat| beat.fenced_at().filter(|_| beat.is_in(self.record));
        let target_comes = others().any(|beat| Some(beat.member.ordinal) == self.election.target);
        let one_may_be_ahead = self.age() < Age::Brief
            && others().any(|beat| reported(beat).is_none() && Some(beat.member) != self.election.last);
        let voter_comes = self.record.durability != Durability::Asynchronous
            && self.voters().is_empty()
            && others().any(|beat| reported(beat).is_none_or(|theirs| self.can_serve(theirs)));
        !(target_comes || one_may_be_ahead || voter_comes)
    }

    fn can_serve(&self, theirs: Position) -> bool {
        theirs <= self.position && self.instance.machine.history.includes(theirs)
    }

    /// Catches up with the likely winner, to become its voter or to win in its place.
    fn fetch(&self, proof: &Proof) -> Option<Step> {
        let floor = match *proof {
            Proof::Reach(goal) => goal,
            Proof::Missing(_) if self.is_forced() => self.position,
            Proof::Missing(_) | Proof::Empty(_) => return None,
        };
        let (source, goal) = *self.quorum.ranked(floor).first()?;
        let same_database = source.data == self.instance.machine.stored.data;
        let is_behind = goal > self.position && source.history.includes(self.position);
        (same_database && is_behind && !self.keeps_position(source))
            .then_some(Step::Fetch { from: source.member.ordinal, goal })
    }

    /// Over a lost record the proof is the highest report. If the source lost its volume just after a fetch, a third
    /// instance could win on the report from before it, and the fetched commits would be rewound. In `Asynchronous`
    /// only the source is likely to have those, and the winner needs no voter, so a fetch gains nothing.
    fn keeps_position(&self, source: &Heartbeat) -> bool {
        self.election.cause == Cause::RecordLost
            && self.record.durability == Durability::Asynchronous
            && !source.collation_changed
    }

    /// Peers whose WAL ends where ours does. One beyond that would have to be rewound.
    fn voters(&self) -> Vec<Member> {
        let mut level: Vec<_> = (self.instance.view.peers.iter())
            .filter(|peer| peer.beat.is_in(self.record) && !peer.beat.leaving)
            .filter(|peer| peer.beat.data == self.instance.machine.stored.data)
            .filter(|peer| peer.beat.stance == Stance::Fenced(self.position))
            .collect();
        level.sort_by_key(|peer| (Reverse(peer.distance), !peer.beat.answers, peer.beat.member));
        let mut voters: Vec<_> = level.iter().take(MAX_VOTERS).map(|peer| peer.beat.member).collect();
        voters.sort();
        voters
    }

    fn winning_record(&self, proof: &Proof) -> Record {
        let next = self.record.next();
        let mut record = Record {
            system: self.instance.machine.stored.data.system(),
            // Above any that was ever reserved, so that no two histories share a number.
            timeline: next.timeline.max(self.position.timeline).plus(1),
            lead: Lead::Primary(self.me()),
            voters: self.voters(),
            ..next
        };
        if self.election.last.is_none() && matches!(proof, Proof::Missing(_)) {
            record.serial = record.serial.plus(SKIPPED_SERIALS);
            record.term = record.term.plus(SKIPPED_TERMS.into());
            record.timeline = record.timeline.plus(SKIPPED_TERMS);
        }
        record
    }
}
