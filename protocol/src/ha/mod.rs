//! The failover protocol, as a pure state machine. `docs/contributing/protocol.md` explains it.
//!
//! A caller builds a [`View`], asks the [`Machine`] to decide, and carries out the [`Step`]. The agent is
//! one caller, and the model checker is another.
//!
//! # Guarantees
//!
//! Unless the durability is `Asynchronous`, a failover is forced or a restore replaces the data:
//! 1. Every acknowledged commit is on the record's primary and, if the record lists voters, on a voter.
//! 2. An older primary acknowledges only commits that every newer primary holds.
//!
//! # Assumptions
//!
//! Each step does what its description says, and a volume keeps what was synced to it. Nothing is assumed
//! of a view: its record and heartbeats may be stale, and its clocks wrong. That costs only time.

mod decide;
mod machine;
mod step;
mod view;

pub use machine::{Machine, Server};
pub use step::{Decision, Intent, Step, StepResult, Wait};
pub use view::{Age, Api, Distance, Health, Peer, RestoredCopy, Rewind, Streaming, View};
