//! The SQL for logical slots, the same on a primary and a standby of each major.

use std::collections::BTreeMap;

use pgkeel_protocol::{Lsn, Ordinal};

use super::list::{Definition, Slot};
use crate::{
    instance::slot_owner,
    postgres::{
        replication::slots::SlotState,
        session::{Session, literal},
    },
};

/// A physical slot on a standby. It keeps the WAL for staged slots, of which PostgreSQL does not know yet.
const STAGING_SLOT: &str = "pgkeel_staging";

/// Columns that only some majors have are read through JSON.
const SLOTS: &str = "select slot_name, slot_type = 'logical' and confirmed_flush_lsn is not null, database, datoid, \
    plugin, two_phase, (j ->> 'failover')::bool, restart_lsn, confirmed_flush_lsn, catalog_xmin, \
    coalesce(j ->> 'invalidation_reason', case when (j ->> 'conflicting')::bool then 'rows_removed' \
        when wal_status = 'lost' and not active or restart_lsn is null then 'wal_removed' end), \
    (j ->> 'synced')::bool, \
    (j ->> 'inactive_since')::timestamptz < now() - \
        nullif(current_setting('idle_replication_slot_timeout', true), '0')::interval / 3 \
    from pg_replication_slots s, to_jsonb(s) j where not temporary order by 1";

#[derive(Debug, Default)]
pub struct Catalog {
    pub logical: Vec<LocalSlot>,
    /// The `catalog_xmin` of each standby's physical slot.
    pub feedback: BTreeMap<Ordinal, u32>,
    pub staging_slot: SlotState,
}

#[derive(Clone, Debug, Default)]
pub struct LocalSlot {
    pub slot: Slot,
    pub catalog_xmin: u32,
    /// PostgreSQL's own synchronization made it, and a standby can neither advance nor drop it.
    pub synced: bool,
    /// `idle_replication_slot_timeout` will soon invalidate it, unless it is used.
    pub idle: bool,
}

impl Catalog {
    pub async fn read(session: &Session) -> anyhow::Result<Self> {
        let mut catalog = Self::default();
        for row in session.rows(SLOTS).await? {
            let text = |column| row.get::<String>(column).unwrap_or_default();
            let (name, invalid) = (text(0), row.get::<String>(10));
            if row.is(1) {
                let definition = Definition {
                    database_oid: row.get(3).unwrap_or_default(),
                    plugin: text(4),
                    two_phase: row.is(5),
                    failover: row.is(6),
                };
                let slot = Slot {
                    name,
                    database: text(2),
                    definition,
                    restart: row.get(7).unwrap_or_default(),
                    confirmed: row.get(8).unwrap_or_default(),
                    invalid: invalid.as_deref().map(explain),
                    ..Slot::default()
                };
                let catalog_xmin = row.get(9).unwrap_or_default();
                catalog.logical.push(LocalSlot { slot, catalog_xmin, synced: row.is(11), idle: row.is(12) });
            } else if name == STAGING_SLOT {
                let from = row.get(7).filter(|_| invalid.is_none());
                catalog.staging_slot = from.map_or(SlotState::Lost, SlotState::Holds);
            } else {
                catalog.feedback.extend(slot_owner(&name).zip(row.get(9)).filter(|_| invalid.is_none()));
            }
        }
        Ok(catalog)
    }

    /// The local slot that can stand in for the primary's.
    pub fn copy_of(&self, slot: &Slot) -> Option<&LocalSlot> {
        let local = self.logical.iter().find(|local| local.slot.name == slot.name)?;
        (local.slot.definition == slot.definition && local.slot.invalid.is_none() && !local.synced)
            .then_some(local)
    }
}

pub fn explain(reason: &str) -> String {
    match reason {
        "wal_removed" => "its consumer fell further behind than the volume has room for".into(),
        "idle_timeout" => "it was unused for longer than idle_replication_slot_timeout".into(),
        other => format!("PostgreSQL has invalidated it ({other})"),
    }
}

pub async fn replayed(session: &Session) -> anyhow::Result<Lsn> {
    session.value("select pg_last_wal_replay_lsn()").await
}

/// `session` must be in the slot's database.
pub async fn advance(session: &Session, name: &str, to: Lsn) -> anyhow::Result<()> {
    // It would log four lines each time.
    let quiet = "set local log_min_messages = fatal";
    session.run(&format!("{quiet}; select pg_replication_slot_advance({}, '{to}')", literal(name))).await
}

pub async fn drop_slot(session: &Session, name: &str) -> anyhow::Result<()> {
    let found = format!("from pg_replication_slots where slot_name = {}", literal(name));
    session.run(&format!("select pg_drop_replication_slot(slot_name) {found}")).await
}

/// Returns where the staging slot keeps WAL from. A new one starts at the last restartpoint.
pub async fn keep_wal(session: &Session) -> anyhow::Result<Lsn> {
    let found = format!("from pg_replication_slots where slot_name = '{STAGING_SLOT}'");
    let create = format!("pg_create_physical_replication_slot('{STAGING_SLOT}', true)");
    session.run(&format!("select {create} where not exists (select {found})")).await?;
    session.value(&format!("select restart_lsn {found}")).await
}

pub async fn release_wal(session: &Session, before: Option<Lsn>) -> anyhow::Result<()> {
    match before {
        Some(lsn) => advance(session, STAGING_SLOT, lsn).await,
        None => drop_slot(session, STAGING_SLOT).await,
    }
}
