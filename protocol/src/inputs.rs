//! What both kinds of cluster read from Kubernetes.

use serde::{Deserialize, Serialize};

use crate::{Durability, Ordinal, PvcId, Record, SystemId, Term};

/// What the spec and operations ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    pub instances: u16,
    pub durability: Durability,
    pub failover_enabled: bool,
    pub switchover: Option<Request>,
    pub forced_failover: Option<Request>,
    /// A restore may replace the data of this term's record, if no volume holds any.
    pub start_over: Option<Term>,
    /// The database that a restore in place replaces, until that operation ends.
    pub restoring: Option<SystemId>,
}

impl Policy {
    pub(crate) fn prefers_standby(self) -> bool {
        self.durability == Durability::Preferred && self.instances > 1
    }

    /// `Preferred` does without standbys that have failed, and a restore in place is no failure. So its switch sets
    /// `Required`, which stays until the restored data has a voter, or the operation ends.
    pub fn awaits_first_standby(self, record: &Record) -> bool {
        let has_switched = self.restoring.is_some_and(|replaced| Some(replaced) != record.system);
        let is_waiting = record.durability == Durability::Required && record.voters.is_empty();
        self.prefers_standby() && has_switched && is_waiting
    }
}

/// It holds for one term, and carrying it out raises the term, so it runs at most once.
/// It has ended when the record names a primary in a later term, which need not be the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub term: Term,
    /// A switchover without one takes any standby that streams.
    pub target: Option<Ordinal>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Seen {
    /// Not read yet, unreadable, or without its ConfigMap, which only the operator can create.
    #[default]
    Unknown,
    Empty,
    Holds(Record),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pvc {
    pub ordinal: Ordinal,
    pub id: PvcId,
}
