//! A primary's planned stop. All that takes time is done while it still serves, so that writes pause only briefly.

use std::{convert::Infallible, time::Duration};

use pgkeel_protocol::{Lsn, Ordinal};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::logical_slots;
use crate::{
    channel::send_if_changed,
    postgres::{
        POLL, Postgres, checkpoint,
        health::process_titles::{self, Title},
        layout::control::Control,
        session::Session,
    },
    process, volume,
};

/// After a round of checkpoint and replay that takes no longer, the shutdown and the promotion will not either.
const SHORT_ROUND: Duration = Duration::from_millis(400);
/// How long a standby may go without progress before a planned stop goes ahead without it.
const FLUSH_STALLED: Duration = Duration::from_millis(500);
/// One record can take longer, and a reader in the way must first be ended.
const REPLAY_STALLED: Duration = Duration::from_secs(3);
/// The standbys have every commit long before a shutdown checkpoint ends, so writes do not wait longer for one.
const CLEAN_SHUTDOWN: Duration = Duration::from_secs(10);
/// A sender whose client does not read needs a second signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The primary tells its standbys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HandoverPhase {
    Preparing,
    ShuttingDown,
    #[default]
    #[serde(other)]
    Serving,
}

pub struct Handover {
    /// It serves at least so long.
    pub serve_at_least: Duration,
    /// A standby is there to take over.
    pub has_successor: bool,
    pub target: Option<Ordinal>,
}

/// Each round has only the work that came up during the last. Where that does not shrink, another gains nothing.
fn is_last_round(took: Duration, before: Option<Duration>) -> bool {
    took <= SHORT_ROUND || before.is_some_and(|before| took > before * 4 / 5)
}

/// Repeats checkpoints, and lets the successor replay, until little is left of either.
pub async fn prepare_handover(postgres: &Postgres, target: Option<Ordinal>) -> anyhow::Result<()> {
    send_if_changed(&postgres.handover, HandoverPhase::Preparing);
    let (session, mut before) = (Session::open().await?, None);
    loop {
        let began = Instant::now();
        checkpoint::take().await?;
        await_replay(postgres, &session, target).await?;
        let took = began.elapsed();
        tracing::info!(millis = took.as_millis() as u64, "took a checkpoint for the handover");
        if is_last_round(took, before.replace(took)) {
            return Ok(());
        }
    }
}

/// Standbys may let readers hold up their replay again.
pub fn call_off_handover(postgres: &Postgres) {
    if *postgres.handover.borrow() == HandoverPhase::Preparing {
        send_if_changed(&postgres.handover, HandoverPhase::Serving);
    }
}

async fn await_replay(postgres: &Postgres, session: &Session, target: Option<Ordinal>) -> anyhow::Result<()> {
    let goal: Lsn = session.value("select pg_current_wal_flush_lsn()").await?;
    let (mut reached, mut since) = (None, Instant::now());
    while since.elapsed() < REPLAY_STALLED {
        let rows = session.rows("select application_name, replay_lsn from pg_stat_replication").await?;
        let replayed = rows.iter().filter_map(|row| {
            let standby = postgres.me.standby_named(&row.get::<String>(0)?)?;
            row.get::<Lsn>(1).filter(|_| target.is_none_or(|target| target == standby.ordinal))
        });
        match replayed.max() {
            Some(best) if best < goal && Some(best) != reached => {
                (reached, since) = (Some(best), Instant::now())
            }
            Some(best) if best < goal => {}
            _ => break,
        }
        sleep(4 * POLL).await;
    }
    Ok(())
}

/// A fast shutdown, during which the standbys receive the last of the WAL. It ends within the pod's `grace`.
pub async fn step_down(postgres: &Postgres, handover: Handover, grace: impl Future<Output = Duration>) {
    let began = Instant::now();
    let prepare = async {
        prepare_handover(postgres, handover.target).await?;
        logical_slots::await_slot_copies(postgres).await;
        // Through the Service, clients wait longer for kube-proxy than for this.
        if handover.has_successor && postgres.topology.poolers.offer.borrow().is_some() {
            begin_segment(&postgres.session().await?, volume::space(&postgres.data)?.free).await?;
        }
        if logical_slots::drains_slots(postgres) { postgres.loaded().await.map(drop) } else { Ok(()) }
    };
    let grace = futures::FutureExt::shared(grace);
    let within = async |share: f32| sleep_until(began + grace.clone().await.mul_f32(share)).await;
    tokio::select! {
        prepared = prepare => if let Err(error) = prepared {
            tracing::warn!(error = format!("{error:#}"), "stopping without a checkpoint");
        },
        () = within(0.65) => tracing::warn!("stopping before the checkpoint has ended"),
    }
    sleep_until(began + handover.serve_at_least).await;
    let in_step = timeout(REPLAY_STALLED, senders_in_step()).await.ok().and_then(Result::ok);
    let _hold = postgres.hold_poolers().await;

    send_if_changed(&postgres.handover, HandoverPhase::ShuttingDown);
    let give_up = async {
        tokio::select! {
            () = logical_slots::limit_drain(postgres, only_senders_are_left(postgres)) => {}
            () = within(0.85) => {}
            () = sleep(CLEAN_SHUTDOWN), if handover.has_successor => {}
            never = end_senders(postgres, in_step.as_deref().unwrap_or_default()),
                if in_step.is_some() && !logical_slots::drains_slots(postgres) => match never {},
        }
    };
    postgres.stop(give_up).await;
    logical_slots::note_slots_on_disk(postgres).await;
}

