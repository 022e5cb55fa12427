//! A restore in place. The primary builds the copy beside its data while it serves, and the protocol switches to it.

mod build;
mod retention;
pub mod staged;
mod switch;
mod system_id;

use std::{future::pending, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::{
    JobReport, JobState,
    in_place::{InPlaceRequest, Switch},
};
use pgkeel_protocol::ha::{Machine, RestoredCopy, Server};
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};

pub use self::retention::remove_replaced_archives;
use self::{
    staged::{Note, Staged},
    switch::Attempts,
};
use super::workspace::Activity;
use crate::{
    backup::BackupStatus,
    channel::{modify_if_changed, send_if_changed},
    postgres::Postgres,
};

/// Each change of the report is a write to the API server.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// The end of PostgreSQL also ends a temporary server. Within this time the manager has seen that, and the work is
/// no longer this instance's duty.
const FAILURE_DELAY: Duration = Duration::from_secs(1);
const DISCARD_RETRY: Duration = Duration::from_secs(10);

pub struct InPlace {
    postgres: Arc<Postgres>,
    staged: Staged,
    backups: watch::Receiver<BackupStatus>,
    duty: watch::Sender<Duty>,
    pub state: watch::Sender<State>,
    progress: Activity,
    /// Held by whatever writes to the staged copy, also after its future is dropped.
    disk: Arc<Mutex<()>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub report: Option<JobReport>,
    /// Of the complete copy.
    note: Option<Note>,
    /// Little WAL is left to archive, so the primary may stop.
    is_ready: bool,
    attempts: Attempts,
    /// What the switch will note, once the last WAL is archived.
    switch: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Duty {
    /// The copy may yet be needed.
    #[default]
    Keep,
    Build(InPlaceRequest),
    Discard,
}

impl Duty {
    fn of(machine: &Machine, request: Option<&InPlaceRequest>) -> Self {
        let Some(record) = machine.record().filter(|_| !machine.may_have_switched()) else {
            return Self::Keep;
        };
        let request = request.filter(|request| Some(request.replaces) == record.system);
        match (machine.server(), request) {
            (Server::Primary, Some(request)) => Self::Build(request.clone()),
            (Server::Primary, None) => Self::Discard,
            // A standby may need the room for a clone.
            _ if record.primary().is_some_and(|primary| primary != machine.member()) => Self::Discard,
            _ => Self::Keep,
        }
    }
}

impl InPlace {
    pub fn new(postgres: Arc<Postgres>, backups: watch::Receiver<BackupStatus>) -> Self {
        let staged = Staged::on(&postgres.volume, &postgres.data);
        Self {
            state: watch::Sender::new(State { note: staged.note(), ..State::default() }),
            postgres,
            staged,
            backups,
            duty: watch::Sender::default(),
            progress: Activity::default(),
            disk: Arc::default(),
        }
    }

    /// Takes in what the instance now is.
    pub fn direct(&self, machine: &Machine, request: Option<&InPlaceRequest>) {
        send_if_changed(&self.duty, Duty::of(machine, request));
    }

    /// For the protocol's view.
    pub fn copy(&self, request: Option<&InPlaceRequest>) -> Option<RestoredCopy> {
        let state = self.state.borrow();
        let Note { uid, system, replaces, .. } = state.note.as_ref()?;
        let is_asked =
            request.is_some_and(|request| request.uid == *uid && Timestamp::now() < request.deadline);
        Some(RestoredCopy { system: *system, replaces: *replaces, wanted: is_asked && state.is_ready })
    }

    pub async fn run(self: Arc<Self>) {
        let mut duties = self.duty.subscribe();
        loop {
            let duty = duties.borrow_and_update().clone();
            let work = async {
                match &duty {
                    Duty::Keep => {}
                    Duty::Build(request) => self.work_on(request).await,
                    Duty::Discard => {
                        self.update(|state| *state = State::default());
                        self.discard().await;
                    }
                }
                pending().await
            };
            tokio::select! {
                biased;
                _ = duties.changed() => {}
                () = work => {}
            }
        }
    }

    /// Ends only if the restore has failed.
    async fn work_on(&self, request: &InPlaceRequest) {
        let earlier = self.state.borrow().report.clone().filter(|report| report.uid == request.uid);
        if earlier.as_ref().is_some_and(|report| report.state != JobState::Running) {
            return self.discard().await;
        }
        self.update(|state| {
            state.is_ready = false;
            state.attempts = if earlier.is_some() { state.attempts.clone() } else { Attempts::default() };
        });
        self.progress.send_replace(None);
        let left = request.deadline.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        let (state, message) = tokio::select! {
            Err(error) = self.build_and_offer(request) => {
                self.update(|state| state.is_ready = false);
                sleep(FAILURE_DELAY).await;
                // The shared messages name the field of a new cluster.
                (JobState::Failed, format!("{error:#}").replace("`backup`", "`backupRef`"))
            }
            () = sleep(left) => {
                let doing = self.progress.borrow().clone().unwrap_or_else(|| "starting".to_owned());
                (JobState::Interrupted, format!("spec.deadlineSeconds has passed while it was {doing}"))
            }
            () = self.report_progress(request) => return,
        };
        tracing::warn!(error = message, "the restore in place has failed");
        self.report(request, state, message);
        self.discard().await;
    }

    async fn report_progress(&self, request: &InPlaceRequest) {
        let mut progress = self.progress.subscribe();
        loop {
            let doing = progress.borrow_and_update().clone();
            doing.into_iter().for_each(|doing| self.report(request, JobState::Running, doing));
            sleep(PROGRESS_EVERY).await;
            if progress.changed().await.is_err() {
                return;
            }
        }
    }

    fn report(&self, request: &InPlaceRequest, state: JobState, message: String) {
        let report = JobReport { uid: request.uid.clone(), state, message, benchmark: None };
        self.update(|state| state.report = Some(report));
    }

    fn tell(&self, doing: impl Into<String>) {
        self.progress.send_replace(Some(doing.into()));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        modify_if_changed(&self.state, change);
    }

    async fn discard(&self) {
        self.update(|state| (state.note, state.is_ready) = (None, false));
        while let Err(error) = self.on_disk(|staged| Ok(staged.discard()?)).await {
            tracing::warn!(error = format!("{error:#}"), "cannot remove what a restore in place left");
            sleep(DISCARD_RETRY).await;
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Staged) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (lock, staged) = (self.disk.clone().lock_owned().await, self.staged.clone());
        tokio::task::spawn_blocking(move || {
            let _lock = lock;
            work(&staged)
        })
        .await?
    }
}
