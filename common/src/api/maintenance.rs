//! When pods may be restarted, and what waits for that.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::time::{MaintenanceWindow, Opening};

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    /// When the window opens, as five-field cron, such as "0 3 * * 0".
    pub schedule: String,

    /// How long it stays open, such as 2h or 1h30m.
    pub duration: String,

    /// The IANA time zone of `schedule`, such as Europe/Oslo. The default is UTC.
    pub time_zone: Option<String>,
}

impl Maintenance {
    /// `None` while the window is open, and for one that validation refuses.
    pub fn closed_until(&self, now: Timestamp) -> Option<Opening> {
        let window = MaintenanceWindow {
            schedule: self.schedule.parse().ok()?,
            duration: self.duration.parse().ok()?,
            zone: self.time_zone.as_deref().unwrap_or("UTC").parse().ok()?,
        };
        window.closed_until(now)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingChanges {
    /// What waits, in words.
    pub changes: Vec<String>,

    /// When the maintenance window opens.
    pub until: Time,
}
