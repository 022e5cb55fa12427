//! The steps of a standby: fencing, fetching and following.

use std::time::Duration;

use anyhow::ensure;
use pgkeel_protocol::{History, Lsn, Member, Ordinal, Position, SyncList};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use super::{
    POLL, Postgres,
    conf::{Mode, Source},
    control::Control,
    history,
    titles::Title,
};
use crate::process::{self, RunState};

/// A WAL receiver that outlasts this, and waits for neither a CPU nor a disk, is frozen. The server is then stopped.
const RECEIVER_EXIT: Duration = Duration::from_secs(2);
/// Without an answer, all WAL since the last restartpoint must be read.
const REPLAY_ANSWER: Duration = Duration::from_secs(1);
/// A fetch that brings nothing for this long is given up.
const FETCH_IDLE: Duration = Duration::from_secs(3);

impl Postgres {
    /// Afterwards no WAL arrives and no commit is confirmed, until the next source is set.
    pub async fn fence(&self) -> anyhow::Result<(History, Lsn)> {
        self.set_source(None).await?;
        if self.end_receiver().await.is_err() {
            self.halt().await;
        }
        let running = self.run.borrow().pid.is_some();
        let replayed =
            async { if running { timeout(REPLAY_ANSWER, self.replayed()).await.ok()?.ok() } else { None } };
        // The checkpoint is read first, so that it cannot be ahead of what is read after it.
        let control = Control::read(&self.data).await?;
        let replayed = replayed.await;
        let (history, end) = self.on_disk(move |_, wal| wal.measure(&control, replayed)).await?;

        let current = history.current;
        if running && self.on_disk(move |_, wal| wal.knows_later(current)).await? {
            self.stop(sleep(RECEIVER_EXIT)).await;
        }
        self.on_disk(move |_, wal| wal.forget_later(current)).await?;
        Ok((history::shorten(history), end))
    }

    async fn end_receiver(&self) -> anyhow::Result<()> {
        let mut since = Instant::now();
        loop {
            let backends = self.backends()?;
            let Some(receiver) =
                backends.iter().find(|it| matches!(Title::of(it), Title::WalReceiver { .. }))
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

    pub(super) async fn replayed(&self) -> anyhow::Result<Lsn> {
        self.session().await?.value("select pg_last_wal_replay_lsn()").await
    }

    async fn set_source(&self, source: Option<Source>) -> anyhow::Result<()> {
        if self.mode.borrow().source == source {
            // An earlier attempt may have failed half way.
            return self.render().map(drop);
        }
        self.run.send_modify(|run| run.epoch += 1);
        self.configure(|mode| mode.source = source).await.map(drop)
    }

    pub async fn start_standby(&self, source: Option<Source>, shut: bool) -> anyhow::Result<()> {
        let floor = Control::read(&self.data).await?.limits;
        self.create_tablespace_directories().await?;
        self.mode.send_replace(Mode { list: SyncList::Nobody, source, floor, shut, ..Mode::default() });
        self.start(true).await
    }

    pub async fn follow(&self, primary: Ordinal, me: Member, shut: bool) -> anyhow::Result<()> {
        let source = Some(Source { from: primary, confirming: Some(me) });
        let running = self.run.borrow().pid.is_some();
        if running { self.set_source(source).await } else { self.start_standby(source, shut).await }
    }

    /// Ends when the WAL up to `goal` has arrived. The next fence tells exactly how much did.
    pub async fn fetch(&self, from: Ordinal, goal: Position) -> anyhow::Result<()> {
        self.set_source(Some(Source { from, confirming: None })).await?;
        let session = self.session().await?;
        // What was received earlier may end in a torn record, or be from another timeline.
        let ask = format!(
            "select greatest(pg_last_wal_replay_lsn(), (select written_lsn from pg_stat_wal_receiver \
             where status = 'streaming' and received_tli = {}))",
            goal.timeline
        );
        let (mut reached, mut since) = (Lsn::default(), Instant::now());
        while reached < goal.lsn {
            ensure!(since.elapsed() < FETCH_IDLE, "no WAL comes from {}", self.me.names().pod(from));
            sleep(POLL).await;
            let now = session.value(&ask).await?;
            if now > reached {
                (reached, since) = (now, Instant::now());
            }
        }
        Ok(())
    }
}
