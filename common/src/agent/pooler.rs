//! What the operator and a pooler's agent say to each other, and what that agent expects of its pod.
//!
//! The pod is laid out as a database pod is, and its container runs the agent's `pooler` command. Its token reads the
//! pooler's Secret and the instances' pods, and writes the role label and the report on the pooler's pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Correction, Problem};

pub const CONTAINER: &str = "pgbouncer";
/// An `emptyDir` in memory, for PgBouncer's socket, its configuration and the roles' verifiers.
pub const RUN_DIR: &str = "/var/run/pgbouncer";
pub const GRACE_SECONDS: u32 = 60;
/// The mode is in the pod, and not in the Secret. A session of one mode is not safe in the other.
pub const MODE_VARIABLE: &str = "PGKEEL_POOL_MODE";
/// The common name of a pooler's client certificate. No role has it, and no agent takes it for a peer's.
pub const COMMON_NAME: &str = "pgkeel_pooler";

/// The pooler's Secret has these, and the agents' keys for the configuration, the CA and the server's certificate.
pub mod keys {
    /// What verifies PostgreSQL: the cluster's CAs, and those of a user's certificate.
    pub const SERVER_CA: &str = "server-ca.crt";
    pub const CLIENT_CERT: &str = "client.crt";
    pub const CLIENT_KEY: &str = "client.key";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub version: u32,
    pub hold_seconds: u32,
    /// How many instances to listen to.
    pub instances: u16,
    /// The most server connections of all of a pod's pools together. Absent if the user has lifted that limit.
    pub connections: Option<u32>,
    /// The user's settings and our defaults, as PgBouncer spells them.
    pub parameters: BTreeMap<String, String>,
    /// The rules for clients, as PgBouncer spells them.
    pub hba: Vec<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub version: u32,
    pub agent_version: String,
    pub pgbouncer_version: Option<String>,
    /// The resourceVersion of the pooler's Secret that PgBouncer has loaded.
    pub applied: Option<String>,
    pub problem: Option<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub corrections: Vec<Correction>,
}
