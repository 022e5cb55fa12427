//! What agents say of backups in their heartbeats.

use k8s_openapi::jiff::Timestamp;
use pgkeel_protocol::{Lsn, Position};
use serde::{Deserialize, Serialize};

use super::failure::ArchiveError;

/// What a physical backup needs the primary to do. It is asked until it is answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrimaryRequest {
    pub order: String,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    /// A standby's backup begins at the last checkpoint that it has replayed. An old one may lie before the
    /// archive's beginning, or on an earlier timeline.
    Checkpoint,
    /// Commit once more and finish the segment, so that all that was committed so far is archived.
    Seal,
    /// One that a newer agent added. It must not make the whole heartbeat unreadable.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrimaryReply {
    #[serde(rename = "errand")]
    pub primary_request: PrimaryRequest,
    /// Where the checkpoint's record begins, or the sealed WAL ends.
    pub position: Position,
    /// When the request began, by the clock that stamps the commits.
    pub time: Timestamp,
}

/// How far the primary's archiving has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArchiveProgress {
    /// No instance need keep the WAL before this. Absent until the primary's slot holds the rest.
    pub archived: Option<Lsn>,
    /// Where the primary's own archiving began. A standby that holds earlier WAL must see to that itself.
    pub began: Option<Position>,
    pub answer: Option<PrimaryReply>,
    #[serde(rename = "trouble")]
    pub archive_error: Option<ArchiveError>,
}
