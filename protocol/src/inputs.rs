//! What both kinds of cluster read from Kubernetes.

use serde::{Deserialize, Serialize};

use crate::{Durability, Ordinal, PvcId, Record, Term};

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
