//! A restore in place: what the operator asks of the primary's agent, and what the leader record keeps of it.

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use pgkeel_protocol::SystemId;
use serde::{Deserialize, Serialize};

use super::{FORMAT, backup::Target};

/// An instance that has missed more restores than this keeps its data, and reports it as foreign.
const RESTORES_KEPT: usize = 100;
const SLOTS_NAMED: usize = 16;

/// Whichever instance is the primary works on it. The restored data gets a new system id, so it runs once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InPlaceRequest {
    /// The PgOperation's.
    pub uid: String,
    pub replaces: SystemId,
    pub backup: Option<NamedBackup>,
    /// `Latest` stands for the end of `backup`.
    pub target: Target,
    /// No switch begins after this.
    pub deadline: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedBackup {
    pub archive: String,
    pub id: String,
}

/// The restores that have happened, oldest first. Each is added in the write that changes the leader record's
/// system id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoreHistory {
    version: u32,
    pub restores: Vec<Switch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    /// The PgOperation's.
    pub uid: String,
    pub from: SystemId,
    pub to: SystemId,
    /// The archive of the data that was replaced.
    pub archive: String,
    /// As a target, this time brings back every commit of that data.
    pub undo_time: Timestamp,
    /// The logical slots that it had.
    pub lost_slots: Vec<String>,
}

impl RestoreHistory {
    /// In the leader record's ConfigMap.
    pub const KEY: &str = "restores";

    /// One that cannot be read justifies nothing, like none at all.
    pub fn of(map: &ConfigMap) -> Self {
        let read = || serde_json::from_str::<Self>(map.data.as_ref()?.get(Self::KEY)?).ok();
        read().filter(|history| history.version <= FORMAT).unwrap_or_default()
    }

    #[must_use]
    pub fn with(mut self, mut switch: Switch) -> Self {
        if switch.lost_slots.len() > SLOTS_NAMED {
            let more = switch.lost_slots.drain(SLOTS_NAMED..).count();
            switch.lost_slots.push(format!("{more} more"));
        }
        self.restores.push(switch);
        self.restores.drain(..self.restores.len().saturating_sub(RESTORES_KEPT));
        Self { version: FORMAT, ..self }
    }

    pub fn by_operation(&self, uid: &str) -> Option<&Switch> {
        self.restores.iter().find(|switch| switch.uid == uid)
    }

    /// The databases that restores have replaced on the way to `system`. The ConfigMap outlives a cluster, so the
    /// other entries may be another's.
    pub fn replaced_by(&self, mut system: SystemId) -> Vec<SystemId> {
        let mut replaced = Vec::new();
        for switch in self.restores.iter().rev() {
            if switch.to == system {
                system = switch.from;
                replaced.push(system);
            }
        }
        replaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"version":1,"restores":[{"uid":"u","from":"1","to":"2","archive":"prod.shop.1",
        "undoTime":"2026-01-02T03:04:05Z","lostSlots":["feed"]}]}"#;

    fn read(text: &str) -> RestoreHistory {
        let data = Some([(RestoreHistory::KEY.into(), text.into())].into());
        RestoreHistory::of(&ConfigMap { data, ..ConfigMap::default() })
    }

    #[test]
    fn a_stored_history_opens_and_a_later_or_damaged_one_counts_as_empty() {
        let switch = read(STORED).by_operation("u").cloned().unwrap();
        assert_eq!((switch.to, switch.undo_time.as_second()), (SystemId(2), 1_767_323_045));
        assert_eq!(RestoreHistory::default().with(switch), read(STORED));
        for text in [&STORED.replace(":1,", ":2,"), "{"] {
            assert_eq!(read(text).restores, []);
        }
    }

    #[test]
    fn only_the_databases_that_led_to_this_one_count_as_replaced() {
        let first = read(STORED).restores.remove(0);
        let switch = |(from, to)| Switch { from: SystemId(from), to: SystemId(to), ..first.clone() };
        let history =
            [(2, 3), (8, 9), (3, 4)].map(switch).into_iter().fold(read(STORED), RestoreHistory::with);
        assert_eq!(history.replaced_by(SystemId(4)), [3, 2, 1].map(SystemId));
        assert_eq!(history.replaced_by(SystemId(1)), []);
    }
}
