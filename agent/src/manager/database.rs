//! PostgreSQL, as the manager sees it.

use std::{sync::Arc, time::Duration};

use pgkeel_common::agent::Problem;
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use super::AgentContext;
use crate::{
    channel::send_if_changed,
    postgres::{
        Postgres, Postmaster,
        health::{
            disk_health::DiskHealth,
            monitor::{self, Sample},
        },
        maintenance::{self, MaintenanceRole, MaintenanceStatus},
        replication::handover::HandoverPhase,
    },
};

/// PostgreSQL is sampled quickly for this long after a change of role, since something waits for its answer.
pub const FAST_SAMPLING: Duration = Duration::from_secs(3);
/// A standby that takes longer over its last restartpoint is stopped at once.
pub const STANDBY_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
/// Lets the last heartbeat out: it may hold a position that an election needs.
pub const EXIT_DELAY: Duration = Duration::from_millis(20);
/// An instance that is asked to stop waits at most this long for the others.
pub const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Database {
    fn state(&self) -> DatabaseState;
    /// Ends when the state may have changed.
    async fn changed(&mut self);
    fn request(&self, requests: DatabaseRequests);
}

#[derive(Clone, Default)]
pub struct DatabaseState {
    pub postmaster: Postmaster,
    pub sample: Sample,
    pub maintenance: MaintenanceStatus,
    pub disk: DiskHealth,
    pub handover: HandoverPhase,
    /// Why it admits no clients.
    pub restriction: Option<Problem>,
    pub rebuild_problem: Option<Problem>,
    /// Of a clone, a rewind or a recovery.
    pub progress: Option<String>,
}

#[derive(Default)]
pub struct DatabaseRequests {
    pub fast_samples: bool,
    pub role: MaintenanceRole,
    /// Writes wait for this standby's replay, or soon will.
    pub ends_readers: bool,
}

/// Its tasks end when it is dropped.
pub struct LocalPostgres {
    postgres: Arc<Postgres>,
    postmaster: watch::Receiver<Postmaster>,
    handover: watch::Receiver<HandoverPhase>,
    samples: watch::Receiver<Sample>,
    maintenance: watch::Receiver<MaintenanceStatus>,
    fast_samples: watch::Sender<bool>,
    role: watch::Sender<MaintenanceRole>,
    tasks: JoinSet<()>,
}

impl LocalPostgres {
    pub fn start(AgentContext { postgres, .. }: &AgentContext) -> Self {
        let (samples, status) = (watch::Sender::default(), watch::Sender::default());
        let mut local = Self {
            postgres: postgres.clone(),
            postmaster: postgres.postmaster.subscribe(),
            handover: postgres.handover.subscribe(),
            samples: samples.subscribe(),
            maintenance: status.subscribe(),
            fast_samples: watch::Sender::default(),
            role: watch::Sender::default(),
            tasks: JoinSet::new(),
        };
        local.spawn(monitor::watch(postgres.clone(), local.fast_samples.subscribe(), samples));
        local.spawn(maintenance::run(postgres.clone(), local.role.subscribe(), status));
        local
    }

    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }
}

impl Database for LocalPostgres {
    fn state(&self) -> DatabaseState {
        let postgres = &self.postgres;
        DatabaseState {
            postmaster: self.postmaster.borrow().clone(),
            sample: self.samples.borrow().clone(),
            maintenance: self.maintenance.borrow().clone(),
            disk: postgres.disk_health.borrow().clone(),
            handover: *self.handover.borrow(),
            restriction: postgres.checks.borrow().problem(),
            rebuild_problem: postgres.rebuild.problem(),
            progress: postgres.progress.get(),
        }
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.postmaster.changed() => {}
            Ok(()) = self.handover.changed() => {}
            Ok(()) = self.samples.changed() => {}
            Ok(()) = self.maintenance.changed() => {}
        }
    }

    fn request(&self, requests: DatabaseRequests) {
        send_if_changed(&self.fast_samples, requests.fast_samples);
        send_if_changed(&self.role, requests.role);
        send_if_changed(&self.postgres.ends_readers, requests.ends_readers);
    }
}
