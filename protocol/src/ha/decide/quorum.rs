//! What the reports of an election prove.

use std::cmp::Reverse;

use super::Instance;
use crate::{
    Durability, Election, Heartbeat, Member, Ordinal, Position, Record, Stance,
    ha::{Age, Wait},
};

pub(super) struct Quorum<'a> {
    instance: Instance<'a>,
    record: &'a Record,
    election: Election,
    /// Of every instance that has stored this term, this one included.
    pub beats: Vec<&'a Heartbeat>,
}

pub(super) enum Proof {
    /// Every acknowledged commit is at or before this position.
    Reach(Position),
    /// No volume holds data, and this instance creates it.
    Empty(Ordinal),
    Missing(Wait),
}

impl<'a> Quorum<'a> {
    pub fn new(instance: Instance<'a>, record: &'a Record, election: Election, own: &'a Heartbeat) -> Self {
        let peers = instance.view.peers.iter().map(|peer| &peer.beat);
        let beats = peers.chain([own]).filter(|beat| beat.is_in(record)).collect();
        Self { instance, record, election, beats }
    }

    pub fn proof(&self) -> Proof {
        match self.election.last {
            Some(last) => self.proof_of_members(last),
            None => self.proof_of_pvcs(),
        }
    }

    fn fenced_at(&self, member: Member) -> Option<Position> {
        self.beats.iter().find(|beat| beat.member == member)?.fenced_at()
    }

    /// The quorum rule: a commit waits for any one of the voters, so an election needs the positions of all of them.
    /// Once all are fenced, no primary can acknowledge another commit, and the highest position covers every one.
    fn proof_of_members(&self, last: Member) -> Proof {
        let voters = &self.record.voters;
        let of_last = self.election.final_position.or_else(|| self.fenced_at(last));
        let of_voters: Option<Vec<_>> = voters.iter().map(|&voter| self.fenced_at(voter)).collect();
        // Of no voters there is no highest position, and so no proof.
        let of_voters = of_voters.and_then(|positions| positions.into_iter().max());

        // A planned stop should also keep commits that did not wait for a standby. And in `Asynchronous`
        // nothing fences the last primary but its own timeout.
        let prefers_last =
            self.election.final_position.is_some() || self.record.durability == Durability::Asynchronous;
        // While one that has all those commits is heard, it gets the time to win in place of slow standbys.
        let within_reach = of_last.is_some_and(|end| !self.at_or_beyond(end).is_empty());
        let wait_limit = if within_reach { Age::Thrice } else { Age::Overdue };
        let of_voters = of_voters.filter(|_| !prefers_last || self.instance.view.lead_age >= wait_limit);

        match of_last.into_iter().chain(of_voters).min() {
            Some(position) => Proof::Reach(position),
            None => Proof::Missing(self.awaited()),
        }
    }

    /// The last primary, and the voters that have not reported.
    pub fn awaited(&self) -> Wait {
        let silent = self.record.voters.iter().copied().filter(|&voter| self.fenced_at(voter).is_none());
        Wait::Awaited(self.election.last.into_iter().chain(silent).map(|member| member.ordinal).collect())
    }

    pub fn at_or_beyond(&self, goal: Position) -> Vec<Ordinal> {
        let reached = self.beats.iter().filter(|beat| beat.fenced_at() >= Some(goal));
        let mut ordinals: Vec<_> = reached.map(|beat| beat.member.ordinal).collect();
        ordinals.sort();
        ordinals
    }

    fn proof_of_pvcs(&self) -> Proof {
        let Some(pvcs) = &self.instance.view.pvcs else { return Proof::Missing(Wait::Pvcs) };
        let reported = |ordinal| {
            let done = |beat: &&Heartbeat| !beat.data.is_complete() || beat.fenced_at().is_some();
            self.beats.iter().any(|beat| beat.member.ordinal == ordinal && done(beat))
        };
        let ordinals = || pvcs.iter().map(|pvc| pvc.ordinal);
        let heard = self.instance.view.peers.iter().map(|peer| peer.beat.member.ordinal);
        let mut awaited: Vec<_> = ordinals().chain(heard).filter(|&ordinal| !reported(ordinal)).collect();
        awaited.sort();
        awaited.dedup();
        if !awaited.is_empty() {
            return Proof::Missing(Wait::Awaited(awaited));
        }
        let holders = || self.beats.iter().filter(|beat| beat.data.is_complete());
        if holders().zip(holders().skip(1)).any(|(one, other)| one.data != other.data) {
            return Proof::Missing(Wait::MixedData);
        }
        match (holders().filter_map(|beat| beat.fenced_at()).max(), ordinals().min()) {
            (Some(position), _) => Proof::Reach(position),
            (None, _) if self.record.had_data() => Proof::Missing(Wait::DataLost),
            (None, Some(first)) => Proof::Empty(first),
            (None, None) => Proof::Missing(Wait::Pvcs),
        }
    }

    /// The instances whose WAL has stopped at or beyond `proof`, and that can serve it, best first.
    ///
    /// The one with the most WAL leaves the others nothing to rewind, but a lost logical slot costs more than a rewind.
    /// The last primary comes after the standbys, since the election is meant to replace it. Those that would have to
    /// rebuild indexes come after it. Those that are stopping come last. Among equals, a promotion is quickest where replay is furthest.
    pub fn ranked(&self, proof: Position) -> Vec<(&'a Heartbeat, Position)> {
        let mut ranked: Vec<_> = (self.beats.iter())
            .filter(|beat| beat.answers && beat.data.is_complete())
            .filter_map(|&beat| match beat.stance {
                Stance::Fenced(position) if position >= proof => Some((beat, position)),
                _ => None,
            })
            .collect();
        ranked.sort_by_key(|&(beat, position)| {
            let is_target = self.election.target == Some(beat.member.ordinal);
            let is_last = self.election.last == Some(beat.member) && !is_target;
            let unfit = (beat.leaving, beat.collation_changed, is_last, beat.lacks_slots && !is_target);
            (unfit, Reverse(position), !is_target, beat.replay_lag, beat.member)
        });
        ranked
    }
}
