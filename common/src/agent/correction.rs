//! What an agent has done or seen that a user should hear of. The operator records an Event for each.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};

use crate::conditions;

/// With these, they take a few kilobytes of a report at most.
pub const CORRECTIONS_KEPT: usize = 6;
const MESSAGE_BYTES: usize = 800;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub kind: CorrectionKind,
    pub message: String,
    pub at: Time,
}

/// Each is the reason of its Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CorrectionKind {
    /// A role has left the spec.
    RoleLocked,
    /// A role's password or attributes were changed in SQL.
    RoleRestored,
    /// A database was dropped, and an empty one has its place.
    DatabaseRecreated,
    /// The agents or the standbys were locked out.
    AccessRestored,
    /// The indexes were rebuilt for an image that sorts text differently.
    Reindexed,
    /// The instance had WAL that the primary lacks, and gave it up.
    Rewound,
    /// Its rewind cannot be completed, so it is cloned.
    RewindFailed,
    /// The instance has a new copy of the data, from the primary or from the repository.
    Cloned,
    /// A clone could not use the repository, and goes on from the primary.
    CloneFellBack,
    /// The primary cannot be copied, so the copy that a rebuild names is kept.
    RebuildRefused,
    /// A restore in place has replaced the data.
    DataRestored,
    /// PostgreSQL ended unasked, or was ended because it hung.
    PostgresFailed,
    /// The same for PgBouncer.
    PgBouncerFailed,
    /// A kind that a newer agent added.
    #[serde(other)]
    Corrected,
}

impl Correction {
    pub fn now(kind: CorrectionKind, message: &str) -> Self {
        let message = conditions::shortened(message, MESSAGE_BYTES);
        Self { kind, message, at: conditions::time(Timestamp::now()) }
    }

    /// Keeps the newest few.
    pub fn append(list: &mut Vec<Self>, new: Vec<Self>) {
        list.extend(new);
        list.sort_by_key(|it| it.at.0);
        list.drain(..list.len().saturating_sub(CORRECTIONS_KEPT));
    }
}

/// A role that has left `spec.roles`, and has not returned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemovedRole {
    pub name: String,
    /// Tells this removal from an earlier one of the same role.
    pub removal: String,
}
