//! The decisions of an instance in a standby cluster. One instance, the leader, streams from the source, and the others
//! stream from it.
//!
//! Nobody writes, so two leaders for a moment do no harm.
//!
//! # Guarantees
//!
//! 1. No copy is given up unless the source or the leader holds all its commits, or someone asks for a rebuild.
//! 2. The promotion is one write, which nothing here undoes.
//! 3. A cluster that has had a source never starts with an empty database.

mod copy_state;
mod decide;
mod step;
#[cfg(test)]
mod tests;
mod view;

pub use copy_state::{CopyState, Fault, SourceCheck};
pub use decide::decide;
pub use step::{Step, is_forced};
pub use view::{Peer, ReplicaStatus, Server, View};

use crate::Timeline;

/// The timeline in a standby cluster's lead. Every record that names a real primary has a higher one.
pub const NO_TIMELINE: Timeline = Timeline(0);
