//! A primary's archiving into one repository: its state, and the part that speaks to PostgreSQL.

use std::{cell::RefCell, convert::Infallible, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::backup::Location, api::ArchiveStatus};
use pgkeel_protocol::{History, Lsn, Position, Timeline};
use pgkeel_repository::{Segment, SegmentSize};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    Desk, Identity,
    lag::{Lag, Sample},
    report::Reporter,
    slot,
    switch::{self, Timer},
    trouble::{Streak, Trouble},
    until,
    watermark::Stored,
    word::{Answer, Stock, Task},
};
use crate::{
    channel::modify_if_changed,
    postgres::{checkpoint, primary::PROBE_COMMIT, sql::Session},
};

const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

pub struct Reign<'a> {
    pub desk: &'a Desk,
    pub location: &'a Location,
    pub identity: Identity,
    pub history: History,
    pub state: &'a watch::Sender<State>,
    /// The archive may hold something else than the last survey found.
    pub stale: Notify,
    /// It is not in `state`, since it changes with each look.
    pub lag: RefCell<Lag>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// Where the open segment begins. All before it is flushed, and never changes again.
    pub finished: Lsn,
    /// Where the first segment begins that is neither archived nor given up.
    pub archived: Option<Lsn>,
    /// The first value of `archived`.
    pub began: Option<Position>,
    /// The repository has accepted this database and its history.
    pub opened: bool,
    pub answer: Option<Answer>,
    /// What the archive holds, and whether it is broken.
    pub surveyed: Option<(ArchiveStatus, bool)>,
    pub watermark: Option<Stored>,
    /// A commit has waited too long.
    pub lagging: Option<Trouble>,
    pub marking: Streak,
    pub keeping: Streak,
    pub shipping: Streak,
    pub surveying: Streak,
}

impl State {
    pub fn stock(&self) -> Stock {
        let trouble = self.keeping.told().or(self.shipping.told()).cloned();
        Stock { archived: self.archived, began: self.began, answer: self.answer.clone(), trouble }
    }

    /// Where the restorable range begins.
    pub fn earliest(&self) -> Option<Timestamp> {
        Some(self.surveyed.as_ref()?.0.earliest_restore_time.as_ref()?.0)
    }
}

pub async fn run(desk: &Desk, location: &Location) -> Infallible {
    let state = watch::Sender::new(State::default());
    let reporter = RefCell::new(Reporter::default());
    let publish = until(state.subscribe(), |state| {
        let report = reporter.borrow_mut().report(state, location, Instant::now());
        desk.tell(|news| (news.stock, news.archive) = (Some(state.stock()), report));
        None
    });
    let work = async {
        let (identity, history) = loop {
            // It turns sessions away while it starts.
            if let Ok(session) = desk.session().await {
                match identify(desk, &session).await {
                    Ok(found) => break found,
                    Err(error) => modify_if_changed(&state, |state| state.keeping.extend(error.into())),
                }
            }
            sleep(POLL).await;
        };
        let lag = RefCell::new(Lag::new(identity.info.wal_segment_size, Instant::now()));
        let reign = Reign { desk, location, identity, history, state: &state, stale: Notify::new(), lag };
        tokio::select! {
            never = reign.keep() => never,
            never = reign.run_errands() => never,
            never = reign.ship() => never,
            never = reign.survey() => never,
            never = reign.watch_lag() => never,
            never = reign.keep_watermark() => never,
        }
    };
    tokio::select! {
        never = publish => never,
        never = work => never,
    }
}

async fn identify(desk: &Desk, session: &Session) -> anyhow::Result<(Identity, History)> {
    let ask = "select ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int8";
    let timeline = Timeline(session.value(ask).await?);
    Ok((desk.identify().await?, desk.history(timeline).await?))
}

