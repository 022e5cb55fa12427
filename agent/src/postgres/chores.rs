//! What a running PostgreSQL needs besides the protocol's steps: settings, contents and slots.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use pgkeel_common::agent::{Correction, Problem};
use pgkeel_protocol::{Lsn, Ordinal, Timeline};
use tokio::{sync::watch, time::sleep};

use super::{
    Postgres, checkpoint,
    conf::{self, Limits},
    contents::Contents,
    control::Control,
    disk,
    held_clients::Misrouted,
    in_force::{self, InForce},
    origin, requirements, screen, slots,
    sql::Session,
    stand_in, standby, subscriptions, tablespaces,
};
use crate::{channel::modify_if_changed, postgres::topology::Supply, setup::Setup, volume::Space};

const AT_REST: Duration = Duration::from_secs(3);
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);

/// What the instance is at the moment, as far as chores go.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Duty {
    #[default]
    Idle,
    Primary {
        timeline: Timeline,
        slots_for: BTreeSet<Ordinal>,
        /// A standby is about to be rewound, or does not stream.
        has_stragglers: bool,
    },
    /// The instance of a standby cluster that the others stream from.
    Relay { slots_for: BTreeSet<Ordinal> },
    Standby {
        primary: Ordinal,
        answers: bool,
        shut: bool,
        /// It was the primary, and by now even a slow kube-proxy leads the primary Service elsewhere.
        rerouted: bool,
        /// It has long made no progress, so find out whether the primary can be reached at all.
        stuck: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub space: Space,
    pub low_disk: Option<u64>,
    /// The revision of the setup that is in force.
    pub applied: Option<String>,
    /// That was found as a primary, and so covers roles, databases and extensions.
    pub provisioned: bool,
    /// The settings have been checked at least once.
    pub checked: bool,
    pub pending_restart: Vec<String>,
    /// Only limits that were lowered are pending, and this is the primary.
    pub lowers_limits: bool,
    pub problems: Vec<Problem>,
    pub locked_out: Option<Problem>,
    pub corrections: Vec<Correction>,
    pub detached_subscriptions: Vec<pgkeel_common::api::DetachedSubscription>,
    pub defaults: pgkeel_common::agent::Defaults,
    pub supply: Option<Supply>,
    /// The outcome of asking the primary for a stream, while stuck.
    pub knock: Option<Result<(), String>>,
}

pub async fn run(
    postgres: Arc<Postgres>,
    mut duties: watch::Receiver<Duty>,
    findings: watch::Sender<Findings>,
) {
    tokio::spawn(super::lockout::watch(postgres.clone(), findings.clone()));
    tokio::spawn(super::stat_statements::watch(postgres.clone()));
    let (mut setups, mut addresses) = (postgres.setup.clone(), postgres.topology.addresses.subscribe());
    let mut until_dropped = tokio::task::JoinSet::new();
    until_dropped.spawn(disk::watch(postgres.clone(), findings.clone()));
    let mut chores = Chores {
        postgres: &postgres,
        findings: &findings,
        checked: None,
        contents: Contents::default(),
        misrouted: Misrouted::default(),
    };
    loop {
        let (duty, setup) = (duties.borrow_and_update().clone(), setups.borrow_and_update().clone());
        let result = chores.round(&duty, &setup).await;
        if let Err(error) = &result {
            tracing::warn!(error = format!("{error:#}"), "a chore failed");
        }
        tokio::select! {
            () = sleep(if result.is_ok() { AT_REST } else { AFTER_A_FAILURE }) => {}
            Ok(()) = duties.changed() => {}
            Ok(()) = setups.changed() => {}
            Ok(()) = addresses.changed() => {}
            () = chores.contents.progress() => {}
        }
    }
}

struct Chores<'a> {
    postgres: &'a Postgres,
    findings: &'a watch::Sender<Findings>,
    /// The last check of the settings, and what it found.
    checked: Option<(Seen, InForce)>,
    contents: Contents,
    misrouted: Misrouted,
}

/// Until one of these changes, another check would find the same.
#[derive(PartialEq)]
struct Seen {
    epoch: u64,
    generation: u64,
    revision: String,
    primary: bool,
}

