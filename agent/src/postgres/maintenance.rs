//! What a running PostgreSQL needs besides the protocol's steps: settings, contents and slots.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use pgkeel_common::agent::{Correction, Problem};
use pgkeel_protocol::{Lsn, Ordinal, Timeline};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Postgres,
    bootstrap::copy_source,
    checkpoint,
    config::{
        self,
        effective_config::{self, EffectiveConfig},
        requirements, validate_settings,
    },
    held_clients::Misrouted,
    layout::{control::Control, disk_usage, limits::Limits, tablespaces},
    managed::ManagedObjects,
    replication::{slots, standby, subscriptions, topology::UpstreamInfo},
    session::Session,
    superuser,
};
use crate::{channel::modify_if_changed, setup::Setup, volume::Space};

const INTERVAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

/// What the instance is at the moment, as far as maintenance tasks go.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum MaintenanceRole {
    #[default]
    Idle,
    Primary {
        timeline: Timeline,
        slots_for: BTreeSet<Ordinal>,
        /// A standby is about to be rewound, or does not stream.
        has_lagging_standby: bool,
    },
    /// The instance of a standby cluster that the others stream from.
    Leader { slots_for: BTreeSet<Ordinal> },
    Standby {
        primary: Ordinal,
        answers: bool,
        blocks_clients: bool,
        /// It was the primary, and by now even a slow kube-proxy leads the primary Service elsewhere.
        rerouted: bool,
        /// It has long made no progress, so find out whether the primary can be reached at all.
        stuck: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MaintenanceStatus {
    pub space: Space,
    pub low_disk: Option<u64>,
    /// The revision of the setup that is applied.
    pub applied: Option<String>,
    /// That was found as a primary, and so covers roles, databases and extensions.
    pub provisioned: bool,
    /// The settings have been checked at least once.
    pub checked: bool,
    pub pending_restart: Vec<String>,
    pub settings: BTreeMap<String, String>,
    /// Only limits that were lowered are pending, and this is the primary.
    pub lowers_limits: bool,
    pub problems: Vec<Problem>,
    pub locked_out: Option<Problem>,
    pub corrections: Vec<Correction>,
    pub detached_subscriptions: Vec<pgkeel_common::api::DetachedSubscription>,
    pub defaults: pgkeel_common::agent::Defaults,
    pub upstream_info: Option<UpstreamInfo>,
    /// The outcome of asking the primary for a stream, while stuck.
    pub probe_primary: Option<Result<(), String>>,
}

pub async fn run(
    postgres: Arc<Postgres>,
    mut roles: watch::Receiver<MaintenanceRole>,
    maintenance: watch::Sender<MaintenanceStatus>,
) {
    tokio::spawn(super::lockout::watch(postgres.clone(), maintenance.clone()));
    tokio::spawn(super::stat_statements::watch(postgres.clone()));
    let (mut setups, mut addresses) = (postgres.setup.clone(), postgres.topology.addresses.subscribe());
    let mut until_dropped = tokio::task::JoinSet::new();
    until_dropped.spawn(disk_usage::watch(postgres.clone(), maintenance.clone()));
    let mut worker = Maintenance {
        postgres: &postgres,
        maintenance: &maintenance,
        checked: None,
        managed: ManagedObjects::default(),
        misrouted: Misrouted::default(),
    };
    loop {
        let (role, setup) = (roles.borrow_and_update().clone(), setups.borrow_and_update().clone());
        let result = worker.round(&role, &setup).await;
        if let Err(error) = &result {
            tracing::warn!(error = format!("{error:#}"), "a maintenance task has failed");
        }
        tokio::select! {
            () = sleep(if result.is_ok() { INTERVAL } else { RETRY }) => {}
            Ok(()) = roles.changed() => {}
            Ok(()) = setups.changed() => {}
            Ok(()) = addresses.changed() => {}
            () = worker.managed.progress() => {}
        }
    }
}

struct Maintenance<'a> {
    postgres: &'a Postgres,
    maintenance: &'a watch::Sender<MaintenanceStatus>,
    /// The last check of the settings, and what it found.
    checked: Option<(CheckedVersion, EffectiveConfig)>,
    managed: ManagedObjects,
    misrouted: Misrouted,
}