impl Reign<'_> {
    pub fn size(&self) -> SegmentSize {
        self.identity.info.wal_segment_size
    }

    pub fn amend(&self, change: impl FnOnce(&mut State)) {
        modify_if_changed(self.state, change);
    }

    pub async fn until<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        until(self.state.subscribe(), find).await
    }

    pub fn archive_timeout(&self) -> Duration {
        let brief = self.desk.briefs.borrow();
        Duration::from_secs(brief.archiving.as_ref().map_or(u32::MAX, |it| it.timeout_seconds).into())
    }

    fn segment_at(&self, lsn: Lsn) -> Segment {
        Segment::containing(self.history.current, lsn, self.size())
    }

    /// Keeps the slot, watches the WAL grow, and switches segments. It needs no repository.
    async fn keep(&self) -> Infallible {
        let mut timer = Timer::default();
        loop {
            let mut pause = POLL;
            if let Ok(session) = self.desk.session().await {
                match self.keep_once(&session, &mut timer).await {
                    Ok(()) => self.amend(|state| state.keeping = Streak::default()),
                    Err(error) => self.amend(|state| {
                        state.keeping.extend(Trouble::from(error));
                        pause = state.keeping.pause();
                    }),
                }
            }
            sleep(pause).await;
        }
    }

    async fn keep_once(&self, session: &Session, timer: &mut Timer) -> anyhow::Result<()> {
        let archived = self.state.borrow().archived;
        let (time, at) = (Timestamp::now(), Instant::now());
        let inserted = session.value("select pg_current_wal_insert_lsn()").await?;
        let kept = slot::keep(session, archived).await?;
        let (open, size, wal) = (self.segment_at(kept.reached), self.size(), self.desk.wal());
        self.amend(|state| {
            state.finished = state.finished.max(open.start(size));
            state.archived = state.archived.or(kept.from.map(|from| self.segment_at(from).start(size)));
            let timeline = self.history.current;
            state.began = state.began.or(state.archived.map(|lsn| Position { timeline, lsn }));
        });
        if !timer.waits_in(open) {
            let look = move || switch::has_work(&wal.0, open, size, kept.reached);
            timer.note(open, tokio::task::spawn_blocking(look).await??, Instant::now());
        }
        let has_work = timer.waits_in(open);
        if let Some(archived) = archived {
            self.lag
                .borrow_mut()
                .note(Sample { time, at, inserted, flushed: kept.reached, has_work }, archived);
        }
        let hurries = has_work && self.desk.briefs.borrow().last_to_leave;
        let is_due = hurries || timer.is_due(self.archive_timeout(), Instant::now());
        // While older segments wait, one more would only use the slot up.
        if is_due && self.state.borrow().archived == Some(open.start(size)) {
            self.switch(&Session::open().await?).await?;
        }
        Ok(())
    }

    /// Returns where the finished WAL ends.
    async fn switch(&self, session: &Session) -> anyhow::Result<Lsn> {
        let end: Lsn = session.value("select pg_switch_wal()").await?;
        let flushed = session.value("select pg_current_wal_flush_lsn()").await?;
        self.amend(|state| state.finished = state.finished.max(self.segment_at(flushed).start(self.size())));
        Ok(end)
    }

    async fn run_errands(&self) -> Infallible {
        // A backup that began before the slot existed could lack its first segments.
        self.until(|state| state.archived).await;
        let mut served = None;
        loop {
            let errand =
                self.desk.until(|brief| brief.errand.clone().filter(|it| Some(it) != served.as_ref())).await;
            let time = Timestamp::now();
            match self.perform(errand.task).await {
                Ok(lsn) => {
                    served = Some(errand.clone());
                    let position = Position { timeline: self.history.current, lsn };
                    self.amend(|state| state.answer = Some(Answer { errand, position, time }));
                }
                Err(error) => {
                    tracing::warn!(?errand, error = format!("{error:#}"), "cannot do what a backup needs");
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn perform(&self, task: Task) -> anyhow::Result<Lsn> {
        match task {
            Task::Checkpoint => checkpoint::take().await,
            // Recovery reaches a time only at a later commit. This one makes the backup's end such a time.
            Task::Seal => {
                let session = Session::open().await?;
                session.run(PROBE_COMMIT).await?;
                self.switch(&session).await
            }
            Task::Unknown => anyhow::bail!("this agent is too old for it. Restart the cluster"),
        }
    }
}