impl Chores<'_> {
    fn find(&self, change: impl FnOnce(&mut Findings)) {
        modify_if_changed(self.findings, change);
    }

    async fn round(&mut self, duty: &Duty, setup: &Setup) -> anyhow::Result<()> {
        let space = self.postgres.volume.space()?;
        self.find(|findings| {
            findings.space = space;
            findings.supply.take_if(|_| !matches!(duty, Duty::Primary { .. } | Duty::Relay { .. }));
            findings.provisioned &= matches!(duty, Duty::Primary { .. });
            findings.lowers_limits &= matches!(duty, Duty::Primary { .. });
            findings.knock.take_if(|_| !matches!(duty, Duty::Standby { stuck: true, .. }));
        });
        match *duty {
            Duty::Idle => Ok(()),
            Duty::Primary { timeline, ref slots_for, has_stragglers } => {
                // On a new cluster the replication role must exist before the slots invite a clone.
                // After a failover it does, and followers are waiting for their slots.
                let is_new = self.findings.borrow().applied.is_none();
                let early = if is_new { self.settle(setup, true).await } else { Ok(()) };
                self.supply(timeline, slots_for, has_stragglers).await?;
                if let Ok(detached) = subscriptions::detached_subscriptions(&self.postgres).await {
                    self.find(|findings| findings.detached_subscriptions = detached);
                }
                early.and(self.settle(setup, true).await)
            }
            Duty::Relay { ref slots_for } => {
                self.lower_floor(setup).await?;
                self.settle(setup, false).await?;
                self.supply(Timeline::default(), slots_for, false).await
            }
            Duty::Standby { primary, answers, shut, rerouted, stuck } => {
                self.postgres.mode.send_modify(|mode| mode.shut = shut);
                if stuck {
                    let knock =
                        tokio::time::timeout(3 * AT_REST, origin::knock(&self.postgres, primary)).await?;
                    self.find(|findings| findings.knock = Some(knock.map_err(|error| format!("{error:#}"))));
                }
                if !answers {
                    // The primary's address may have changed.
                    return self.postgres.configure(|_| ()).await.map(drop);
                }
                match rerouted {
                    true => self.misrouted.end(&self.postgres.session().await?).await?,
                    false => self.misrouted = Misrouted::default(),
                }
                self.lower_floor(setup).await?;
                self.settle(setup, false).await?;
                subscriptions::adopt_subscriptions(&self.postgres, primary).await?;
                self.mirror_slots(primary).await
            }
        }
    }

    /// Brings the files, and on a primary the contents, in line with the setup, and notes what is not in force.
    async fn settle(&mut self, setup: &Setup, primary: bool) -> anyhow::Result<()> {
        if self.postgres.on_disk(|data, _| Ok(conf::undo_alter_system(data)?)).await? {
            tracing::warn!("undoing ALTER SYSTEM; use spec.parameters instead");
            self.checked = None;
        }
        stand_in::dismiss_stand_in(&self.postgres).await?;
        requirements::ask_requirements(&self.postgres, &setup.config).await?;
        let epoch = self.postgres.run.borrow().epoch;
        let is_screened = |(seen, _): &(Seen, _)| (seen.epoch, &seen.revision) == (epoch, &setup.revision);
        if !self.checked.as_ref().is_some_and(is_screened) {
            screen::screen_session_libraries(&self.postgres, &setup.config).await;
        }
        let seen =
            Seen { epoch, generation: self.postgres.render()?, revision: setup.revision.clone(), primary };
        let in_force = match &self.checked {
            Some((before, in_force)) if *before == seen => in_force.clone(),
            _ => self
                .checked
                .insert((seen, in_force::bring_in_force(&self.postgres, &setup.config, primary).await?))
                .1
                .clone(),
        };
        let InForce { mut problems, pending_restart, lowers_limits, held } = in_force;
        problems.extend(self.postgres.requirements.borrow().problems(&setup.config));
        let mut is_complete = true;
        if primary {
            is_complete = self.contents.advance(epoch, &setup.config).await;
            problems.extend(self.contents.problems());
            let corrections = self.contents.take_corrections();
            self.find(|findings| Correction::append(&mut findings.corrections, corrections));
        }
        self.find(|findings| {
            findings.checked = true;
            findings.defaults = if primary { self.contents.defaults.clone() } else { Default::default() };
            if lowers_limits || held {
                findings.applied = None;
            } else if is_complete {
                (findings.applied, findings.provisioned) = (Some(setup.revision.clone()), primary);
            }
            (findings.pending_restart, findings.lowers_limits, findings.problems) =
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

    async fn supply(
        &self,
        timeline: Timeline,
        wanted: &BTreeSet<Ordinal>,
        stragglers: bool,
    ) -> anyhow::Result<()> {
        let session = self.postgres.session().await?;
        slots::free_checkpoint(&session).await?;
        slots::apply(&session, &slots::plan_primary(&slots::list(&session).await?, wanted)).await?;
        let slots =
            slots::list(&session).await?.into_iter().filter_map(|slot| Some((slot.owner, slot.restart?)));
        let data = self.postgres.data.clone();
        let mut supply = Supply {
            slots: slots.collect(),
            tablespaces: tokio::task::spawn_blocking(move || tablespaces::locations(&data)).await??,
            ..Supply::default()
        };
        if stragglers {
            let ask = "select timeline_id from pg_control_checkpoint()";
            if Timeline(session.value(ask).await?) != timeline {
                self.find(|findings| findings.supply = Some(supply.clone()));
                checkpoint::take().await?;
            }
            supply.checkpointed = Timeline(session.value(ask).await?);
            supply.oldest_wal = oldest_wal(&session).await?;
        }
        self.find(|findings| findings.supply = Some(supply));
        Ok(())
    }

    async fn mirror_slots(&self, primary: Ordinal) -> anyhow::Result<()> {
        let heard = self.postgres.topology.heard.borrow().get(&primary).cloned();
        let Some(supply) = heard.as_ref().and_then(|peer| peer.supply.as_ref()) else { return Ok(()) };
        let session = self.postgres.session().await?;
        let replayed = standby::replayed(&self.postgres).await?;
        let mut targets: BTreeMap<_, _> =
            supply.slots.iter().map(|(&owner, &lsn)| (owner, lsn.min(replayed))).collect();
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
