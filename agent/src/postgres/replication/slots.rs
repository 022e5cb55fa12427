//! Replication slots. Every instance keeps one for each of the others, so that whichever is promoted
//! already holds the WAL that the rest need.

use std::collections::{BTreeMap, BTreeSet};

use pgkeel_protocol::{Lsn, Ordinal};

use crate::{
    instance::{slot_name, slot_owner},
    postgres::session::{Session, literal},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub owner: Ordinal,
    /// `None` once it has passed the cap and lost its WAL.
    pub restart: Option<Lsn>,
    pub active: bool,
    /// It holds back vacuum for a standby that once streamed from here.
    pub holds_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotChange {
    Drop(Ordinal),
    Create(Ordinal),
    Advance(Ordinal, Lsn),
}

/// Of a physical slot that only keeps WAL, and that nothing streams from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SlotState {
    #[default]
    Absent,
    /// It has passed the cap, and lost its WAL.
    Lost,
    Holds(Lsn),
}

pub fn plan_primary(slots: &[Slot], wanted: &BTreeSet<Ordinal>) -> Vec<SlotChange> {
    renew(slots, wanted, |slot| slot.restart.is_some())
}

/// `targets` says how far each slot may move. Nobody streams from a standby's slots, so they follow by hand.
pub fn plan_standby(slots: &[Slot], targets: &BTreeMap<Ordinal, Lsn>) -> Vec<SlotChange> {
    let is_valid = |slot: &Slot| slot.restart.is_some() && !slot.holds_rows;
    let advance = |slot: &Slot| {
        let target = *targets.get(&slot.owner)?;
        (slot.restart? < target).then_some(SlotChange::Advance(slot.owner, target))
    };
    let mut changes = renew(slots, &targets.keys().copied().collect(), is_valid);
    changes.extend(slots.iter().filter(|slot| is_valid(slot) && !slot.active).filter_map(advance));
    changes
}

fn renew(slots: &[Slot], wanted: &BTreeSet<Ordinal>, is_valid: impl Fn(&Slot) -> bool) -> Vec<SlotChange> {
    let (kept, dropped): (Vec<_>, Vec<_>) =
        slots.iter().partition(|slot| slot.active || is_valid(slot) && wanted.contains(&slot.owner));
    let missing = wanted.iter().filter(|&&owner| kept.iter().all(|slot| slot.owner != owner));
    dropped
        .iter()
        .map(|slot| SlotChange::Drop(slot.owner))
        .chain(missing.map(|&owner| SlotChange::Create(owner)))
        .collect()
}

pub async fn list(session: &Session) -> anyhow::Result<Vec<Slot>> {
    let rows = session
        .rows(
            "select slot_name, case when wal_status <> 'lost' then restart_lsn end, active, \
             xmin is not null or catalog_xmin is not null from pg_replication_slots where slot_type = 'physical'",
        )
        .await?;
    let slots = rows.iter().filter_map(|row| {
        let owner = slot_owner(&row.get::<String>(0)?)?;
        Some(Slot { owner, restart: row.get(1), active: row.is(2), holds_rows: row.is(3) })
    });
    Ok(slots.collect())
}

pub async fn apply(session: &Session, changes: &[SlotChange]) -> anyhow::Result<()> {
    let name = |owner| literal(&slot_name(owner));
    for &change in changes {
        let call = match change {
            SlotChange::Drop(owner) => format!("pg_drop_replication_slot({})", name(owner)),
            SlotChange::Create(owner) => {
                format!("pg_create_physical_replication_slot({}, true)", name(owner))
            }
            SlotChange::Advance(owner, to) => format!("pg_replication_slot_advance({}, '{to}')", name(owner)),
        };
        session.run(&format!("select {call}")).await?;
    }
    Ok(())
}

/// A checkpoint ends the sender of a slot that has passed the cap, and waits for it. If its client does not
/// read, the sender blocks on its last words, and the WAL would fill the volume. A second signal frees it.
pub async fn free_checkpoint(session: &Session) -> anyhow::Result<()> {
    let blocked = "from pg_replication_slots join pg_stat_activity on pid = active_pid \
        where wal_status in ('unreserved', 'lost') and wait_event = 'ClientWrite'";
    session.run(&format!("select pg_terminate_backend(pid) {blocked}")).await
}

#[cfg(test)]
mod tests {
    use super::{SlotChange::*, *};

    fn slot(owner: u16, restart: Option<u64>) -> Slot {
        Slot { owner: Ordinal(owner), restart: restart.map(Lsn), active: false, holds_rows: false }
    }

    #[test]
    fn a_primary_renews_lost_slots_and_drops_orphans_that_are_not_in_use() {
        let slots =
            [slot(1, None), slot(2, Some(5)), slot(4, Some(5)), Slot { active: true, ..slot(5, Some(5)) }];
        let plan = plan_primary(&slots, &[1, 2, 3].map(Ordinal).into());
        assert_eq!(plan, [Drop(Ordinal(1)), Drop(Ordinal(4)), Create(Ordinal(1)), Create(Ordinal(3))]);
    }

    #[test]
    fn a_standby_moves_slots_only_forward_and_frees_the_rows_that_it_held_as_primary() {
        let slots = [slot(1, Some(5)), slot(2, Some(20)), Slot { holds_rows: true, ..slot(3, Some(5)) }];
        let plan = plan_standby(&slots, &[1, 2, 3].map(|owner| (Ordinal(owner), Lsn(10))).into());
        assert_eq!(plan, [Drop(Ordinal(3)), Create(Ordinal(3)), Advance(Ordinal(1), Lsn(10))]);
    }
}