/// Until one of these changes, another check would find the same.
#[derive(PartialEq)]
struct CheckedVersion {
    epoch: u64,
    generation: u64,
    revision: String,
    primary: bool,
}

impl Maintenance<'_> {
    fn update(&self, change: impl FnOnce(&mut MaintenanceStatus)) {
        modify_if_changed(self.maintenance, change);
    }

    async fn round(&mut self, role: &MaintenanceRole, setup: &Setup) -> anyhow::Result<()> {
        let space = self.postgres.volume.space()?;
        let is_primary = matches!(role, MaintenanceRole::Primary { .. });
        self.update(|status| {
            status.space = space;
            status.upstream_info.take_if(|_| !is_primary && !matches!(role, MaintenanceRole::Leader { .. }));
            status.provisioned &= is_primary;
            status.lowers_limits &= is_primary;
            status.probe_primary.take_if(|_| !matches!(role, MaintenanceRole::Standby { stuck: true, .. }));
        });
        match *role {
            MaintenanceRole::Idle => Ok(()),
            MaintenanceRole::Primary { timeline, ref slots_for, has_lagging_standby } => {
                // On a new cluster the replication role must exist before the slots invite a clone.
                // After a failover it does, and followers are waiting for their slots.
                let is_new = self.maintenance.borrow().applied.is_none();
                let early = if is_new { self.apply_config(setup, true).await } else { Ok(()) };
                self.upstream_info(timeline, slots_for, has_lagging_standby).await?;
                if let Ok(detached) = subscriptions::detached_subscriptions(self.postgres).await {
                    self.update(|status| status.detached_subscriptions = detached);
                }
                early.and(self.apply_config(setup, true).await)
            }
            MaintenanceRole::Leader { ref slots_for } => {
                self.lower_floor(setup).await?;
                self.apply_config(setup, false).await?;
                self.upstream_info(Timeline::default(), slots_for, false).await
            }
            MaintenanceRole::Standby { primary, answers, blocks_clients, rerouted, stuck } => {
                self.postgres.mode.send_modify(|mode| mode.blocks_clients = blocks_clients);
                if stuck {
                    let probe = timeout(3 * INTERVAL, copy_source::probe_primary(self.postgres, primary));
                    let outcome = probe.await?.map_err(|error| format!("{error:#}"));
                    self.update(|status| status.probe_primary = Some(outcome));
                }
                if !answers {
                    // The primary's address may have changed.
                    return self.postgres.configure(|_| ()).await;
                }
                match rerouted {
                    true => self.misrouted.end(&self.postgres.session().await?).await?,
                    false => self.misrouted = Misrouted::default(),
                }
                self.lower_floor(setup).await?;
                self.apply_config(setup, false).await?;
                subscriptions::adopt_subscriptions(self.postgres, primary).await?;
                self.mirror_slots(primary).await
            }
        }
    }

    /// Brings the files, and on a primary the contents, in line with the setup, and notes what is not applied.
    async fn apply_config(&mut self, setup: &Setup, primary: bool) -> anyhow::Result<()> {
        if self.postgres.on_disk(|data, _| Ok(config::undo_alter_system(data)?)).await? {
            tracing::warn!("undoing ALTER SYSTEM; use spec.parameters instead");
            self.checked = None;
        }
        superuser::return_to_postgres(self.postgres).await?;
        requirements::ask_requirements(self.postgres, &setup.config).await?;
        let epoch = self.postgres.postmaster.borrow().epoch;
        let is_validated =
            |(seen, _): &(CheckedVersion, _)| (seen.epoch, &seen.revision) == (epoch, &setup.revision);
        if !self.checked.as_ref().is_some_and(is_validated) {
            validate_settings::validate_session_libraries(self.postgres, &setup.config).await;
        }
        let seen = CheckedVersion {
            epoch,
            generation: self.postgres.render()?,
            revision: setup.revision.clone(),
            primary,
        };
        let effective = match &self.checked {
            Some((before, effective)) if *before == seen => effective.clone(),
            _ => {
                let found = effective_config::load_and_check(self.postgres, &setup.config, primary).await?;
                self.checked = Some((seen, found.clone()));
                found
            }
        };
        let EffectiveConfig { mut problems, pending_restart, settings, lowers_limits, held } = effective;
        problems.extend(self.postgres.requirements.borrow().problems(&setup.config));
        let mut is_complete = true;
        if primary {
            is_complete = self.managed.advance(epoch, &setup.config).await;
            problems.extend(self.managed.problems());
            let corrections = self.managed.take_corrections();
            self.update(|status| Correction::append(&mut status.corrections, corrections));
        }
        self.update(|status| {
            (status.checked, status.settings) = (true, settings);
            status.defaults = if primary { self.managed.defaults.clone() } else { Default::default() };
            if lowers_limits || held {
                status.applied = None;
            } else if is_complete {
                (status.applied, status.provisioned) = (Some(setup.revision.clone()), primary);
            }
            (status.pending_restart, status.lowers_limits, status.problems) =
                (pending_restart, lowers_limits, problems);
        });
        Ok(())
    }

    async fn lower_floor(&self, setup: &Setup) -> anyhow::Result<()> {
        let wanted = Limits::wanted(&setup.config);
        let is_raised = self.postgres.mode.borrow().floor.above(wanted).next().is_some();
        let is_new = self.checked.as_ref().is_none_or(|(seen, _)| seen.revision != setup.revision);
        if is_raised || is_new {
            let floor = Control::read(&self.postgres.data).await?.limits;
            self.postgres.mode.send_modify(|mode| mode.floor = floor);
        }
        Ok(())
    }

    async fn upstream_info(
        &self,
        timeline: Timeline,
        wanted: &BTreeSet<Ordinal>,
        has_lagging_standby: bool,
    ) -> anyhow::Result<()> {
        let session = self.postgres.session().await?;
        slots::free_checkpoint(&session).await?;
        slots::apply(&session, &slots::plan_primary(&slots::list(&session).await?, wanted)).await?;
        let slots =
            slots::list(&session).await?.into_iter().filter_map(|slot| Some((slot.owner, slot.restart?)));
        let data = self.postgres.data.clone();
        let mut upstream_info = UpstreamInfo {
            slots: slots.collect(),
            tablespaces: tokio::task::spawn_blocking(move || tablespaces::locations(&data)).await??,
            sends_blocks: true,
            ..UpstreamInfo::default()
        };
        if has_lagging_standby {
            let ask = "select timeline_id from pg_control_checkpoint()";
            if Timeline(session.value(ask).await?) != timeline {
                self.update(|status| status.upstream_info = Some(upstream_info.clone()));
                checkpoint::take().await?;
            }
            upstream_info.checkpointed = Timeline(session.value(ask).await?);
            upstream_info.oldest_wal = oldest_wal(&session).await?;
        }
        self.update(|status| status.upstream_info = Some(upstream_info));
        Ok(())
    }

    async fn mirror_slots(&self, primary: Ordinal) -> anyhow::Result<()> {
        let heard = self.postgres.topology.heard.borrow().get(&primary).cloned();
        let Some(upstream_info) = heard.as_ref().and_then(|peer| peer.upstream_info.as_ref()) else {
            return Ok(());
        };
        let session = self.postgres.session().await?;
        let replayed = standby::replayed(self.postgres).await?;
        let mut targets: BTreeMap<_, _> =
            upstream_info.slots.iter().map(|(&owner, &lsn)| (owner, lsn.min(replayed))).collect();
        targets.remove(&self.postgres.me.ordinal);
        // If the primary fails, it is rewound to a checkpoint.
        targets.insert(primary, session.value("select redo_lsn from pg_control_checkpoint()").await?);
        slots::apply(&session, &slots::plan_standby(&slots::list(&session).await?, &targets)).await
    }
}

async fn oldest_wal(session: &Session) -> anyhow::Result<Option<Lsn>> {
    let oldest = "select min(substr(name, 9)), (select setting from pg_settings where name = 'wal_segment_size') \
        from pg_ls_waldir() where name ~ '^[0-9A-F]{24}$'";
    let row = session.row(oldest).await?;
    let number = row.get::<String>(0).and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    Ok(number
        .zip(row.get::<u64>(1))
        .map(|(number, size)| Lsn((number >> 32 << 32) + (number & 0xFFFF_FFFF) * size)))
}
