//! The primary's list of its logical slots.

use std::collections::BTreeMap;

use pgkeel_protocol::{Lsn, Ordinal, Term};
use serde::{Deserialize, Serialize};

/// Orders what primaries have seen, across failovers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TermLsn {
    pub term: Term,
    pub lsn: Lsn,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlotList {
    pub primary: Ordinal,
    /// The primary's term, and where its WAL ended.
    pub at: TermLsn,
    /// The `at` of the last list that this primary had heard before its promotion.
    pub inherited: TermLsn,
    pub slots: Vec<Slot>,
    /// How many more slots there are than fit in a heartbeat.
    pub omitted: usize,
    /// The `catalog_xmin` that the primary keeps for each standby.
    pub feedback: BTreeMap<Ordinal, u32>,
    pub restart_turn: Option<RestartTurn>,
}

/// The one standby that may restart its PostgreSQL now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartTurn {
    pub standby: Ordinal,
    /// It replays this far first, which is past a checkpoint.
    pub after: Lsn,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Slot {
    pub name: String,
    pub database: String,
    pub definition: Definition,
    /// When a primary first listed it with this definition.
    pub since: TermLsn,
    pub restart: Lsn,
    pub confirmed: Lsn,
    /// Why PostgreSQL has invalidated it.
    pub invalid: Option<String>,
}

/// What a copy must share with its slot. Only a new copy can change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Definition {
    pub database_oid: u32,
    pub plugin: String,
    pub two_phase: bool,
    pub failover: bool,
}

impl SlotList {
    pub fn get(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name)
    }

    pub fn valid(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.invalid.is_none())
    }
}

impl Slot {
    /// A subscriber makes one for each table, and drops it once it has copied that table. So these are staged, and
    /// are no reason to restart a standby or to delay a switchover.
    pub fn is_for_table_sync(&self) -> bool {
        let is_number = |text: &str| text.parse::<u64>().is_ok();
        matches!(self.name.split('_').collect::<Vec<_>>()[..], ["pg", subscription, "sync", table, system]
            if [subscription, table, system].into_iter().all(is_number))
    }
}
