//! What an agent says of itself. It holds nothing that moves under SQL load, so it is rewritten rarely.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pgkeel_protocol::{Cause, InstanceId, Position, Term};
use serde::{Deserialize, Serialize};

/// A dead agent's report stays on its pod, so read it together with the pod's readiness and the record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub version: u32,
    pub agent_version: String,
    pub id: Option<InstanceId>,
    pub state: State,
    /// The last copy that this agent began as a clone. The state `Cloning` can pass too quickly to be reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloned: Option<InstanceId>,
    /// The highest term seen. `Primary` and `Streaming` speak of this term.
    pub term: Term,
    /// The resourceVersion of the agents' Secret that is in force here: reloaded, and on a primary with
    /// its roles in place.
    pub applied: Option<String>,
    /// The agent has not yet seen how PostgreSQL takes its settings, so no problem here is no good sign.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
    /// Settings that changed, and take effect only at a restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending_restart: Vec<String>,
    /// The size in bytes of the volume's file system, while it is nearly full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low_disk: Option<u64>,
    /// Where the WAL ends, while the instance is fenced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// The pods without which no primary can be chosen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// The last few elections that this instance won, oldest first. Agents may not create Events, so the
    /// operator records one for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elections: Vec<ElectionSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<super::JobReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<super::backup::OrderReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<super::backup::ArchiveReport>,
    /// From a primary that has logical slots, or has lost one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<super::slots::SlotsReport>,
    /// How far a restore has come, while one runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restoring: Option<String>,
    /// The fingerprint of the restore that has failed, so that a corrected one is not blamed for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_tried: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Starting,
    Initialising,
    Cloning,
    Rewinding,
    /// Takes part in an election.
    Electing,
    /// PostgreSQL answers as the primary of `term`.
    Primary,
    /// Streams from the primary of `term`.
    Streaming,
    /// A standby that does not stream.
    Disconnected,
    Stopping,
    /// Will not run PostgreSQL until someone acts on its problem.
    Blocked,
    /// A state that a newer agent added.
    #[serde(other)]
    Unknown,
}

/// Something that keeps the instance from doing what it should.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// One word in the style of a condition's reason, such as `ForeignData`.
    pub reason: String,
    /// The cause, and the way out.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ElectionSummary {
    pub term: Term,
    pub cause: Cause,
    /// The pod that led before.
    pub last_primary: Option<String>,
    /// Whether the winner had proof that it holds every acknowledged commit.
    pub proven: bool,
    /// Where the winner's WAL ended.
    pub position: Position,
    /// From the last primary's last good heartbeat to the opening of the election.
    pub detect_millis: u64,
    /// From the opening to the winning write.
    pub elect_millis: u64,
    /// From there until PostgreSQL took writes.
    pub promote_millis: u64,
    pub ended_at: Time,
}

impl ElectionSummary {
    pub fn total_millis(&self) -> u64 {
        self.detect_millis.saturating_add(self.elect_millis).saturating_add(self.promote_millis)
    }
}
