//! A primary's archiving into one repository: its state, and the part that speaks to PostgreSQL.

use std::{cell::RefCell, convert::Infallible, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::backup::{KeyReport, Location},
    api::ArchiveStatus,
};
use pgkeel_protocol::{History, Lsn, Position, Timeline};
use pgkeel_repository::{Segment, SegmentSize};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    BackupContext, Identity,
    failure::{ArchiveError, Failures},
    lag::{Lag, Sample},
    messages::{ArchiveProgress, PrimaryReply, Task},
    report::Reporter,
    slot,
    wal_switch::{self, SwitchTimer},
    watermark::StoredWatermark,
};
use crate::{
    channel::{modify_if_changed, until},
    postgres::{
        checkpoint,
        session::{PROBE_COMMIT, Session},
    },
};

const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

pub struct Archiver<'a> {
    pub context: &'a BackupContext,
    pub location: &'a Location,
    pub identity: Identity,
    pub history: History,
    pub state: &'a watch::Sender<State>,
    /// The archive may hold something else than the last scan found.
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
    pub answer: Option<PrimaryReply>,
    /// What the archive holds, and whether it is broken.
    pub scanned: Option<(ArchiveStatus, bool)>,
    pub keys: KeyReport,
    pub watermark: Option<StoredWatermark>,
    /// A commit has waited too long.
    pub lagging: Option<ArchiveError>,
    pub watermark_failures: Failures,
    pub slot_failures: Failures,
    pub upload_failures: Failures,
    pub scan_failures: Failures,
}

impl State {
    pub fn archive_progress(&self) -> ArchiveProgress {
        let archive_error = self.slot_failures.reported().or(self.upload_failures.reported()).cloned();
        ArchiveProgress {
            archived: self.archived,
            began: self.began,
            answer: self.answer.clone(),
            archive_error,
        }
    }

    /// Where the restorable range begins.
    pub fn earliest(&self) -> Option<Timestamp> {
        Some(self.scanned.as_ref()?.0.earliest_restore_time.as_ref()?.0)
    }
}

pub async fn run(context: &BackupContext, location: &Location) -> Infallible {
    let state = watch::Sender::new(State::default());
    let reporter = RefCell::new(Reporter::default());
    let publish = until(state.subscribe(), |state| {
        let report = reporter.borrow_mut().report(state, location, Instant::now());
        context.report_status(|status| {
            (status.archive_progress, status.archive) = (Some(state.archive_progress()), report)
        });
        None
    });
    let work = async {
        let (identity, history) = loop {
            // It turns sessions away while it starts.
            if let Ok(session) = context.session().await {
                match identify(context, &session).await {
                    Ok(found) => break found,
                    Err(error) => modify_if_changed(&state, |state| state.slot_failures.extend(error.into())),
                }
            }
            sleep(POLL).await;
        };
        let lag = RefCell::new(Lag::new(identity.info.wal_segment_size, Instant::now()));
        let archiver =
            Archiver { context, location, identity, history, state: &state, stale: Notify::new(), lag };
        tokio::select! {
            never = archiver.keep() => never,
            never = archiver.serve_requests() => never,
            never = archiver.upload() => never,
            never = archiver.scan() => never,
            never = archiver.watch_lag() => never,
            never = archiver.keep_watermark() => never,
        }
    };
    tokio::select! {
        never = publish => never,
        never = work => never,
    }
}

async fn identify(context: &BackupContext, session: &Session) -> anyhow::Result<(Identity, History)> {
    let ask = "select ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int8";
    let timeline = Timeline(session.value(ask).await?);
    Ok((context.identify().await?, context.history(timeline).await?))
}

impl Archiver<'_> {
    pub fn size(&self) -> SegmentSize {
        self.identity.info.wal_segment_size
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        modify_if_changed(self.state, change);
    }

    pub async fn until<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        until(self.state.subscribe(), find).await
    }

    pub fn archive_timeout(&self) -> Duration {
        let backup_input = self.context.backup_inputs.borrow();
        Duration::from_secs(backup_input.archiving.as_ref().map_or(u32::MAX, |it| it.timeout_seconds).into())
    }

    fn segment_at(&self, lsn: Lsn) -> Segment {
        Segment::containing(self.history.current, lsn, self.size())
    }

    /// Keeps the slot, watches the WAL grow, and switches segments. It needs no repository.
    async fn keep(&self) -> Infallible {
        let mut timer = SwitchTimer::default();
        loop {
            let mut pause = POLL;
            if let Ok(session) = self.context.session().await {
                match self.keep_once(&session, &mut timer).await {
                    Ok(()) => self.update(|state| state.slot_failures = Failures::default()),
                    Err(error) => self.update(|state| {
                        state.slot_failures.extend(ArchiveError::from(error));
                        pause = state.slot_failures.pause();
                    }),
                }
            }
            sleep(pause).await;
        }
    }

    async fn keep_once(&self, session: &Session, timer: &mut SwitchTimer) -> anyhow::Result<()> {
        let archived = self.state.borrow().archived;
        let (time, at) = (Timestamp::now(), Instant::now());
        let inserted = session.value("select pg_current_wal_insert_lsn()").await?;
        let kept = slot::keep(session, archived).await?;
        let (open, size, wal) = (self.segment_at(kept.reached), self.size(), self.context.wal());
        self.update(|state| {
            state.finished = state.finished.max(open.start(size));
            state.archived = state.archived.or(kept.from.map(|from| self.segment_at(from).start(size)));
            let timeline = self.history.current;
            state.began = state.began.or(state.archived.map(|lsn| Position { timeline, lsn }));
        });
        if !timer.waits_in(open) {
            let look = move || wal_switch::has_work(&wal.0, open, size, kept.reached);
            timer.note(open, tokio::task::spawn_blocking(look).await??, Instant::now());
        }
        let has_work = timer.waits_in(open);
        if let Some(archived) = archived {
            self.lag
                .borrow_mut()
                .note(Sample { time, at, inserted, flushed: kept.reached, has_work }, archived);
        }
        let hurries = has_work && self.context.backup_inputs.borrow().last_to_leave;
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
        self.update(|state| state.finished = state.finished.max(self.segment_at(flushed).start(self.size())));
        Ok(end)
    }

    async fn serve_requests(&self) -> Infallible {
        // A backup that began before the slot existed could lack its first segments.
        self.until(|state| state.archived).await;
        let mut served = None;
        loop {
            let primary_request = self
                .context
                .until(|input| input.primary_request.clone().filter(|it| Some(it) != served.as_ref()))
                .await;
            let time = Timestamp::now();
            match self.perform(primary_request.task).await {
                Ok(lsn) => {
                    served = Some(primary_request.clone());
                    let position = Position { timeline: self.history.current, lsn };
                    self.update(|state| {
                        state.answer = Some(PrimaryReply { primary_request, position, time })
                    });
                }
                Err(error) => {
                    tracing::warn!(
                        ?primary_request,
                        error = format!("{error:#}"),
                        "cannot do what a backup needs"
                    );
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
