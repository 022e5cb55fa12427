//! What an instance and a pooler tell each other.
//!
//! A pooler dials every instance, as a peer would, with a certificate of its own. After the hello both sides send lines
//! of JSON, on each change and several times a second.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use pgkeel_protocol::{Ordinal, SystemId, Term};
use serde::{Deserialize, Serialize};

pub const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstanceMessage {
    pub ordinal: Ordinal,
    pub system: Option<SystemId>,
    pub term: Term,
    /// It is the primary of `term`, and admits this pooler's connections.
    pub serves: bool,
    /// It is about to stop, and waits until the pooler has answered with this number.
    pub hold: Option<u64>,
    /// For a pooler that does not reach the API server.
    pub instances: BTreeMap<Ordinal, IpAddr>,
    /// For cancel requests.
    pub poolers: BTreeMap<Ordinal, IpAddr>,
    /// From a primary, in its first message and after each change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logins: Option<Arc<Logins>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolerMessage {
    pub ordinal: Ordinal,
    /// It can serve clients.
    pub healthy: bool,
    /// The hold for which no transaction is left open on this instance.
    pub drained: Option<u64>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Logins {
    /// Of each role that may log in with a password now.
    pub verifiers: BTreeMap<String, String>,
    /// A digest of what else PostgreSQL reads only at a login: the databases' privileges, and default settings.
    pub access: String,
}

impl std::fmt::Debug for Logins {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.verifiers.keys()).finish()
    }
}
