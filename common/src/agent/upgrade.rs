//! Major upgrades: what the operator asks of its two pods, what they find, and what the leader record keeps.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::ConfigMap;
use pgkeel_protocol::SystemId;
use serde::{Deserialize, Serialize};

/// Holds the superuser's password, in the pod that checks.
pub const PASSWORD_VARIABLE: &str = "PGKEEL_PASSWORD";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeRequest {
    pub old: ServerConfig,
    pub new: ServerConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerConfig {
    pub major: u32,
    pub parameters: BTreeMap<String, String>,
}

/// What `initdb` fixes for good, and `pg_upgrade` needs to be the same on both sides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitdbOptions {
    pub encoding: String,
    pub collate: String,
    pub ctype: String,
    pub checksums: bool,
    pub segment_megabytes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub downtime: Option<Downtime>,
}

/// For how long the check expects the cluster to be down, and what that grows with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Downtime {
    pub seconds: u64,
    pub relations: u64,
    pub large_objects: u64,
}

/// A sentence.
impl fmt::Display for Downtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, relations, large_objects } = *self;
        let time = match seconds {
            ..120 => format!("{seconds} seconds"),
            _ => format!("{} minutes", seconds.div_ceil(60)),
        };
        write!(
            f,
            "The expected downtime is about {time}, for {relations} relations and {large_objects} large objects."
        )
    }
}

/// A pod's termination message. One that ends without it was interrupted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpgradeResult {
    Passed(InitdbOptions),
    /// The new data is ready beside the old. With `pg_upgrade`'s script for extensions, which may be empty.
    Converted(String),
    Failed(String),
    /// The old data was not shut down cleanly. Running the old major once more cures that.
    Unready(String),
}

/// The databases that this one was upgraded from. It is beside the leader record, in the same ConfigMap, and the
/// one write that gives that the new system identifier is the upgrade's commit point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    pub version: u32,
    /// The database that it is about. The ConfigMap outlives a cluster, and may now be another's.
    pub system: SystemId,
    pub major: u32,
    /// A copy of one of these is out of date, and may be erased.
    pub former: Vec<SystemId>,
    /// Whichever instance is the primary gathers them.
    pub statistics_due: bool,
}

impl Lineage {
    pub const KEY: &str = "upgrade";

    /// One that cannot be read justifies nothing, like none at all.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|lineage: &Self| lineage.version <= super::FORMAT)
    }

    pub fn of(map: &ConfigMap) -> Option<Self> {
        Self::parse(map.data.as_ref()?.get(Self::KEY)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::released::FIRST;

    #[test]
    fn a_released_lineage_opens_whole_and_a_later_one_does_not() {
        let read = |text: &str| {
            let data = Some([("upgrade".into(), text.into())].into());
            Lineage::of(&ConfigMap { data, ..ConfigMap::default() }).unwrap()
        };
        let (system, former) = (SystemId(7725564318717583377), vec![SystemId(7725563544923361298)]);
        let lineage = Lineage { version: 1, system, major: 18, former, statistics_due: true };
        assert_eq!(FIRST.open("lineage", read)["upgraded"], lineage);

        let text = FIRST.text("lineage/upgraded.json");
        assert_eq!(read(&text.replacen('{', r#"{"addedLater":1,"#, 1)), lineage);
        assert_eq!(Lineage::parse(&text.replace(r#""version":1"#, r#""version":2"#)), None);
    }
}
