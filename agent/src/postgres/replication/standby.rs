//! The steps of a standby: fencing, fetching and following.

use std::time::Duration;

use anyhow::ensure;
use pgkeel_protocol::{History, Lsn, Member, Ordinal, Position, SyncList};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    postgres::{
        POLL, Postgres,
        config::{Mode, PeerUpstream},
        health::process_titles::{self, Title},
        layout::{control::Control, history, tablespaces},
    },
    process::{self, RunState},
};

/// A WAL receiver that outlasts this, and waits for neither a CPU nor a disk, is frozen. The server is then stopped.
const RECEIVER_EXIT: Duration = Duration::from_secs(2);
/// Without an answer, all WAL since the last restartpoint must be read.
const REPLAY_ANSWER: Duration = Duration::from_secs(1);
/// A fetch that brings nothing for this long is given up.
const FETCH_IDLE: Duration = Duration::from_secs(3);

/// Afterwards no WAL arrives and no commit is confirmed, until the next source is set.
pub async fn fence(postgres: &Postgres) -> anyhow::Result<(History, Lsn)> {
    set_source(postgres, None).await?;
    if end_receiver(postgres).await.is_err() {
        postgres.halt().await;
    }
    let running = postgres.is_running();
    let replayed =
        async { if running { timeout(REPLAY_ANSWER, replayed(postgres)).await.ok()?.ok() } else { None } };
    // The checkpoint is read first, so that it cannot be ahead of what is read after it.
    let control = Control::read(&postgres.data).await?;
    let replayed = replayed.await;
    let (history, end) = postgres.on_disk(move |_, wal| wal.measure(&control, replayed)).await?;

    let current = history.current;
    if running && postgres.on_disk(move |_, wal| wal.knows_later(current)).await? {
        postgres.stop(sleep(RECEIVER_EXIT)).await;
    }
    postgres.on_disk(move |_, wal| wal.forget_later(current)).await?;
    Ok((history::shorten(history), end))
}

async fn end_receiver(postgres: &Postgres) -> anyhow::Result<()> {
    let mut since = Instant::now();
    loop {
        let backends = process_titles::backends(postgres)?;
        let Some(receiver) = backends.iter().find(|it| matches!(Title::of(it), Title::WalReceiver { .. }))
        else {
            return Ok(());
        };
        if matches!(receiver.state, RunState::Runnable | RunState::Blocked) {
            since = Instant::now();
        }
        ensure!(since.elapsed() < RECEIVER_EXIT, "the WAL receiver does not end");
        process::send(receiver.pid, Signal::TERM);
        sleep(POLL).await;
    }
}

pub async fn replayed(postgres: &Postgres) -> anyhow::Result<Lsn> {
    postgres.session().await?.value("select pg_last_wal_replay_lsn()").await
}

async fn set_source(postgres: &Postgres, source: Option<PeerUpstream>) -> anyhow::Result<()> {
    if postgres.mode.borrow().source == source {
        // An earlier attempt may have failed half way.
        return postgres.render().map(drop);
    }
    postgres.postmaster.send_modify(|run| run.epoch += 1);
    postgres.configure(|mode| mode.source = source).await
}

pub async fn start_standby(
    postgres: &Postgres,
    source: Option<PeerUpstream>,
    blocks_clients: bool,
) -> anyhow::Result<()> {
    let floor = Control::read(&postgres.data).await?.limits;
    tablespaces::create_tablespace_directories(postgres).await?;
    let mode = Mode { list: SyncList::Nobody, source, floor, blocks_clients, ..Mode::default() };
    postgres.mode.send_replace(mode);
    postgres.start(true).await
}

pub async fn follow(
    postgres: &Postgres,
    primary: Ordinal,
    me: Member,
    blocks_clients: bool,
) -> anyhow::Result<()> {
    let source = Some(PeerUpstream { from: primary, confirming: Some(me) });
    if postgres.is_running() {
        set_source(postgres, source).await
    } else {
        start_standby(postgres, source, blocks_clients).await
    }
}

/// Ends when the WAL up to `goal` has arrived. The next fence tells exactly how much did.
pub async fn fetch(postgres: &Postgres, from: Ordinal, goal: Position) -> anyhow::Result<()> {
    set_source(postgres, Some(PeerUpstream { from, confirming: None })).await?;
    let session = postgres.session().await?;
    // What was received earlier may end in a torn record, or be from another timeline.
    let ask = format!(
        "select greatest(pg_last_wal_replay_lsn(), (select written_lsn from pg_stat_wal_receiver \
         where status = 'streaming' and received_tli = {}))",
        goal.timeline
    );
    let (mut reached, mut since) = (Lsn::default(), Instant::now());
    while reached < goal.lsn {
        ensure!(since.elapsed() < FETCH_IDLE, "no WAL comes from {}", postgres.me.names().pod(from));
        sleep(POLL).await;
        let now = session.value(&ask).await?;
        if now > reached {
            (reached, since) = (now, Instant::now());
        }
    }
    Ok(())
}