/// After a promotion the standbys fetch the present WAL segment again from its start, and commits wait for that.
async fn begin_segment(session: &Session, free_bytes: u64) -> anyhow::Result<()> {
    let switch = format!(
        "select pg_switch_wal() from pg_control_init(), pg_walfile_name_offset(pg_current_wal_lsn()) \
         where file_offset > bytes_per_wal_segment / 8 and {free_bytes} > bytes_per_wal_segment * 8::int8"
    );
    session.run(&switch).await
}

/// Once the shutdown checkpoint is written, PostgreSQL waits only for its WAL senders.
async fn only_senders_are_left(postgres: &Postgres) {
    sleep(FLUSH_STALLED / 2).await;
    while !Control::read(&postgres.data).await.is_ok_and(|control| control.is_shut_down()) {
        sleep(FLUSH_STALLED / 2).await;
    }
    sleep(FLUSH_STALLED).await;
}

/// A shutdown waits until every WAL sender has sent all, which for a logical consumer can take hours.
pub async fn end_senders(postgres: &Postgres, except: &[i32]) -> Infallible {
    loop {
        for backend in process_titles::backends(postgres).unwrap_or_default() {
            let sends_wal = matches!(Title::of(&backend), Title::Session(session) if session.sends_wal);
            if sends_wal && !except.contains(&backend.pid.as_raw_pid()) {
                process::send(backend.pid, Signal::TERM);
            }
        }
        sleep(SIGNAL_INTERVAL).await;
    }
}

/// The processes that send physical WAL to a client which has flushed all there was a moment ago.
async fn senders_in_step() -> anyhow::Result<Vec<i32>> {
    let session = Session::open().await?;
    let goal: Lsn = session.value("select pg_current_wal_flush_lsn()").await?;
    let ask = "select pid, flush_lsn from pg_stat_replication where flush_lsn is not null \
        and pid not in (select active_pid from pg_replication_slots where slot_type = 'logical' and active) order by pid";
    let (began, mut behind, mut since) = (Instant::now(), Vec::new(), Instant::now());
    loop {
        let rows = session.rows(ask).await?;
        let senders = rows.iter().filter_map(|row| row.get::<i32>(0).zip(row.get::<Lsn>(1)));
        let (in_step, now_behind): (Vec<_>, Vec<_>) = senders.partition(|(_, flushed)| *flushed >= goal);
        if now_behind != behind {
            (behind, since) = (now_behind, Instant::now());
        }
        if behind.is_empty() || since.elapsed() >= FLUSH_STALLED || began.elapsed() >= 4 * FLUSH_STALLED {
            return Ok(in_step.into_iter().map(|(pid, _)| pid).collect());
        }
        sleep(2 * POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seconds: &[f64]) -> Option<usize> {
        let took = |round: usize| Duration::from_secs_f64(seconds[round]);
        (0..seconds.len())
            .find(|&round| is_last_round(took(round), round.checked_sub(1).map(took)))
            .map(|it| it + 1)
    }

    #[tokio::test]
    async fn a_segment_is_left_only_if_it_is_well_begun_and_there_is_room_for_the_next() {
        let server = crate::postgres::session::testing::TestServer::new(17, "");
        let session = server.session().await;
        let switches = async |free_bytes| {
            let segment = async || {
                session.value::<String>("select pg_walfile_name(pg_current_wal_insert_lsn())").await.unwrap()
            };
            let before = segment().await;
            begin_segment(&session, free_bytes).await.unwrap();
            segment().await != before
        };
        session.run("select pg_switch_wal()").await.unwrap();
        session.run("select pg_logical_emit_message(true, 'test', repeat('x', 3000000))").await.unwrap();
        assert_eq!(
            [switches(2 << 20).await, switches(1 << 30).await, switches(1 << 30).await],
            [false, true, false]
        );
    }

    #[test]
    fn checkpoints_repeat_until_one_is_short_or_they_stop_getting_shorter() {
        assert_eq!(rounds(&[0.1, 0.1]), Some(1));
        assert_eq!(rounds(&[250.0, 40.0, 6.0, 1.0, 0.2, 0.1]), Some(5));
        assert_eq!(rounds(&[250.0, 40.0, 38.0, 1.0]), Some(3));
    }
}
