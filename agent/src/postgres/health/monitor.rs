//! Asks PostgreSQL how it is, again and again.

use std::{convert::Infallible, sync::Arc, time::Duration};

use pgkeel_protocol::{Lsn, Member};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_postgres::error::SqlState;

use super::{
    disk_health::{DiskHealth, DiskProgress},
    overload::Overload,
    process_titles::{self, Title},
    readers::{self, Replay},
    recovery::Recovery,
};
use crate::{
    postgres::{
        Postgres,
        session::{PROBE_COMMIT, Session},
    },
    process::{self, Backend, RunState},
};

const INTERVAL: Duration = Duration::from_secs(1);
const FAST_INTERVAL: Duration = Duration::from_millis(25);
/// An open session goes on answering when new ones hang or fail, so a new one is tried now and then.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// Rises with each sign of life.
    pub count: u64,
    /// Rises while an answer is late, and the server is only short of CPU or of a disk's time.
    pub overloaded: u64,
    /// The server's epoch when the sample began.
    pub epoch: u64,
    pub state: State,
    /// PostgreSQL's words, if it cannot start a session because of a fault of its own.
    pub login_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Silent,
    /// It turns sessions away, as while it starts or stops, and makes progress.
    Refusing {
        /// The segment that recovery is at, unless WAL streams in or it works on a record.
        starved_at: Option<String>,
    },
    Standby {
        streaming: bool,
        replay: Replay,
        replayed: Lsn,
        received: Lsn,
    },
    Primary {
        flushed: Lsn,
        senders: Vec<WalSender>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WalSender {
    pub to: Member,
    /// It has caught up once.
    pub streaming: bool,
    pub flushed: Lsn,
}

/// Samples quickly while `fast` is set, since something waits for the answer then.
pub async fn watch(postgres: Arc<Postgres>, mut fast: watch::Receiver<bool>, samples: watch::Sender<Sample>) {
    let mut monitor = Monitor {
        postgres: &postgres,
        connected: Instant::now(),
        login_error: None,
        flushed: (Lsn(0), Instant::now()),
        activity: 0,
        disk: DiskProgress::default(),
    };
    let (mut runs, mut ends_readers) = (postgres.postmaster.subscribe(), postgres.ends_readers.subscribe());
    let (mut overload, mut recovery) = (Overload::default(), Recovery::default());
    loop {
        let run = runs.borrow_and_update().clone();
        let state = tokio::select! {
            state = monitor.ask(), if run.pid.is_some() => state,
            never = watch_overload(&postgres, &mut overload, &samples) => match never {},
            () = postgres.gone() => State::Silent,
        };
        monitor.login_error.take_if(|_| !postgres.is_running());
        let (is_silent, login_error) = (state == State::Silent, monitor.login_error.clone());
        let is_held_up = *ends_readers.borrow_and_update()
            && matches!(state, State::Standby { replay, .. } if replay.is_held_up());
        let recovers = run.pid.is_some()
            && !matches!(state, State::Primary { .. } | State::Standby { streaming: true, .. });
        samples.send_modify(|sample| {
            let count = sample.count + u64::from(!is_silent);
            *sample = Sample { count, overloaded: sample.overloaded, epoch: run.epoch, state, login_error };
        });
        if recovers {
            recovery.look(&postgres).await;
        } else {
            recovery = Recovery::default();
        }
        let is_fast = *fast.borrow_and_update() || is_held_up;
        tokio::select! {
            () = sleep(if is_fast && run.pid.is_some() { FAST_INTERVAL } else { INTERVAL }) => {}
            Ok(()) = fast.changed() => {}
            Ok(()) = runs.changed() => {}
            Ok(()) = ends_readers.changed() => {}
        }
    }
}

/// Runs beside a question, and notes whenever overload is why the answer is late.
async fn watch_overload(
    postgres: &Postgres,
    overload: &mut Overload,
    samples: &watch::Sender<Sample>,
) -> Infallible {
    loop {
        sleep(INTERVAL / 2).await;
        if overload.is_cause(postgres) {
            samples.send_modify(|sample| sample.overloaded += 1);
        }
    }
}

struct Monitor<'a> {
    postgres: &'a Postgres,
    connected: Instant,
    login_error: Option<String>,
    /// The flushed LSN, and since when nothing newer waits to be flushed.
    flushed: (Lsn, Instant),
    activity: u64,
    disk: DiskProgress,
}

fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::CANNOT_CONNECT_NOW)
}

