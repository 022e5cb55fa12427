//! The failover protocol, as a pure state machine. `docs/failover.md` explains it.
//!
//! A driver builds a [`View`], asks the [`Machine`] to decide, and carries out the [`Step`]. The agent is
//! one driver, and the model checker is another.
//!
//! # Guarantees
//!
//! Unless the durability is `Asynchronous` or a failover is forced:
//! 1. Every acknowledged commit is on the record's primary and, if the record lists voters, on a voter.
//! 2. An older primary acknowledges only commits that every newer primary holds.
//!
//! # Assumptions
//!
//! Each step does what its description says, and a volume keeps what was synced to it. Nothing is assumed
//! of a view: its record and heartbeats may be stale, and its clocks wrong. That costs only time.

mod decide;
mod heartbeat;
mod machine;
mod record;
mod step;
mod stored;
mod types;
mod view;

pub use heartbeat::{Heartbeat, Stance};
pub use machine::{Machine, Server};
pub use record::{Cause, Durability, Election, Lead, MAX_VOTERS, Record};
pub use step::{Decision, Intent, Outcome, Step, Wait};
pub use stored::{Data, Stored, SyncList};
pub use types::{
    ClaimId, History, InstanceId, Lsn, Member, Ordinal, ParseError, Position, Serial, SystemId, Term,
    Timeline,
};
pub use view::{Age, Api, Claim, Distance, Health, Peer, Policy, Progress, Request, Rewind, Seen, View};
