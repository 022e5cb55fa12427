//! What a standby must do to its copies. Pure.

use std::time::Duration;

use pgkeel_protocol::Lsn;

use super::{
    catalog::{Catalog, LocalSlot},
    known::KnownSlots,
    list::{Slot, SlotList},
};
use crate::backoff::Backoff;

/// Slots that are created together, or dropped at once, then cost one restart or none.
const RESTART_DELAY: Backoff = Backoff::quadrupling(Duration::from_secs(2), Duration::from_mins(10));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyChange {
    Drop(String),
    /// At the next start.
    Remove(String),
    Advance {
        name: String,
        database: String,
        to: Lsn,
    },
    Stage(String),
}

pub fn changes(known: &KnownSlots, local: &Catalog, replayed: Lsn) -> Vec<CopyChange> {
    let mut changes = Vec::new();
    for LocalSlot { slot, synced, .. } in &local.logical {
        let is_stale = match known.list.get(&slot.name) {
            Some(listed) => listed.invalid.is_some(),
            // No user can make a failover slot on a standby. Any other that no primary has listed is theirs.
            None => known.dropped.contains(&slot.name) || slot.definition.failover,
        };
        if is_stale {
            changes.push(if *synced { CopyChange::Remove } else { CopyChange::Drop }(slot.name.clone()));
        }
    }
    for slot in known.list.valid() {
        let Some(LocalSlot { slot: copy, idle, .. }) = local.copy_of(slot) else {
            changes.push(CopyChange::Stage(slot.name.clone()));
            continue;
        };
        let to = slot.confirmed.min(replayed).max(copy.confirmed);
        // `restart_lsn` moves one step at each advance, so it may take another to the same place.
        if to <= replayed && (to > copy.confirmed || copy.restart < slot.restart || *idle) {
            changes.push(CopyChange::Advance {
                name: copy.name.clone(),
                database: copy.database.clone(),
                to,
            });
        }
    }
    changes
}

/// Where a copy must get to before it is `Ready`, once the primary heeds this standby's feedback.
///
/// Until then only the primary's own slot kept catalog rows, and only for what it had not yet confirmed.
pub fn goal(slot: &Slot, copy: &LocalSlot, feedback: Option<u32>) -> Option<Lsn> {
    let covers = |xmin: &u32| xmin.wrapping_sub(copy.catalog_xmin).cast_signed() <= 0;
    feedback.filter(covers).map(|_| slot.confirmed)
}

/// The primary only ever raises what it keeps for a standby. For a copy that needs older rows than those before it,
/// the standby must first withdraw its feedback.
pub fn must_reset_feedback(list: &SlotList, local: &Catalog, feedback: Option<u32>) -> bool {
    let is_uncovered = |slot| local.copy_of(slot).is_some_and(|copy| goal(slot, copy, feedback).is_none());
    feedback.is_some() && list.valid().any(is_uncovered)
}

/// A copy that PostgreSQL keeps invalidating must not keep the standby restarting.
pub fn restart_delay(earlier_restarts: u32) -> Duration {
    RESTART_DELAY.delay(earlier_restarts.saturating_add(1))
}

#[cfg(test)]
mod tests {
    use super::{CopyChange::*, *};
    use crate::postgres::replication::logical_slots::list::Definition;

    fn slot(name: &str, confirmed: u64) -> Slot {
        Slot { name: name.into(), confirmed: Lsn(confirmed), ..Slot::default() }
    }

    fn local(slot: Slot) -> LocalSlot {
        LocalSlot { slot, ..LocalSlot::default() }
    }

    /// With WAL replayed up to 50, and the slot `gone` dropped on the primary.
    fn planned(listed: Option<Slot>, here: Option<LocalSlot>) -> Vec<CopyChange> {
        let list = SlotList { slots: listed.into_iter().collect(), ..SlotList::default() };
        let known = KnownSlots { list, dropped: ["gone".into()].into(), ..KnownSlots::default() };
        changes(&known, &Catalog { logical: here.into_iter().collect(), ..Catalog::default() }, Lsn(50))
    }

    #[test]
    fn a_copy_passes_neither_the_consumer_nor_replay_and_is_kept_from_timing_out() {
        let advance = |to| [Advance { name: "feed".into(), database: String::new(), to: Lsn(to) }];
        let copy = local(slot("feed", 20));
        assert_eq!(planned(Some(slot("feed", 30)), Some(copy.clone())), advance(30));
        assert_eq!(planned(Some(slot("feed", 90)), Some(copy.clone())), advance(50));
        assert_eq!(planned(Some(slot("feed", 10)), Some(copy.clone())), []);
        assert_eq!(planned(Some(slot("feed", 20)), Some(LocalSlot { idle: true, ..copy })), advance(20));
        assert_eq!(planned(Some(slot("feed", 90)), Some(local(slot("feed", 60)))), []);
    }

    #[test]
    fn a_copy_that_is_missing_invalid_different_or_synced_is_staged() {
        let two_phase = Definition { two_phase: true, ..Definition::default() };
        for here in [
            None,
            Some(local(Slot { invalid: Some(String::new()), ..slot("feed", 1) })),
            Some(local(Slot { definition: two_phase, ..slot("feed", 1) })),
            Some(LocalSlot { synced: true, ..local(slot("feed", 1)) }),
        ] {
            assert_eq!(planned(Some(slot("feed", 1)), here), [Stage("feed".into())]);
        }
    }

    #[test]
    fn copies_of_dropped_and_invalid_slots_go_and_a_users_own_slot_stays() {
        assert_eq!(planned(None, Some(local(slot("gone", 1)))), [Drop("gone".into())]);
        let synced = LocalSlot { synced: true, ..local(slot("gone", 1)) };
        assert_eq!(planned(None, Some(synced)), [Remove("gone".into())]);
        let invalid = Slot { invalid: Some(String::new()), ..slot("feed", 1) };
        assert_eq!(planned(Some(invalid), Some(local(slot("feed", 1)))), [Drop("feed".into())]);
        assert_eq!(planned(None, Some(local(slot("theirs", 1)))), []);
    }

    #[test]
    fn a_copy_has_a_goal_only_once_the_primary_keeps_its_catalog_rows() {
        let goal_at = |catalog_xmin, feedback| {
            goal(&slot("feed", 30), &LocalSlot { catalog_xmin, ..LocalSlot::default() }, feedback)
        };
        assert_eq!([goal_at(700, None), goal_at(700, Some(701))], [None; 2]);
        assert_eq!([goal_at(700, Some(700)), goal_at(5, Some(u32::MAX))], [Some(Lsn(30)); 2]);
    }

    #[test]
    fn feedback_is_withdrawn_only_while_it_is_ahead_of_a_copy() {
        let list = SlotList { slots: vec![slot("feed", 1)], ..SlotList::default() };
        let copy = LocalSlot { catalog_xmin: 700, ..local(slot("feed", 1)) };
        let here = Catalog { logical: vec![copy], ..Catalog::default() };
        let resets = [Some(701), Some(700), None].map(|feedback| must_reset_feedback(&list, &here, feedback));
        assert_eq!(resets, [true, false, false]);
    }

    #[test]
    fn restarts_for_one_slot_back_off() {
        assert_eq!([0, 1, 2, 99].map(|count| restart_delay(count).as_secs()), [2, 8, 32, 600]);
    }
}
