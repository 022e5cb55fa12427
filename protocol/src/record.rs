//! The leader record: the one thing that all instances agree on. It changes only by compare-and-swap.

use serde::{Deserialize, Serialize};

use crate::{Member, Ordinal, Position, Serial, SystemId, Term, Timeline};

/// A primary lists at most this many voters, since an election needs them all.
pub const MAX_VOTERS: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Durability {
    /// Commits wait for a voter while there is one.
    #[default]
    Preferred,
    /// Commits always wait for a voter.
    Required,
    /// Commits never wait. The voters only judge whether the primary is gone.
    Asynchronous,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Absent until the first primary of a new or lost record is chosen.
    pub system: Option<SystemId>,
    pub serial: Serial,
    pub term: Term,
    /// The highest timeline that any winner has reserved.
    pub timeline: Timeline,
    /// The durability applied, which trails the spec while a change is under way.
    pub durability: Durability,
    pub lead: Lead,
    /// Sorted. Unless `Asynchronous`, every acknowledged commit is on one of them.
    pub voters: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lead {
    Primary(Member),
    Election(Election),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Election {
    pub cause: Cause,
    /// Absent when the record was new or lost. Then every PVC must report.
    pub last: Option<Member>,
    /// Where the last primary's WAL ends, if it stopped for good before the election opened.
    pub final_position: Option<Position>,
    pub target: Option<Ordinal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// No instance remembers a record.
    NewCluster,
    /// The record was missing or rolled back, or all its members have new PVCs.
    RecordLost,
    /// Every voter lost the primary for the timeout.
    PrimaryUnreachable,
    /// The primary's agent found its PostgreSQL dead or hung.
    PostgresFailed,
    /// The primary stopped on purpose, or was interrupted while it took office.
    PrimaryStopped,
    Switchover,
    /// Someone accepted data loss: the target may win without proof.
    Forced,
}

impl Record {
    pub fn primary(&self) -> Option<Member> {
        match self.lead {
            Lead::Primary(primary) => Some(primary),
            Lead::Election(_) => None,
        }
    }

    pub fn election(&self) -> Option<Election> {
        match self.lead {
            Lead::Primary(_) => None,
            Lead::Election(election) => Some(election),
        }
    }

    /// The primary, or the one before the open election.
    pub fn last_primary(&self) -> Option<Member> {
        self.primary().or_else(|| self.election()?.last)
    }

    /// Whether a volume has held this cluster's data.
    pub fn had_data(&self) -> bool {
        self.system.is_some() || self.election().is_some_and(|election| election.cause != Cause::NewCluster)
    }

    /// The voters that are known to hold every acknowledged commit between them.
    pub fn guarantors(&self) -> &[Member] {
        if self.durability == Durability::Asynchronous { &[] } else { &self.voters }
    }

    /// Whether writes can have led from `earlier` to this record. If not, it was rolled back or replaced.
    pub fn follows(&self, earlier: &Self) -> bool {
        let same_primary = earlier.primary().is_none_or(|primary| self.primary() == Some(primary));
        self.serial > earlier.serial
            && self.timeline >= earlier.timeline
            && (self.term > earlier.term || self.term == earlier.term && same_primary)
    }

    /// The same record, ready to be written again.
    #[must_use]
    pub(crate) fn next(&self) -> Self {
        Self { serial: self.serial.plus(1), ..self.clone() }
    }

    /// Opens an election in the next term. An earlier election's final position still holds.
    #[must_use]
    pub(crate) fn open(&self, cause: Cause, ended: Option<Position>, target: Option<Ordinal>) -> Self {
        let final_position = ended.or_else(|| self.election()?.final_position);
        let election = Election { cause, last: self.last_primary(), final_position, target };
        Self { term: self.term.plus(1), lead: Lead::Election(election), ..self.next() }
    }
}
