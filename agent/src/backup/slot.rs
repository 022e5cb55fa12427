//! The slot that holds WAL until it is archived. Every instance has one, so that whichever is promoted can go on
//! where the last primary stopped.

use std::time::Duration;

use anyhow::Context;
use pgkeel_protocol::Lsn;
use tokio::time::sleep;

use super::BackupContext;
use crate::postgres::{replication::slots::SlotState, session::Session};

const NAME: &str = "pgkeel_archive";
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotChange {
    Drop,
    Create,
    Advance(Lsn),
}

pub struct SlotRange {
    /// Where the slot held WAL from, unless it has only just been made.
    pub from: Option<Lsn>,
    /// What a primary has flushed, or a standby has replayed.
    pub reached: Lsn,
}

/// A standby that is promoted forks where its WAL ends, so its slot never passes what it has `reached`.
fn plan(slot: SlotState, archived: Option<Lsn>, reached: Lsn) -> Vec<SlotChange> {
    match (slot, archived.map(|archived| archived.min(reached))) {
        (SlotState::Absent, _) => vec![SlotChange::Create],
        (SlotState::Lost, _) => vec![SlotChange::Drop, SlotChange::Create],
        (SlotState::Holds(from), Some(target)) if from < target => vec![SlotChange::Advance(target)],
        (SlotState::Holds(_), _) => Vec::new(),
    }
}

/// Makes sure of the slot, and lets go of the WAL before `archived`.
pub async fn keep(session: &Session, archived: Option<Lsn>) -> anyhow::Result<SlotRange> {
    let ask = format!(
        "select slot_name is not null, case when wal_status <> 'lost' then restart_lsn end, \
         case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end \
         from (select) one left join pg_replication_slots on slot_name = '{NAME}'"
    );
    let row = session.row(&ask).await?;
    let (from, reached) = (row.get(1), row.get(2).context("PostgreSQL does not tell where its WAL ends")?);
    let slot = if row.is(0) { from.map_or(SlotState::Lost, SlotState::Holds) } else { SlotState::Absent };
    if slot == SlotState::Lost {
        tracing::warn!("WAL that waited to be archived has outgrown the free space, and is gone");
    }
    for change in plan(slot, archived, reached) {
        let call = match change {
            SlotChange::Drop => format!("pg_drop_replication_slot('{NAME}')"),
            SlotChange::Create => format!("pg_create_physical_replication_slot('{NAME}', true)"),
            SlotChange::Advance(to) => format!("pg_replication_slot_advance('{NAME}', '{to}')"),
        };
        session
            .run(&format!("select {call}"))
            .await
            .with_context(|| format!("cannot keep the slot {NAME}"))?;
    }
    Ok(SlotRange { from, reached })
}

/// Ends once there is no slot.
pub async fn remove(context: &BackupContext) {
    let drop = format!(
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = '{NAME}'"
    );
    loop {
        // First, so that a failover goes on undisturbed.
        sleep(PAUSE).await;
        if async { context.session().await?.run(&drop).await }.await.is_ok() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{SlotChange::*, *};

    #[test]
    fn a_slot_is_made_before_anything_is_archived_and_anew_when_it_is_lost() {
        assert_eq!(plan(SlotState::Absent, None, Lsn(9)), [Create]);
        assert_eq!(plan(SlotState::Lost, Some(Lsn(5)), Lsn(9)), [Drop, Create]);
    }

    #[test]
    fn a_slot_moves_forward_only_and_passes_neither_the_archive_nor_its_own_wal() {
        let slot = SlotState::Holds(Lsn(4));
        assert_eq!(plan(slot, Some(Lsn(6)), Lsn(9)), [Advance(Lsn(6))]);
        assert_eq!(plan(slot, Some(Lsn(9)), Lsn(6)), [Advance(Lsn(6))]);
        for (archived, reached) in [(None, 9), (Some(4), 9), (Some(2), 9), (Some(9), 3)] {
            assert_eq!(plan(slot, archived.map(Lsn), Lsn(reached)), []);
        }
    }
}
