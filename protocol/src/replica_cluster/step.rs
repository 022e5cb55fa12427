//! What an instance of a standby cluster can do.

use super::View;
use crate::{Cause, Ordinal, Record, SystemId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Compare-and-swap the lead.
    WriteLead(Record),
    /// Replace the data with a copy of the source, which must be this database.
    CopySource(SystemId),
    /// The same under a new id, even if the source lacks commits of this copy. The others then give theirs up.
    Rebuild(SystemId),
    /// Mark the data as erasable, under a new id.
    Discard,
    Clone(Ordinal),
    Start,
    SetUpstream,
    Stop,
    /// Take the last WAL, and swap the lead for this leader record.
    Promote(Record),
    /// Go on in the failover protocol.
    EnterHa,
    Exit,
}

impl Step {
    /// Whether this running step is abandoned. The short ones never are.
    pub fn is_stale(&self, view: &View) -> bool {
        match self {
            Self::CopySource(_) if view.own.status.copy.has_diverged() => true,
            Self::Rebuild(_) if !view.rebuild => true,
            Self::CopySource(_) | Self::Rebuild(_) => view.own.beat.leaving || view.promoted || !view.leads(),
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
        matches!(self, Self::CopySource(_) | Self::Rebuild(_))
    }
}

/// Whether someone has accepted that this promotion may lose commits.
pub fn is_forced(first: &Record) -> bool {
    first.election().is_some_and(|election| election.cause == Cause::Forced)
}
