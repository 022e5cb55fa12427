//! What a primary reports of its logical replication slots. It holds no position, since those move under load.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlotsReport {
    pub slots: Vec<SlotReport>,
    /// How many more slots there are than fit in a heartbeat. They are not copied.
    pub omitted: usize,
    pub lost: Vec<LostSlot>,
    /// Why a standby cannot copy a slot.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlotReport {
    pub name: String,
    pub database: String,
    pub survives_failover: bool,
    /// The standbys that have no usable copy yet. Empty for a slot that PostgreSQL has invalidated.
    pub missing_on: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LostSlot {
    pub name: String,
    pub cause: String,
    pub at: Time,
    /// Someone has since dropped the slot, or created it again.
    pub resolved: bool,
}

impl SlotsReport {
    /// Why the primary should not hand over yet to a standby for which `may_win` holds.
    pub fn delays_handover(&self, may_win: impl Fn(&str) -> bool) -> Option<String> {
        let (slot, pod) = (self.slots.iter())
            .find_map(|slot| Some((&slot.name, slot.missing_on.iter().find(|pod| may_win(pod))?)))?;
        Some(match &self.error {
            None => format!("The logical slot {slot} is being copied to {pod}."),
            Some(error) => format!(
                "The logical slot {slot} has not reached {pod}. {}. Fix that, or drop the slot.",
                error.trim_end_matches('.')
            ),
        })
    }
}
