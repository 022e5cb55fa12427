//! Logical replication slots, as status shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SlotStatus {
    /// The slot's name.
    pub name: String,

    /// The database whose changes it decodes.
    pub database: String,

    /// Whether there is a standby to fail over to, and every standby has a usable copy of the slot.
    pub survives_failover: bool,
}
