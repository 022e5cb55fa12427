//! What must hold in every state, and at rest. It is judged from the real logs, not from what agents say.

use pgkeel_protocol::{Cause, Durability, MAX_VOTERS, Member, Record, ha::Wait};

use crate::{
    faults::Trouble,
    postgres::Postgres,
    world::{Node, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Breach {
    /// An acknowledged commit is not on the record's primary, or is beyond its final position.
    NotOnPrimary,
    /// An acknowledged commit is on none of the record's voters.
    NotOnVoter,
    /// An older primary acknowledged a commit that a newer one lacks.
    OldPrimaryAcknowledges,
    /// In `Required`, a commit did not wait.
    DidNotWait,
    /// The agents erased the last copy of an acknowledged commit.
    Erased,
    StreamsOntoOtherWal,
    /// A restore has replaced an acknowledged commit that the repository lacks.
    NotArchived,
    /// Data that a restore has replaced leads, is a voter, or passes for the restored data.
    ReplacedDataCounts,
    /// A copy that a rewind could have kept was cloned.
    NeedlessClone,
    ImpossibleStep,
    Livelock,
    /// One lasting fault keeps commits from being acknowledged.
    Unavailable,
    /// All faults have ended, and the cluster is not whole.
    Unsettled,
}

impl World {
    pub fn breach(&mut self, breach: Breach) {
        self.breach.get_or_insert(breach);
    }

    /// The volume that still holds this copy of the data.
    fn volume(&self, member: Member) -> Option<&Node> {
        Some(&self.nodes[usize::from(member.ordinal.0)]).filter(|node| node.stored.id == member.id)
    }

    fn is_complete(&self, node: &Node) -> bool {
        node.files.log.starts_with(&self.acknowledged)
    }

    /// A copy that is gone can never report, so no election can rest on it.
    fn holds_all(&self, member: Member) -> bool {
        self.volume(member).is_none_or(|node| self.is_complete(node))
    }

    fn survives(&self) -> bool {
        self.nodes.iter().any(|node| node.stored.data.is_complete() && self.is_complete(node))
    }

    /// A write that can still land counts as if it had.
    pub fn check_promises(&mut self) {
        let late = self.late.iter().filter(|record| !self.may_lose(record));
        let of_records = || self.current().into_iter().chain(late).find_map(|record| self.breach_of(record));
        if let Some(breach) = self.breach_of_restore().or_else(of_records) {
            self.breach(breach);
        }
        if !self.acknowledged.is_empty() && !self.past.wiped && !self.survives() {
            self.breach(Breach::Erased);
        }
    }

    fn breach_of(&self, record: &Record) -> Option<Breach> {
        let end = record.election().and_then(|election| election.final_position);
        let voters = record.guarantors();
        if !record.last_primary().is_none_or(|primary| self.holds_all(primary))
            || end.is_some_and(|end| end.lsn.0 < self.acknowledged.len() as u64)
        {
            Some(Breach::NotOnPrimary)
        } else if !voters.is_empty() && !voters.iter().any(|&voter| self.holds_all(voter)) {
            Some(Breach::NotOnVoter)
        } else {
            None
        }
    }

    /// Whether `next` ends an election that is allowed to lose commits: a forced one, an unplanned
    /// one in `Asynchronous`, or one over a lost record after the last copy was wiped.
    fn may_lose(&self, next: &Record) -> bool {
        let Some(record) = self.current().filter(|_| next.primary().is_some()) else { return false };
        let no_data = || !self.nodes.iter().any(|node| node.stored.data.is_complete());
        record.election().is_some_and(|election| match election.last {
            _ if election.cause == Cause::Forced => true,
            Some(_) => record.durability == Durability::Asynchronous && self.past.unplanned,
            None => self.past.wiped && !self.survives() && (self.past.record_deleted || no_data()),
        })
    }

    pub fn forgive(&mut self, next: &Record) {
        if let Some(winner) = next.primary().filter(|_| self.may_lose(next)) {
            let log = &self.nodes[usize::from(winner.ordinal.0)].files.log;
            let kept = self.acknowledged.iter().zip(log).take_while(|(a, b)| a == b).count();
            self.acknowledged.truncate(kept);
        }
    }

    /// This primary tells its clients that all its log is committed.
    pub fn acknowledge(&mut self, i: usize, alone: bool) {
        let node = &self.nodes[i];
        let member = node.agent.machine.member();
        let own = node.stored.record.as_ref();
        let deposed = own.is_some_and(|own| own.term < self.last_victory);
        // Only its own timeout stops a primary in `Asynchronous`.
        let unfenced =
            node.stored.enlisting || own.is_some_and(|it| it.durability == Durability::Asynchronous);
        if deposed && (unfenced && self.past.bad_timing || self.past.forced) {
            return;
        }
        let required = |it: &Record| it.durability == Durability::Required && it.primary() == Some(member);
        if alone && self.current().into_iter().chain(&self.late).any(required) {
            return self.breach(Breach::DidNotWait);
        }
        let log = &node.files.log;
        if self.acknowledged.starts_with(log) {
            return;
        }
        let lacks = |primary| !self.volume(primary).is_none_or(|newer| newer.files.log.starts_with(log));
        if deposed && self.current().and_then(Record::last_primary).is_some_and(lacks) {
            self.breach(Breach::OldPrimaryAcknowledges);
        } else if log.starts_with(&self.acknowledged) {
            self.acknowledged = log.clone();
        } else {
            self.breach(Breach::NotOnPrimary);
        }
    }

    pub fn breach_at_rest(&self) -> Option<Breach> {
        use Trouble::*;
        match self.troubles[..] {
            [] => (!self.is_healthy() && !self.must_wait(None)).then_some(Breach::Unsettled),
            [Down(i) | Cut(i) | Apart(i) | Frozen(i)] => {
                (!self.serves() && !self.must_wait(Some(i))).then_some(Breach::Unavailable)
            }
            [Lag(i) | NoIngress(i)] if self.past.faults == 1 && self.past.began_at_rest => {
                (!self.serves() && !self.must_wait(Some(i))).then_some(Breach::Unavailable)
            }
            [Split(..) | OneWay(..) | NoApi(_) | CutOff(_) | ApiDown]
                if self.past.faults == 1 && self.past.began_at_rest =>
            {
                (!self.serves() && !self.never_commits() && !self.lacks_required_standby())
                    .then_some(Breach::Unavailable)
            }
            _ => None,
        }
    }

    pub fn serves(&self) -> bool {
        let primary = self.current().and_then(Record::primary).and_then(|primary| self.volume(primary));
        primary.is_some_and(|node| {
            let acknowledges = |commit: Option<(u8, bool)>| commit.is_some_and(|(_, done)| done);
            node.hung.is_none()
                && matches!(&node.postgres, Postgres::Primary(it) if acknowledges(it.last_commit) && !it.shutting_down)
        })
    }

    fn never_commits(&self) -> bool {
        self.nodes.len() == 1 && self.policy.durability == Durability::Required
    }

    /// In a cluster of two, the only standby cannot connect to its primary, or the primary to it.
    fn lacks_required_standby(&self) -> bool {
        matches!(self.troubles[..], [Trouble::OneWay(..)])
            && self.nodes.len() == 2
            && self.current().is_some_and(|record| record.durability == Durability::Required)
    }

    fn is_healthy(&self) -> bool {
        let settled = |node: &Node| {
            node.agent.running.is_none()
                && node.agent.wait == Some(Wait::Settled)
                && node.files.log == self.acknowledged
        };
        let full = |record: &Record| {
            record.durability == self.policy.durability
                && record.voters.len() == MAX_VOTERS.min(self.nodes.len() - 1)
                && record.voters.iter().all(|&voter| self.volume(voter).is_some())
        };
        if self.never_commits() {
            return self.runs(0) && self.nodes[0].agent.wait == Some(Wait::Settled);
        }
        self.serves() && self.nodes.iter().all(settled) && self.current().is_some_and(full)
    }

    /// The cases in which the protocol chooses to wait, with the instance `out` away.
    fn must_wait(&self, out: Option<usize>) -> bool {
        let Some((record, last)) = self.current().and_then(|record| Some((record, record.last_primary()?)))
        else {
            // A lost record needs every claim, and one of them must hold the data.
            let no_data = self.nodes.iter().all(|node| !node.stored.data.is_complete());
            return out.is_some()
                || self.past.wiped && no_data && self.current().is_some_and(Record::had_data);
        };
        let away = |member: Member| Some(member.ordinal.0.into()) == out || self.volume(member).is_none();
        let no_proof = away(last) && (record.voters.is_empty() || record.voters.iter().any(|&it| away(it)));
        let no_standby = out.is_some() && self.nodes.len() <= 2;
        let sole_fault = self.nodes.len() > 1 && self.past.began_at_rest && self.past.faults == 1;
        no_proof && !sole_fault || no_standby && record.durability == Durability::Required
    }
}
