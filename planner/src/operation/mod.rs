//! Decides how a PgOperation proceeds.
//!
//! Its controller writes only to the operation: its [`journal`], and then its status. From the start in the
//! journal to the end, the cluster's own controller passes the operation's [`Requests`] on. Each names a term,
//! pods, an id or a database that carrying it out uses up, so no crash, retry or copy makes it happen twice.

pub mod decide;
#[cfg(test)]
pub mod fixture;
mod job;
pub mod journal;
mod rebuild;
mod requests;
mod restart;
pub mod restore;
mod snapshot;
mod switchover;
#[cfg(test)]
mod tests;

use pgkeel_common::api::{Action, PgOperation};
pub use requests::{Requests, running};
pub use snapshot::OperationSnapshot;

use self::journal::Journal;
use crate::task::{self, Journal as _};

pub fn is_open(operation: &PgOperation) -> bool {
    operation.metadata.deletion_timestamp.is_none()
        && task::unreadable::fault::<Journal>(operation).is_none()
        && Journal::of(operation).end.is_none()
}

/// Whether others wait for it. A plain vacuum may take hours, and loses little if it is interrupted.
fn is_disruptive(action: Action) -> bool {
    !matches!(action, Action::Vacuum(vacuum) if !vacuum.full)
}
