//! Asks PostgreSQL how it is, again and again.

use std::{sync::Arc, time::Duration};

use pgkeel_protocol::{Lsn, Member};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use tokio_postgres::error::SqlState;

use super::{Postgres, primary::PROBE_COMMIT, sql::Session};
use crate::process::{self, Backend};

const AT_REST: Duration = Duration::from_secs(1);
const IN_A_HURRY: Duration = Duration::from_millis(25);
/// An open session goes on answering when the postmaster hangs, so a new one is tried now and then.
const RECONNECT: Duration = Duration::from_secs(5);
const UNFLUSHED: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// Rises with each sign of life.
    pub count: u64,
    /// The server's epoch when the sample began.
    pub epoch: u64,
    pub state: State,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Silent,
    /// It turns sessions away, as while it starts or stops, and makes progress.
    Refusing {
        /// The segment that recovery is at, unless WAL streams in.
        starved_at: Option<String>,
    },
    /// `starved` means that replay waits for WAL, and not for a query or a pause.
    Standby {
        streaming: bool,
        starved: bool,
        replayed: Lsn,
    },
    Primary {
        flushed: Lsn,
        senders: Vec<Sender>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sender {
    pub to: Member,
    /// It has caught up once.
    pub streaming: bool,
    pub flushed: Lsn,
}

/// Samples quickly while `hurry` is set, since something waits for the answer then.
pub async fn watch(
    postgres: Arc<Postgres>,
    mut hurry: watch::Receiver<bool>,
    samples: watch::Sender<Sample>,
) {
    let mut monitor = Monitor {
        postgres: &postgres,
        connected: Instant::now(),
        flushed: (Lsn(0), Instant::now()),
        activity: 0,
    };
    let mut runs = postgres.run.subscribe();
    loop {
        let run = runs.borrow_and_update().clone();
        let state = tokio::select! {
            state = monitor.ask(), if run.pid.is_some() => state,
            () = postgres.gone() => State::Silent,
        };
        samples.send_modify(|sample| {
            *sample =
                Sample { count: sample.count + u64::from(state != State::Silent), epoch: run.epoch, state };
        });
        let pause = if *hurry.borrow_and_update() && run.pid.is_some() { IN_A_HURRY } else { AT_REST };
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = hurry.changed() => {}
            Ok(()) = runs.changed() => {}
        }
    }
}

struct Monitor<'a> {
    postgres: &'a Postgres,
    connected: Instant,
    /// The flushed LSN, and since when nothing newer waits to be flushed.
    flushed: (Lsn, Instant),
    activity: u64,
}

impl Monitor<'_> {
    async fn ask(&mut self) -> State {
        let is_refusal = |error: &tokio_postgres::Error| error.code() == Some(&SqlState::CANNOT_CONNECT_NOW);
        if self.connected.elapsed() > RECONNECT {
            // A smart shutdown turns clients away, and waits for open sessions such as ours.
            if Session::open().await.is_err_and(|error| is_refusal(&error)) {
                self.postgres.session.lock().await.take();
            }
            self.connected = Instant::now();
        }
        match self.postgres.session().await {
            Ok(session) => {
                let state = self.query(&session).await.unwrap_or(State::Silent);
                let checks = self.postgres.checks.borrow();
                match state {
                    // Commits that never come to wait are as bad as a hang.
                    State::Primary { .. } if checks.sync_unproven => State::Silent,
                    State::Primary { .. } | State::Standby { .. } if checks.are_pending() => {
                        State::Refusing { starved_at: None }
                    }
                    state => state,
                }
            }
            Err(error) if is_refusal(&error) => self.starting_or_stopping().unwrap_or(State::Silent),
            Err(error) if error.as_db_error().is_some() => State::Refusing { starved_at: None },
            Err(_) => State::Silent,
        }
    }

    /// `None` if it makes no progress.
    fn starting_or_stopping(&mut self) -> Option<State> {
        let backends = process::backends(self.postgres.run.borrow().pid).ok()?;
        let find = |role| backends.iter().find(|backend| backend.title.contains(role));
        let (startup, receiver) = (find(": startup"), find(": walreceiver"));
        let activity =
            [startup, receiver, find(": checkpointer")].into_iter().flatten().map(Backend::activity).sum();
        if std::mem::replace(&mut self.activity, activity) == activity {
            return None;
        }
        // A standby can stream and still turn sessions away, until a long transaction on its primary ends.
        let hungry =
            startup.filter(|_| !receiver.is_some_and(|receiver| receiver.title.contains("streaming")));
        let segment = hungry.and_then(|startup| startup.title.split(' ').find(|word| word.len() == 24));
        Some(State::Refusing { starved_at: segment.map(str::to_owned) })
    }

    async fn query(&mut self, session: &Session) -> anyhow::Result<State> {
        let row = session
            .row(
                "select pg_is_in_recovery(), pg_last_wal_replay_lsn(), \
                 (select status = 'streaming' from pg_stat_wal_receiver), \
                 case when not pg_is_in_recovery() then pg_current_wal_flush_lsn() end, \
                 case when not pg_is_in_recovery() then pg_current_wal_insert_lsn() end",
            )
            .await?;
        if row.is(0) {
            let busy = "select from pg_stat_activity where backend_type = 'startup' \
                and wait_event not in ('RecoveryRetrieveRetryInterval', 'RecoveryWalStream')";
            let (streaming, replayed) = (row.is(2), row.get(1).unwrap_or_default());
            return Ok(State::Standby {
                streaming,
                starved: !streaming && !session.any(busy).await?,
                replayed,
            });
        }
        let (flushed, inserted): (Lsn, Lsn) =
            (row.get(3).unwrap_or_default(), row.get(4).unwrap_or_default());
        // At the start of a page, the insert position is one page header ahead with nothing to flush.
        let idle = inserted == flushed || flushed.0 % 1024 == 0 && inserted.0 <= flushed.0 + 40;
        if idle || flushed != self.flushed.0 {
            self.flushed = (flushed, Instant::now());
        } else if self.flushed.1.elapsed() > UNFLUSHED {
            // Either nobody has needed a flush, or the disk hangs. Then so does this, and the samples end.
            session.run(PROBE_COMMIT).await?;
        }
        let rows = session
            .rows("select application_name, state = 'streaming', flush_lsn from pg_stat_replication")
            .await?;
        let senders = rows.iter().filter_map(|row| {
            let to = self.postgres.me.standby_named(&row.get::<String>(0)?)?;
            Some(Sender { to, streaming: row.is(1), flushed: row.get(2)? })
        });
        Ok(State::Primary { flushed, senders: senders.collect() })
    }
}
