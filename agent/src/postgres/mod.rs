//! PostgreSQL: its process, its files, and the ways to change its role. Nothing here chooses.

pub mod backup_session;
pub mod bootstrap;
pub mod checkpoint;
mod collations;
pub mod config;
mod copy_progress;
pub mod health;
pub mod held_clients;
pub mod layout;
mod lockout;
pub mod log;
pub mod maintenance;
pub mod managed;
pub mod poolers;
pub mod replication;
mod server;
pub mod session;
pub mod startup;
mod stat_statements;
pub mod superuser;
pub mod temp_server;
mod verifiers;

#[cfg(test)]
mod released;
#[cfg(test)]
pub mod test_data;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tls_server;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::Mutex;
use pgkeel_common::agent::{Config, Correction, CorrectionKind};
use rustix::process::Signal;
use tokio::sync::watch;

use self::{
    bootstrap::{init_scripts, rebuild, rewind},
    config::{Files, Inputs, Mode, hba_fallback, requirements, validate_settings},
    health::disk_health,
    layout::{disk_usage, history::WalDir},
    replication::{auth_proxy, handover, logical_slots, source_wal, topology::Topology},
    session::Session,
};
use crate::{channel::send_if_changed, instance::Instance, setup::Setup, volume::Volume};
pub use server::Postmaster;

/// Between looks at something that a failover is waiting for.
const POLL: Duration = Duration::from_millis(5);

pub struct Postgres {
    pub me: Instance,
    pub volume: Volume,
    pub data: PathBuf,
    /// Where the rendered files are.
    pub dir: PathBuf,
    pub setup: watch::Receiver<Arc<Setup>>,
    topology: Arc<Topology>,
    mode: watch::Sender<Mode>,
    files: Mutex<Files>,
    rejected_settings: watch::Sender<validate_settings::RejectedSettings>,
    refused_rules: watch::Sender<Option<hba_fallback::Refused>>,
    requirements: watch::Sender<requirements::Requirements>,
    pub checks: watch::Sender<startup::Checks>,
    steady_room: watch::Sender<Option<disk_usage::SteadyRoom>>,
    /// It changes only at a start, so that a resize asks for no restart.
    sized: Mutex<Vec<(&'static str, String)>>,
    failed_init_scripts: Mutex<Option<init_scripts::Failure>>,
    auth_proxy: auth_proxy::AuthProxy,
    source_match: tokio::sync::Mutex<Option<source_wal::WalMatch>>,
    pub logical_slots: logical_slots::LogicalSlots,
    pub postmaster: watch::Sender<Postmaster>,
    /// The device that holds the volume.
    device: u64,
    pub disk_health: watch::Sender<disk_health::DiskHealth>,
    /// Writes wait for this standby's replay, or soon will.
    pub ends_readers: watch::Sender<bool>,
    holds_clients: watch::Sender<bool>,
    pub handover: watch::Sender<handover::HandoverPhase>,
    pub rewinds: rewind::Rewinds,
    pub rebuild: rebuild::Rebuild,
    pub progress: copy_progress::CopyProgress,
    /// Held by whatever copies the primary.
    copying: Arc<tokio::sync::Mutex<()>>,
    /// For the report, from which the operator makes Events.
    pub events: watch::Sender<Vec<Correction>>,
    /// Held by work on PGDATA that goes on in a thread after its step is abandoned.
    pub disk: Arc<tokio::sync::Mutex<()>>,
    /// For short queries. It stays open, so that clients cannot crowd the agent out.
    session: tokio::sync::Mutex<Option<Session>>,
}

impl Postgres {
    pub fn new(
        me: Instance,
        volume: Volume,
        dir: PathBuf,
        setup: watch::Receiver<Arc<Setup>>,
        topology: Arc<Topology>,
    ) -> Self {
        let data = volume.data_dir(setup.borrow().config.major);
        topology.served.get_or_init(|| data.clone());
        superuser::load(&volume);
        session::set_major(setup.borrow().config.major);
        Self {
            logical_slots: logical_slots::LogicalSlots::new(&volume),
            device: disk_health::device_of(&volume.own_file(".")),
            disk_health: watch::Sender::default(),
            ends_readers: watch::Sender::default(),
            holds_clients: watch::Sender::default(),
            handover: watch::Sender::default(),
            rewinds: rewind::Rewinds::load(&volume),
            rebuild: Default::default(),
            progress: Default::default(),
            copying: Arc::default(),
            events: watch::Sender::default(),
            me,
            volume,
            data,
            dir,
            setup,
            topology,
            mode: watch::Sender::default(),
            files: Mutex::default(),
            rejected_settings: watch::Sender::default(),
            refused_rules: watch::Sender::default(),
            requirements: watch::Sender::default(),
            checks: watch::Sender::default(),
            steady_room: watch::Sender::default(),
            sized: Mutex::default(),
            failed_init_scripts: Mutex::default(),
            auth_proxy: Default::default(),
            source_match: Default::default(),
            postmaster: watch::Sender::default(),
            disk: Arc::default(),
            session: tokio::sync::Mutex::default(),
        }
    }

