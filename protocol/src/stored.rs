//! What an instance keeps on its volume, outside PGDATA.

use serde::{Deserialize, Serialize};

use crate::{Durability, InstanceId, Member, Record, SystemId, Term};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub id: InstanceId,
    pub data: Data,
    /// The newest record seen. The instance acts on no other.
    pub record: Option<Record>,
    /// The term that this instance may resume as primary: it was promoted, and gave no final position.
    #[serde(rename = "reign")]
    pub primary_term: Option<Term>,
    /// The list that it resumes with.
    pub list: SyncList,
    /// A write that names the first voter in `Asynchronous` may have landed on top of `record`.
    #[serde(default)]
    pub enlisting: bool,
    /// The data is absent only because it has diverged, so a rewind can bring it back.
    #[serde(default)]
    pub rewindable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Data {
    /// Nothing, or a copy that was given up. It may be replaced.
    #[default]
    Absent,
    /// Initialised, and never served. It may be erased.
    Fresh(SystemId),
    #[serde(rename = "whole")]
    Complete(SystemId),
}

impl Data {
    pub fn system(self) -> Option<SystemId> {
        match self {
            Self::Absent => None,
            Self::Fresh(system) | Self::Complete(system) => Some(system),
        }
    }

    pub fn is_complete(self) -> bool {
        matches!(self, Self::Complete(_))
    }
}

/// `synchronous_standby_names`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SyncList {
    /// Commits do not wait.
    Off,
    /// Commits wait for a name that no standby has. Standbys run with this, so that none is ever
    /// promoted with its gate open.
    #[default]
    Nobody,
    /// Commits wait for any one of these.
    Of(Vec<Member>),
}

impl SyncList {
    /// The list that goes with a settled record.
    pub fn of(record: &Record) -> Self {
        match (record.guarantors(), record.durability) {
            ([], Durability::Required) => Self::Nobody,
            ([], _) => Self::Off,
            (voters, _) => Self::Of(voters.to_vec()),
        }
    }

    /// Whether `other` lets no commit through that this list would hold back.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Nobody) | (Self::Off, Self::Off) => true,
            (Self::Of(ours), Self::Of(theirs)) => theirs.iter().all(|member| ours.contains(member)),
            // Naming a standby is never free: a write of ours that names another may still land.
            _ => false,
        }
    }
}