/// Its own files fail it. A lack of connections or of memory is load, and a locked role is someone's doing.
fn fault_of_server(error: &tokio_postgres::Error) -> Option<String> {
    let error = error.as_db_error()?;
    let is_about_file = error.code().code().starts_with("58")
        || [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED].contains(error.code())
        // A read-only file system has the code of a missing privilege.
        || *error.code() == SqlState::INSUFFICIENT_PRIVILEGE && error.file() == Some("md.c");
    is_about_file.then(|| error.message().to_owned())
}

impl Monitor<'_> {
    async fn ask(&mut self) -> State {
        if self.connected.elapsed() > RECONNECT_INTERVAL || self.login_error.is_some() {
            let error = Session::open().await.err();
            // A smart shutdown turns clients away, and waits for open sessions such as ours.
            if error.as_ref().is_some_and(is_refusal) {
                self.postgres.session.lock().await.take();
            }
            (self.connected, self.login_error) = (Instant::now(), error.as_ref().and_then(fault_of_server));
        }
        if self.login_error.is_some() {
            return State::Silent;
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
        let backends = process_titles::backends(self.postgres).ok()?;
        let works = |backend: &&Backend| {
            matches!(Title::of(backend), Title::Startup(_) | Title::WalReceiver { .. } | Title::Checkpointer)
        };
        let activity = backends.iter().filter(works).map(|backend| process::activity(backend.pid)).sum();
        // One `fsync` can take minutes on a disk that is busy.
        let disk_works = self.disk.works(self.postgres);
        let awaits_disk = disk_works && backends.iter().filter(works).any(|it| it.state == RunState::Blocked);
        if std::mem::replace(&mut self.activity, activity) == activity && !awaits_disk {
            return None;
        }
        // A standby can stream and still turn sessions away, until a long transaction on its primary ends.
        let streams =
            backends.iter().any(|backend| Title::of(backend) == Title::WalReceiver { streams: true });
        let starved_at = backends.iter().find_map(|backend| match Title::of(backend) {
            Title::Startup(segment) if !streams && backend.state == RunState::Sleeping => segment,
            _ => None,
        });
        Some(State::Refusing { starved_at: starved_at.map(str::to_owned) })
    }

    async fn query(&mut self, session: &Session) -> anyhow::Result<State> {
        let row = session
            .row(
                "select pg_is_in_recovery(), pg_last_wal_replay_lsn(), \
                 (select status = 'streaming' from pg_stat_wal_receiver), \
                 case when not pg_is_in_recovery() then pg_current_wal_flush_lsn() end, \
                 case when not pg_is_in_recovery() then pg_current_wal_insert_lsn() end, pg_last_wal_receive_lsn()",
            )
            .await?;
        if row.is(0) {
            let (streaming, replayed) = (row.is(2), row.get(1).unwrap_or_default());
            let received = row.get(5).unwrap_or_default();
            let has_all = streaming && replayed >= received;
            let replay = if has_all { Replay::WaitsForWal } else { readers::replay(session).await? };
            if *self.postgres.ends_readers.borrow() {
                readers::free(session, replay).await?;
            }
            return Ok(State::Standby { streaming, replay, replayed, received });
        }
        let (flushed, inserted): (Lsn, Lsn) =
            (row.get(3).unwrap_or_default(), row.get(4).unwrap_or_default());
        // A client's first write would meet it, however well this session is answered.
        match *self.postgres.disk_health.borrow() {
            DiskHealth::Failed(_) => return Ok(State::Silent),
            DiskHealth::Stalled if flushed == self.flushed.0 => return Ok(State::Silent),
            _ => {}
        }
        // At the start of a page, the insert position is one page header ahead with nothing to flush.
        let idle = inserted == flushed || flushed.0 % 1024 == 0 && inserted.0 <= flushed.0 + 40;
        if idle || flushed != self.flushed.0 {
            self.flushed = (flushed, Instant::now());
        } else if self.flushed.1.elapsed() > FLUSH_TIMEOUT {
            // Either nobody has needed a flush, or the disk hangs. Then so does this, and the samples end.
            session.run(PROBE_COMMIT).await?;
        }
        let rows = session
            .rows("select application_name, state = 'streaming', flush_lsn from pg_stat_replication")
            .await?;
        let senders = rows.iter().filter_map(|row| {
            let to = self.postgres.me.standby_named(&row.get::<String>(0)?)?;
            Some(WalSender { to, streaming: row.is(1), flushed: row.get(2)? })
        });
        Ok(State::Primary { flushed, senders: senders.collect() })
    }
}
