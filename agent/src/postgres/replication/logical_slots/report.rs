//! Which standbys have which slots, as the primary hears it.

use pgkeel_common::agent::slots::{SlotReport, SlotsReport};
use pgkeel_protocol::Ordinal;

use super::{Copies, CopyState, Duty, Standby, list::Slot};
use crate::postgres::Postgres;

pub fn copies_on(postgres: &Postgres, ordinal: Ordinal) -> Option<Copies> {
    let (heard, term) = (postgres.topology.heard.borrow(), postgres.logical_slots.role.borrow().term);
    heard.get(&ordinal)?.logical_slots.as_ref()?.copies.clone().filter(|copies| copies.term == term)
}

fn standbys_and_copies(postgres: &Postgres) -> Vec<(Standby, Copies)> {
    let with_copies =
        |&standby: &Standby| (standby, copies_on(postgres, standby.ordinal).unwrap_or_default());
    postgres.logical_slots.standbys.borrow().iter().map(with_copies).collect()
}

pub fn lacks_copies(postgres: &Postgres, least: CopyState, counts: impl Fn(&Standby) -> bool) -> bool {
    let (known, standbys) = (postgres.logical_slots.known.borrow(), standbys_and_copies(postgres));
    let mut counted = standbys.iter().filter(|(standby, _)| counts(standby));
    counted.any(|(_, copies)| known.list.valid().any(|slot| !copies.have(slot, least)))
}

/// A standby that does not stream cannot take over, and so holds nothing up.
pub fn may_hand_over(postgres: &Postgres, target: Option<Ordinal>) -> bool {
    let may_win = |standby: &Standby| target.map_or(standby.streams, |target| target == standby.ordinal);
    !lacks_copies(postgres, CopyState::Ready, may_win)
}

/// Only a primary reports, and only if there are or were logical slots.
pub fn slots_report(postgres: &Postgres) -> Option<SlotsReport> {
    let (role, known) = (*postgres.logical_slots.role.borrow(), postgres.logical_slots.known.borrow());
    if role.work != Duty::Primary || known.list.slots.is_empty() && known.lost.is_empty() {
        return None;
    }
    let (standbys, names) = (standbys_and_copies(postgres), postgres.me.names());
    let describe = |slot: &Slot| {
        let lacking = standbys.iter().filter(|(_, copies)| !copies.have(slot, CopyState::Ready));
        let missing_on: Vec<_> =
            lacking.filter(|_| slot.invalid.is_none()).map(|(it, _)| names.pod(it.ordinal)).collect();
        SlotReport {
            name: slot.name.clone(),
            database: slot.database.clone(),
            survives_failover: slot.invalid.is_none()
                && missing_on.is_empty()
                && standbys.iter().any(|(standby, _)| standby.voter),
            missing_on,
        }
    };
    let mut slots: Vec<_> =
        known.list.slots.iter().filter(|it| !it.is_for_table_sync()).map(describe).collect();
    slots.sort_by(|a, b| a.name.cmp(&b.name));
    let error = (standbys.iter())
        .find_map(|(it, copies)| Some(format!("{}: {}", names.pod(it.ordinal), copies.error.as_ref()?)))
        .filter(|_| slots.iter().any(|slot| !slot.missing_on.is_empty()));
    Some(SlotsReport { slots, omitted: known.list.omitted, lost: known.lost.clone(), error })
}

impl Copies {
    pub(super) fn have(&self, slot: &Slot, least: CopyState) -> bool {
        let least = if slot.is_for_table_sync() { CopyState::Staged } else { least };
        self.slots.get(&slot.name).is_some_and(|&(since, state)| since == slot.since && state >= least)
    }
}
