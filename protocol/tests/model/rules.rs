//! Rules that a test can take away, by falsifying what the machine sees or what its steps do.

use pgkeel_protocol::{
    Heartbeat, Lsn, Position, Record, Stance, Timeline,
    ha::{Api, Distance, Peer, Step, StepResult, Streaming, View},
};

use crate::world::{World, ordinal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// A standby stops receiving WAL before it reports its position.
    Fencing,
    /// The proof needs the report of every voter.
    AllVoters,
    /// A lost record needs the report of every claim.
    AllClaims,
    /// A sole voter has flushed everything before the record names it.
    BarrierWaits,
    /// No other standby can release a commit by then.
    BarrierSeesSenders,
    /// A commit is seen to wait before the record names a first voter.
    Gate,
    /// Only the primary's own successful write lets more commits through.
    OwnWrite,
    /// A primary gives up its term on disk before it sends a final position.
    Retiring,
    /// A wiped volume has a new id.
    NewId,
    /// A winner takes a timeline that was never reserved.
    ReservedTimelines,
    /// A primary that hears neither a voter nor the API server stops.
    SelfFencing,
    /// A restored copy stays for as long as the switch to it may land.
    KeepingTheCopy,
}

impl World {
    pub fn tamper_with_view(&self, i: usize, view: &mut View) {
        let machine = &self.nodes[i].agent.machine;
        match (self.without, machine.record()) {
            (Some(Rule::SelfFencing), _) => view.api = Api::Confirmed,
            (Some(Rule::AllClaims), _) => {
                let heard =
                    |it| it == ordinal(i) || view.peers.iter().any(|peer| peer.beat.member.ordinal == it);
                view.pvcs.iter_mut().for_each(|pvcs| pvcs.retain(|pvc| heard(pvc.ordinal)));
            }
            (Some(Rule::AllVoters), Some(record)) if record.election().is_some() => {
                for &member in record.voters.iter().filter(|&&voter| voter != machine.member()) {
                    view.peers.retain(|peer| {
                        peer.beat.member != member
                            || peer.beat.is_in(record) && peer.beat.fenced_at().is_some()
                    });
                    if view.peers.iter().all(|peer| peer.beat.member != member) {
                        let stance = Stance::Fenced(Position { timeline: Timeline(0), lsn: Lsn(0) });
                        let (system, term) = (record.system, record.term);
                        let beat = Heartbeat { member, system, term, stance, ..Heartbeat::default() };
                        view.peers.push(Peer {
                            beat,
                            distance: Distance::OtherZone,
                            progress: Streaming::Behind,
                        });
                    }
                }
            }
            _ => {}
        }
    }

    /// Returns the step to run in its place, if any.
    pub fn tamper_with_step(&mut self, i: usize, step: Step) -> Option<Step> {
        let node = &self.nodes[i];
        let (Step::Write(next), Some(stored)) = (&step, &node.stored.record) else { return Some(step) };
        match self.without {
            // The write that changes nothing is skipped, so the machine trusts what it has read.
            Some(Rule::OwnWrite) if *next == (Record { serial: next.serial, ..stored.clone() }) => {
                self.finish(i, &Step::Write(stored.clone()), StepResult::Done);
                None
            }
            Some(Rule::ReservedTimelines) if next.timeline > stored.timeline && next.primary().is_some() => {
                let timeline = node.files.end().timeline.plus(1).max(stored.timeline);
                Some(Step::Write(Record { timeline, ..next.clone() }))
            }
            _ => Some(step),
        }
    }
}
