//! A standby cluster: the source that its agents are given, and their record of who streams from it.
//!
//! That record, the lead, has the shape of a leader record and a key of its own in the same ConfigMap. So the
//! operator rolls out, scales and switches over a standby cluster as it does any other.

use std::fmt;

use k8s_openapi::api::core::v1::ConfigMap;
use pgkeel_protocol::{Record, replica_cluster::NO_TIMELINE};
use serde::{Deserialize, Serialize};

use super::record::{self, Error};
use crate::reason::Reason;

pub const KEY: &str = "standby";

/// The problems of a leader that a `rebuild` cures, with a new copy of the source.
pub const CURED_BY_REBUILD: [Reason; 6] = [
    Reason::SourceDiverged,
    Reason::SourceWalGone,
    Reason::SourceNotStreaming,
    Reason::PromotionBlocked,
    Reason::NothingToPromote,
    Reason::AwaitingCopies,
];

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Source {
    pub host: String,
    pub port: i32,
    pub ssl_mode: String,
    pub slot: Option<String>,
    /// Empty until the user's Secret has been read once.
    pub user: String,
    pub password: String,
    /// PEM.
    pub authorities: Option<String>,
    /// Why the user's Secrets cannot be read now. What they last held stays applied.
    pub fault: Option<String>,
    /// The field is gone from the spec. The source stays until the promotion has taken its last WAL.
    pub promote: bool,
    /// The PgCluster's UID. The agents' Secret outlives it, and a later one of its name must not inherit this.
    pub cluster: String,
    /// The promotion leaves subscriptions on their slots.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resume_subscriptions: bool,
}

impl Source {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("host", &self.host).field("port", &self.port).finish_non_exhaustive()
    }
}

/// Whether a role's name means the same in `pg_hba.conf`, where a leading slash starts a pattern.
pub fn is_plain_role(name: &str) -> bool {
    (1..=63).contains(&name.len()) && !name.starts_with('/') && !name.contains(char::is_control)
}

/// Whether this is a standby cluster's lead, whose "primary" takes no writes.
pub fn is_lead(record: &Record) -> bool {
    record.primary().is_some() && record.timeline == NO_TIMELINE
}

pub fn read(map: &ConfigMap) -> Result<Option<Record>, Error> {
    record::read_key(map, KEY)
}

/// The text that replaces the lead in `map`.
pub fn write(map: &ConfigMap, lead: &Record) -> Result<String, Error> {
    record::write_key(map, KEY, lead)
}

/// The leader record, or the lead until there is one.
pub fn record_or_lead(map: &ConfigMap) -> Result<Option<Record>, Error> {
    record::read(map)?.map_or_else(|| read(map), |record| Ok(Some(record)))
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{Ordinal, Serial, SystemId, Term};

    use super::*;
    use crate::released::FIRST;

    fn holding(text: &str) -> ConfigMap {
        ConfigMap { data: Some([("standby".into(), text.into())].into()), ..ConfigMap::default() }
    }

    #[test]
    fn released_leads_open_whole() {
        let leads = FIRST.open_with(
            "standby",
            |text| read(&holding(text)).unwrap().unwrap(),
            |lead| write(&ConfigMap::default(), lead).unwrap(),
        );
        assert!(leads.values().all(is_lead));
        let lead = &leads["lead"];
        assert_eq!(
            (lead.primary().unwrap().ordinal, lead.term, lead.serial),
            (Ordinal(1), Term(2), Serial(3))
        );
        assert_eq!(
            (lead.system, leads["before-the-copy"].system),
            (Some(SystemId(7725564473342156818)), None)
        );
    }

    #[test]
    fn a_lead_is_never_taken_for_the_leader_record_and_gives_way_to_it() {
        let mut map = holding(&FIRST.text("standby/lead.json"));
        assert_eq!(record::read(&map).unwrap(), None);
        assert!(is_lead(&record_or_lead(&map).unwrap().unwrap()));
        let promoted = FIRST.text("record/required.json");
        map.data.as_mut().unwrap().insert(record::KEY.into(), promoted);
        assert!(!is_lead(&record_or_lead(&map).unwrap().unwrap()));
    }

    #[test]
    fn a_source_prints_without_its_password() {
        assert!(!format!("{:?}", Source { password: "hush".into(), ..Source::default() }).contains("hush"));
    }
}
