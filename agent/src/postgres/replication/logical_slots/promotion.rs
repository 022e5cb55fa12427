//! What the winner of an election does for the logical slots, before and after its promotion.

use std::time::Duration;

use pgkeel_protocol::Lsn;
use tokio::time::{sleep, timeout};

use super::{
    catalog::{self, Catalog},
    plan, standby,
};
use crate::postgres::{
    POLL, Postgres,
    replication::standby::start_standby,
    session::{Session, literal},
};

/// After this the server is stopped at once, and replays more when it starts.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// A standby that cannot take a snapshot answers only after its promotion.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A copy that is not advanced in this time only repeats more changes.
const ADVANCE_TIMEOUT: Duration = Duration::from_millis(500);
/// What a primary that has fallen silent may have written since it was last heard. Its commits wait for a standby,
/// so it can get further only with a bulk load.
const MARGIN_BYTES: u64 = 8 << 20;
/// Skipped WAL takes time, and counts against the slots' cap.
const MAX_SKIP_BYTES: u64 = 64 << 20;

/// How far the last primary's WAL may go beyond the winner's.
///
/// A consumer may have read it, and then asks to go on from an LSN that the new timeline has not reached. PostgreSQL
/// would skip every commit before that LSN. So the new primary moves its WAL past it before any client comes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overrun {
    EndsAt(Lsn),
    LastHeardAt(Lsn),
}

impl Overrun {
    fn goal(self, own_end: Lsn) -> Lsn {
        let goal = match self {
            Self::EndsAt(end) => end.0,
            Self::LastHeardAt(heard) => heard.max(own_end).0.saturating_add(MARGIN_BYTES),
        };
        Lsn(goal.min(own_end.0.saturating_add(MAX_SKIP_BYTES)))
    }
}

/// If it returns an overrun, clients must stay out until [`skip_overrun`] has ended.
pub async fn prepare_slots_for_promotion(postgres: &Postgres) -> anyhow::Result<Option<Overrun>> {
    let slots = &postgres.logical_slots;
    let known = slots.known.borrow().clone();
    if known.list.slots.is_empty() && known.dropped.is_empty() {
        slots.staging.clear();
        return Ok(None);
    }
    let overrun = overrun(postgres).await;
    slots.staging.changes.lock().slots.retain(|name, _| known.list.valid().any(|slot| slot.name == *name));
    if !slots.staging.changes.lock().is_empty() {
        postgres.stop(sleep(SHUTDOWN_TIMEOUT)).await;
        start_standby(postgres, None, true).await?;
        // It must have chosen its timeline before the new one is reserved.
        let answers = async {
            while postgres.session().await.is_err() && postgres.is_running() {
                sleep(POLL).await;
            }
        };
        timeout(STARTUP_TIMEOUT, answers).await.unwrap_or_default();
    }
    let advance = async {
        let session = postgres.session().await?;
        release_copies(postgres, &session).await?;
        let (local, replayed) = (Catalog::read(&session).await?, catalog::replayed(&session).await?);
        let known = slots.known.borrow().clone();
        let changes = plan::changes(&known, &local, replayed);
        for change in &changes {
            standby::apply(&session, change).await?;
        }
        anyhow::Ok(())
    };
    if !matches!(timeout(ADVANCE_TIMEOUT, advance).await, Ok(Ok(()))) {
        tracing::warn!("not every logical slot was advanced, so its consumer may get changes again");
        let release = async { release_copies(postgres, &postgres.session().await?).await };
        let _promotes_anyway = timeout(ADVANCE_TIMEOUT, release).await;
    }
    Ok(overrun)
}

/// An advance that is still running would keep the consumer from its slot.
async fn release_copies(postgres: &Postgres, session: &Session) -> anyhow::Result<()> {
    let names: Vec<_> =
        postgres.logical_slots.known.borrow().list.slots.iter().map(|slot| literal(&slot.name)).collect();
    let active = format!(
        "from pg_replication_slots where active and slot_name = any (array[{}]::name[])",
        names.join(", ")
    );
    while session.any(&format!("select pg_terminate_backend(active_pid) {active}")).await? {
        sleep(POLL).await;
    }
    Ok(())
}

async fn overrun(postgres: &Postgres) -> Option<Overrun> {
    let known = postgres.logical_slots.known.borrow().clone();
    if known.own || known.list.valid().next().is_none() {
        return None;
    }
    let last = postgres.topology.heard.borrow().get(&known.list.primary).map(|heard| heard.beat.clone());
    let Some(end) = last.and_then(|beat| beat.fenced_at()) else {
        return Some(Overrun::LastHeardAt(known.list.at.lsn));
    };
    let ask = "select greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())";
    let received = async { postgres.session().await?.value::<Lsn>(ask).await };
    let has_all = matches!(timeout(ADVANCE_TIMEOUT, received).await, Ok(Ok(lsn)) if lsn >= end.lsn);
    (!has_all).then_some(Overrun::EndsAt(end.lsn))
}

pub async fn skip_overrun(postgres: &Postgres, overrun: Option<Overrun>) -> anyhow::Result<()> {
    if let Some(overrun) = overrun {
        skip(&postgres.session().await?, overrun).await?;
    }
    Ok(())
}

pub async fn skip(session: &Session, overrun: Overrun) -> anyhow::Result<()> {
    let position = "select pg_current_wal_insert_lsn()";
    let goal = overrun.goal(session.value(position).await?);
    while session.value::<Lsn>(position).await? < goal {
        // A segment that holds no record is not switched. This commit changes nothing, so no consumer sees it.
        session.run("select pg_current_xact_id()").await?;
        session.run("select pg_switch_wal()").await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wal_skips_to_a_known_end_or_by_a_margin_and_never_without_limit() {
        assert_eq!(Overrun::EndsAt(Lsn(90)).goal(Lsn(50)), Lsn(90));
        assert_eq!(Overrun::LastHeardAt(Lsn(90)).goal(Lsn(50)), Lsn(90 + MARGIN_BYTES));
        assert_eq!(Overrun::LastHeardAt(Lsn(10)).goal(Lsn(50)), Lsn(50 + MARGIN_BYTES));
        assert_eq!(Overrun::EndsAt(Lsn(u64::MAX)).goal(Lsn(50)), Lsn(50 + MAX_SKIP_BYTES));
    }
}
