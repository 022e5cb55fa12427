//! The steps of a primary: taking office, and proving its list.

use std::{fs, pin::pin, time::Duration};

use anyhow::{bail, ensure};
use pgkeel_protocol::{History, Lsn, Member, SyncList, Timeline};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use super::{logical_slots, subscriptions};
use crate::postgres::{
    POLL, Postgres,
    config::Mode,
    health::overload::Overload,
    layout::history,
    lockout,
    session::{PROBE_COMMIT, Session, literal},
};

/// A promotion that replays nothing for this long, and is not just short of CPU or of a disk's time, has failed.
const PROMOTION_IDLE: Duration = Duration::from_secs(60);

pub async fn promote(postgres: &Postgres, timeline: Timeline, list: SyncList) -> anyhow::Result<History> {
    // The Service moves meanwhile, and a client that came in now could not write.
    postgres.configure(|mode| mode.blocks_clients = true).await?;
    let overrun = logical_slots::prepare_slots_for_promotion(postgres).await?;
    postgres.on_disk(move |_, wal| wal.reserve(timeline)).await?;
    if list != SyncList::Off && !has_checkpointer(postgres).await {
        postgres.checks.send_modify(|checks| checks.sync_unproven = true);
    }
    subscriptions::hold_source_subscriptions(postgres).await?;
    postgres.configure(|mode| mode.list = list).await?;
    tokio::select! {
        promoted = recovery_ends(postgres) => promoted?,
        () = lockout::promoted_and_locked_out(postgres) => lockout::restart_to_undo_lockout(postgres).await?,
        () = postgres.gone() => bail!("PostgreSQL stopped during its promotion"),
    }
    subscriptions::detach_source_subscriptions(postgres).await?;
    logical_slots::skip_overrun(postgres, overrun).await?;
    postgres.configure(|mode| mode.blocks_clients = false).await?;
    postgres.mode.send_modify(|mode| mode.floor = Default::default());
    postgres.postmaster.send_modify(|run| run.epoch += 1);
    let history = postgres.on_disk(|_, wal| wal.newest()).await?;
    ensure!(history.current == timeline, "PostgreSQL chose timeline {}, not {timeline}", history.current);
    Ok(history::shorten(history))
}

/// Whether this standby's checkpointer has started. It has then turned waiting on, since a standby's list is
/// never empty, and a promotion needs no probe commit.
async fn has_checkpointer(postgres: &Postgres) -> bool {
    let started = "select from pg_stat_activity where backend_type = 'checkpointer' \
        and wait_event_type in ('Activity', 'IO', 'Timeout')";
    let ask = async { postgres.session().await?.any(started).await };
    matches!(timeout(Duration::from_millis(300), ask).await, Ok(Ok(true)))
}

/// One that hangs is stopped, like any PostgreSQL that neither answers nor makes progress.
async fn recovery_ends(postgres: &Postgres) -> anyhow::Result<()> {
    let (mut replayed, mut since, mut overload) = (None, Instant::now(), Overload::default());
    for round in 0_u64.. {
        // A postmaster that is still starting removes the file, and may drop the signal.
        if round % 20 == 0 {
            postgres.on_disk(|data, _| Ok(fs::write(data.join("promote"), "")?)).await?;
            postgres.signal(Signal::USR1).await;
        }
        sleep(POLL).await;
        let ask = "select pg_is_in_recovery(), pg_last_wal_replay_lsn()";
        let Ok(row) = async { postgres.session().await?.row(ask).await }.await else { continue };
        if !row.is(0) {
            break;
        } else if row.get::<Lsn>(1) != replayed {
            (replayed, since) = (row.get(1), Instant::now());
        } else if round % 200 == 199 && overload.is_cause(postgres) {
            since = Instant::now();
        }
        ensure!(since.elapsed() < PROMOTION_IDLE, "the promotion makes no progress");
    }
    Ok(())
}

pub async fn resume(postgres: &Postgres, list: SyncList) -> anyhow::Result<History> {
    let history = postgres.on_disk(|_, wal| wal.newest()).await?;
    postgres.mode.send_replace(Mode { list, ..Mode::default() });
    lockout::undo_noted_lockout(postgres).await?;
    postgres.start(false).await?;
    Ok(history::shorten(history))
}

pub async fn reload(postgres: &Postgres, list: SyncList) -> anyhow::Result<()> {
    postgres.configure(|mode| mode.list = list).await
}

/// Only the checkpointer turns waiting on, and a busy one does so late. Nothing but a commit shows it.
pub async fn close_gate(postgres: &Postgres) -> anyhow::Result<()> {
    let watcher = postgres.loaded().await?;
    let waiting = "from pg_stat_activity where wait_event = 'SyncRep'";
    // A client's commit shows it as well, and waiting clients may hold every connection.
    if watcher.any(&format!("select {waiting}")).await? {
        return Ok(());
    }
    let probe = Session::open().await?;
    let pid: i32 = probe.value("set synchronous_commit = on; select pg_backend_pid()").await?;
    let cancel = format!("select pg_cancel_backend(pid) {waiting} and pid = {pid}");
    loop {
        let mut commit = pin!(probe.run(PROBE_COMMIT));
        while timeout(POLL, &mut commit).await.ok().transpose()?.is_none() {
            if watcher.any(&cancel).await? {
                return Ok(());
            }
        }
        sleep(4 * POLL).await;
    }
}

pub async fn barrier(postgres: &Postgres, voter: Member) -> anyhow::Result<()> {
    // From here on, a new WAL sender starts with the present list.
    let session = postgres.loaded().await?;
    let name = literal(&postgres.me.standby_name(voter));
    let others =
        format!("select from pg_stat_replication where sync_priority > 0 and application_name <> {name}");
    while session.any(&others).await? {
        sleep(POLL).await;
    }
    let lsn: Lsn = session.value("select pg_current_wal_flush_lsn()").await?;
    let flushed =
        format!("select from pg_stat_replication where application_name = {name} and flush_lsn >= '{lsn}'");
    while !session.any(&flushed).await? {
        sleep(2 * POLL).await;
    }
    Ok(())
}