    fn setup(&self) -> Arc<Setup> {
        self.setup.borrow().clone()
    }

    /// Before a planned stop. See [`poolers::Poolers::hold`].
    pub async fn hold_poolers(&self) -> poolers::Hold<'_> {
        self.topology.poolers.hold().await
    }

    /// A PostgreSQL that keeps failing gets one a minute, since each costs a write to the API server.
    pub fn note_event(&self, kind: CorrectionKind, message: &str) {
        let event = Correction::now(kind, message);
        let repeats = self.events.borrow().last().is_some_and(|last| {
            last.kind == kind
                && match kind {
                    CorrectionKind::PostgresFailed => event.at.0.duration_since(last.at.0).as_secs() < 60,
                    // Each attempt at the clone would say it again.
                    CorrectionKind::RewindFailed | CorrectionKind::CloneFellBack => true,
                    _ => false,
                }
        });
        if !repeats {
            self.events.send_modify(|events| Correction::append(events, vec![event]));
        }
    }

    pub async fn session(&self) -> Result<Session, tokio_postgres::Error> {
        let mut held = self.session.lock().await;
        match held.as_ref().filter(|session| !session.is_closed()) {
            Some(session) => Ok(session.clone()),
            None => Ok(held.insert(Session::open().await?).clone()),
        }
    }

    /// Runs blocking work on PGDATA, after any earlier such work has ended.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&std::path::Path, WalDir) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (lock, data) = (self.disk.clone().lock_owned().await, self.data.clone());
        tokio::task::spawn_blocking(move || {
            let _lock = lock;
            work(&data, WalDir::of(&data))
        })
        .await?
    }

    fn inputs<'a>(&'a self, config: &'a Config, mode: &'a Mode) -> anyhow::Result<Inputs<'a>> {
        let address =
            |source: config::PeerUpstream| self.topology.addresses.borrow().get(&source.from).copied();
        Ok(Inputs {
            me: &self.me,
            config,
            mode,
            source_address: mode.source.and_then(address),
            poolers: self.topology.poolers.addresses.borrow().values().copied().collect(),
            room: disk_usage::room(self)?,
            sized: self.sized.lock().clone(),
            dir: &self.dir,
            role: superuser::role(),
        })
    }

    /// Without the settings that PostgreSQL refuses, and with those that the data needs.
    fn effective(&self, config: &Config) -> Config {
        let mut config = self.rejected_settings.borrow().strip(config);
        self.requirements.borrow().apply(&mut config);
        config
    }

    /// Writes the files for the present mode and setup, and returns their generation.
    fn render(&self) -> anyhow::Result<u64> {
        let (setup, mut mode) = (self.setup(), self.mode.borrow().clone());
        self.checks.borrow().restrict(&mut mode);
        let mut config = self.effective(&setup.config);
        self.refused_rules.borrow().iter().for_each(|refused| refused.replace_in(&mut config));
        self.logical_slots.require_feedback(&mut config);
        let inputs = self.inputs(&config, &mode)?;
        let mut files = self.files.lock();
        files.write(&inputs, &setup).context("cannot write PostgreSQL's configuration")?;
        send_if_changed(&self.holds_clients, mode.holds_clients());
        Ok(files.generation)
    }

    /// Changes the mode, and asks a running server to load it.
    async fn configure(&self, change: impl FnOnce(&mut Mode)) -> anyhow::Result<()> {
        self.mode.send_modify(change);
        self.render()?;
        self.signal(Signal::HUP).await;
        Ok(())
    }

    /// Waits until the postmaster has loaded the present files, and returns a session that has too.
    async fn loaded(&self) -> anyhow::Result<Session> {
        let generation = self.render()?;
        let session = self.session().await?;
        let ask = format!("select current_setting('{}')", config::GENERATION);
        for attempt in 0..400 {
            if session.value::<u64>(&ask).await? >= generation {
                return Ok(session);
            } else if attempt == 0 {
                self.signal(Signal::HUP).await;
            }
            tokio::time::sleep(POLL).await;
        }
        anyhow::bail!("PostgreSQL does not load its configuration; its log says why")
    }
}
