//! The steps of a standby cluster's instance, which streams from the source or from the one that does.

use std::time::Duration;

use pgkeel_protocol::{Lsn, SyncList, WalEnd};
use tokio::time::{Instant, sleep};

use super::standby;
use crate::postgres::{
    POLL, Postgres,
    config::{Mode, PeerUpstream, SourceLink},
    layout::{control::Control, limits::Limits},
};

/// WAL that does not move for this long is not waited for.
pub const STALLED: Duration = Duration::from_secs(10);
const RECEIVED: &str = "greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())";

/// Where WAL comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UpstreamConfig {
    pub peer: Option<PeerUpstream>,
    pub relay: SourceLink,
}

pub fn is_set(postgres: &Postgres, wanted: &UpstreamConfig) -> bool {
    let mode = postgres.mode.borrow();
    mode.source == wanted.peer && mode.relay.as_ref() == Some(&wanted.relay)
}

/// A stopped PostgreSQL stays so.
pub async fn set(postgres: &Postgres, UpstreamConfig { peer, relay }: UpstreamConfig) -> anyhow::Result<()> {
    postgres.postmaster.send_modify(|run| (run.epoch, run.fatal) = (run.epoch + 1, None));
    postgres.configure(|mode| (mode.source, mode.relay) = (peer, Some(relay))).await
}

pub async fn start_with(
    postgres: &Postgres,
    UpstreamConfig { peer, relay }: UpstreamConfig,
) -> anyhow::Result<()> {
    // PostgreSQL would not start with the history of a timeline that it has diverged from.
    standby::fence(postgres).await?;
    let floor = Control::read(&postgres.data).await?.limits;
    let mode = Mode { list: SyncList::Nobody, source: peer, floor, relay: Some(relay), ..Mode::default() };
    postgres.mode.send_replace(mode);
    postgres.start(true).await
}

/// Replay pauses when the source raises one of its limits above ours. A restart takes the new one up.
pub async fn is_outgrown(postgres: &Postgres) -> anyhow::Result<bool> {
    let session = postgres.session().await?;
    if !session.row("select pg_is_wal_replay_paused()").await?.is(0) {
        return Ok(false);
    }
    let needed = Control::read(&postgres.data).await?.limits;
    Ok(needed.above(Limits::running(&session).await?).next().is_some())
}

/// Whether it has learned of a later timeline that left its own before the WAL that it holds.
pub async fn has_diverged(postgres: &Postgres) -> anyhow::Result<bool> {
    let end = wal_end(postgres).await?.position();
    postgres.on_disk(move |_, wal| Ok(!wal.newest()?.includes(end))).await
}

/// The end of the last valid record. What has been received may go further, and not continue it.
pub async fn wal_end(postgres: &Postgres) -> anyhow::Result<WalEnd> {
    let control = Control::read(&postgres.data).await?;
    let replayed = standby::replayed(postgres).await.ok();
    let (history, lsn) = postgres.on_disk(move |_, wal| wal.measure(&control, replayed)).await?;
    Ok(WalEnd { history, lsn })
}

/// The end of the WAL that is here, and of the sender's as a live stream last told it.
pub async fn received(postgres: &Postgres) -> anyhow::Result<(Lsn, Option<Lsn>)> {
    let announced = "select latest_end_lsn from pg_stat_wal_receiver where status = 'streaming'";
    let row = postgres.session().await?.row(&format!("select {RECEIVED}, ({announced})")).await?;
    Ok((row.get(0).unwrap_or_default(), row.get(1)))
}

/// Waits until every instance that streams from here has all that this one has, or takes no more.
pub async fn pass_on(postgres: &Postgres) -> anyhow::Result<()> {
    let behind = format!(
        "select concat(pid, flush_lsn) from pg_stat_replication where flush_lsn < {RECEIVED} order by pid"
    );
    let (session, mut last, mut since) = (postgres.session().await?, Vec::new(), Instant::now());
    while since.elapsed() < STALLED {
        let now = session.texts(&behind).await?;
        if now.is_empty() {
            return Ok(());
        } else if now != last {
            (last, since) = (now, Instant::now());
        }
        sleep(10 * POLL).await;
    }
    tracing::warn!(?last, "WAL has stopped moving, so the promotion goes ahead");
    Ok(())
}
