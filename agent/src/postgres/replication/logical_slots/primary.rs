//! The primary lists its logical slots, and lets one standby at a time restart to load them.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pgkeel_protocol::{Lsn, Ordinal, Term};
use tokio::time::{sleep, timeout};

use super::{
    CopyState, Duty, RETRY_PAUSE, Standby,
    catalog::{self, Catalog},
    list::{RestartTurn, SlotList, TermLsn},
    report, state_file,
};
use crate::{
    channel::send_if_changed,
    postgres::{Postgres, checkpoint, replication::slots::SlotState},
};

const LIST_INTERVAL: Duration = Duration::from_millis(250);
/// A standby that has not come back by then holds up no other.
const TURN_TIMEOUT: Duration = Duration::from_secs(120);
/// The part of a pod's grace period that a stopping primary waits for copies.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
const HANDOVER_POLL: Duration = Duration::from_millis(25);

pub async fn run(postgres: &Postgres, term: Term) {
    tokio::join!(keep_list(postgres, term), give_turns(postgres));
}

async fn keep_list(postgres: &Postgres, term: Term) {
    let (mut runs, mut failing) = (postgres.postmaster.subscribe(), false);
    loop {
        runs.mark_unchanged();
        let result = list_slots(postgres, term).await;
        match &result {
            Ok(true) => sleep(LIST_INTERVAL).await,
            // Only a restart changes `wal_level`.
            Ok(false) => drop(runs.changed().await),
            Err(error) if failing => {
                tracing::debug!(error = format!("{error:#}"), "cannot list the logical slots");
                sleep(RETRY_PAUSE).await;
            }
            Err(_) => sleep(LIST_INTERVAL).await,
        }
        failing = result.is_err();
    }
}

async fn give_turns(postgres: &Postgres) {
    let slots = &postgres.logical_slots;
    let wants = |ordinal| report::copies_on(postgres, ordinal).is_some_and(|copies| copies.wants_restart);
    let next = || next_turn(&slots.standbys.borrow(), wants);
    let give = |turn| slots.known.send_modify(|known| known.list.restart_turn = turn);
    let mut heard = postgres.topology.heard.subscribe();
    loop {
        give(None);
        while next().is_none() && heard.changed().await.is_ok() {}
        // The standby replays from its last restartpoint before it streams again, and commits may be waiting for it.
        let Ok(after) = checkpoint::take().await.map(|begins| Lsn(begins.0 + 1)) else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        let Some(turn) = next() else { continue };
        give(Some(RestartTurn { standby: turn, after }));
        let is_due =
            || slots.standbys.borrow().iter().any(|it| it.ordinal == turn && (wants(turn) || !it.streams));
        let restarted = async {
            while is_due() {
                sleep(LIST_INTERVAL).await;
            }
        };
        timeout(TURN_TIMEOUT, restarted).await.unwrap_or_default();
    }
}

/// Every voter must stream, so that commits go on through the other one, and no election waits for two.
fn next_turn(standbys: &[Standby], wants: impl Fn(Ordinal) -> bool) -> Option<Ordinal> {
    if standbys.iter().any(|standby| standby.voter && !standby.streams) {
        return None;
    }
    let due = standbys.iter().filter(|standby| standby.streams && wants(standby.ordinal));
    due.min_by_key(|standby| !standby.voter).map(|standby| standby.ordinal)
}

/// Says whether there can be logical slots at all.
async fn list_slots(postgres: &Postgres, term: Term) -> anyhow::Result<bool> {
    let (slots, session) = (&postgres.logical_slots, postgres.session().await?);
    let found = Catalog::read(&session).await?;
    let row =
        session.row("select pg_current_wal_flush_lsn(), current_setting('wal_level') = 'logical'").await?;
    let list = SlotList {
        primary: postgres.me.ordinal,
        at: TermLsn { term, lsn: row.get(0).unwrap_or_default() },
        slots: found.logical.into_iter().map(|local| local.slot).collect(),
        feedback: found.feedback,
        ..SlotList::default()
    };
    let mut known = slots.known.borrow().clone();
    known.lead(list, Timestamp::now());
    send_if_changed(&slots.known, known);
    if found.staging_slot != SlotState::Absent {
        slots.staging.clear();
        slots.staging.remove_files().await?;
        catalog::release_wal(&session, None).await?;
    }
    Ok(row.is(1))
}

/// A slot may have been created or dropped between a primary's last list and its end.
pub async fn note_slots_on_disk(postgres: &Postgres) {
    if postgres.logical_slots.known.borrow().own
        && let Ok(files) = postgres.on_disk(|data, _| state_file::read_all(data)).await
    {
        postgres.logical_slots.known.send_modify(|known| known.note_files(files));
    }
}

/// Lets a primary that must stop serve on until each standby could take over with every slot.
pub async fn await_slot_copies(postgres: &Postgres) {
    let role = *postgres.logical_slots.role.borrow();
    let copied = async {
        if role.work == Duty::Primary && list_slots(postgres, role.term).await.unwrap_or_default() {
            while report::lacks_copies(postgres, CopyState::Staged, |standby| standby.streams) {
                sleep(HANDOVER_POLL).await;
            }
        }
    };
    if timeout(HANDOVER_TIMEOUT, copied).await.is_err() {
        tracing::warn!("stopping before every standby has every logical slot");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standby(ordinal: u16, voter: bool, streams: bool) -> Standby {
        Standby { ordinal: Ordinal(ordinal), voter, streams }
    }

    #[test]
    fn voters_restart_first_and_none_restarts_while_a_voter_is_away() {
        let turn = |standbys: &[Standby]| next_turn(standbys, |_| true).map(|ordinal| ordinal.0);
        assert_eq!(turn(&[standby(1, false, true), standby(2, true, true)]), Some(2));
        assert_eq!(turn(&[standby(1, true, true), standby(2, true, false)]), None);
        assert_eq!(turn(&[standby(1, true, true), standby(2, false, false)]), Some(1));
        assert_eq!(next_turn(&[standby(1, true, true)], |_| false), None);
    }
}
