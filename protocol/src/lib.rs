//! What an instance does next, as pure functions: [`ha`] for a cluster that takes writes, and [`replica_cluster`] for
//! one that follows another PostgreSQL. The agent and the model checks run the same code.

pub mod ha;
mod heartbeat;
mod inputs;
mod record;
pub mod replica_cluster;
mod stored;
mod types;
mod wal;

pub use heartbeat::{Heartbeat, Stance};
pub use inputs::{Policy, Pvc, Request, Seen};
pub use record::{Cause, Durability, Election, Lead, MAX_VOTERS, Record};
pub use stored::{Data, Stored, SyncList};
pub use types::{InstanceId, Member, Ordinal, ParseError, PvcId, Serial, SystemId, Term};
pub use wal::{History, Lsn, Position, Relation, Timeline, WalEnd, relate};
