//! Major upgrades: check, stop, convert the last primary's volume, start the new major, and tidy up.
//!
//! Safety does not rest on this module. The agent that opens the converted volume commits the upgrade in the leader
//! record, or undoes it, according to the major that it is started with.

mod after;
mod before;
mod errand;
mod hold;

use std::net::IpAddr;

pub use hold::Hold;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::agent::SUPERUSER;
use pgkeel_common::agent::upgrade::Lineage;
use pgkeel_common::annotations::{REVERTIBLE_TO, UPGRADE};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::upgrade_journal::{Journal, Setback, Stage};
use pgkeel_protocol::{Ordinal, SystemId};

use self::errand::Errand;
use super::scale::Scale;
use super::{Plan, Wait};
use crate::event::Event;
use crate::kind::Kind;
use crate::render::Object;
use crate::render::upgrade::{check_name, conversion_name, major};
use crate::settings::Settings;
use crate::world::World;

/// How long the cluster stays down for a pod that does not get to its work.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// Each try costs some downtime.
const MOST_RETRIES: u32 = 2;

/// What an upgrade asks of the rest of the plan. By default, nothing.
#[derive(Default)]
pub struct Course {
    journal: Option<Journal>,
    /// For the write that notes the journal.
    pub event: Option<Event>,
    /// The addresses of the pod that checks.
    guests: Vec<IpAddr>,
    /// This write brings the old major's template back.
    returns: bool,
    /// The instance that may have the only copy of the new data.
    holder: Option<Ordinal>,
}

struct Planner<'a> {
    world: &'a World,
    wanted: &'a PgClusterSpec,
    accepted: &'a PgClusterSpec,
    settings: &'a Settings,
    now: Timestamp,
}

/// The pods to observe. They are looked for only during an upgrade.
pub fn pods(world: &World) -> Vec<String> {
    world.upgrade().map(|_| vec![check_name(world), conversion_name(world)]).unwrap_or_default()
}

/// Returns the spec to put in force, which keeps the old major until the data is converted.
pub fn decide(
    world: &World,
    wanted: PgClusterSpec,
    settings: &Settings,
    now: Timestamp,
    plan: &mut Plan,
) -> (PgClusterSpec, Course) {
    let Some(accepted) = world.accepted_spec() else { return (wanted, Course::default()) };
    let planner = Planner { world, wanted: &wanted, accepted: &accepted, settings, now };
    let (journal, asked) = (world.upgrade(), major(&wanted));
    // If the record is upgraded already, the pods only have to follow it.
    let is_upgraded = system(world).is_some() && lineage(world).is_some_and(|lineage| lineage.major == asked);
    let rises = asked > major(&accepted) && !is_upgraded;

    let stage = journal.as_ref().map(|journal| &journal.stage);
    let needed = [
        (check_name(world), rises && wanted.replicas > 0 && matches!(stage, Some(Stage::Checking { .. }))),
        (conversion_name(world), matches!(stage, Some(Stage::Converting { .. }))),
    ];
    let mut is_tidy = true;
    for (name, needed) in needed {
        if let Some(errand) = Errand::find(world, &name) {
            is_tidy = false;
            if !needed {
                errand.delete(plan);
            }
        }
    }
    let (spec, course) = match journal.as_ref().zip(stage) {
        Some((journal, Stage::Starting { handover, .. } | Stage::Returning { handover, .. })) => {
            planner.hand_over(journal, handover, plan)
        }
        Some((journal, Stage::Finishing)) => {
            let spec = if rises { kept(&wanted, &accepted) } else { wanted.clone() };
            (spec, planner.finish(journal, is_tidy, plan))
        }
        _ if rises => planner.approach(journal.as_ref(), plan),
        // It is called off, and the journal stays until its pods have gone.
        Some((journal, _)) if !is_tidy => {
            (wanted.clone(), journal.at(Stage::Checking { fault: None }).into())
        }
        _ => (wanted.clone(), Course::default()),
    };
    plan.upgrading = course.old_major().is_some() || matches!(course.stage(), Some(Stage::Converting { .. }));
    (spec, course)
}

/// `spec`, with the fields of `old` that may suit only one major or one image.
fn kept(spec: &PgClusterSpec, old: &PgClusterSpec) -> PgClusterSpec {
    let PgClusterSpec { image, postgres_version, parameters, resources, pod, .. } = old.clone();
    PgClusterSpec { image, postgres_version, parameters, resources, pod, ..spec.clone() }
}

fn system(world: &World) -> Option<SystemId> {
    world.fleet.record.as_ref()?.system
}

/// Unless the record names another database by now.
fn lineage(world: &World) -> Option<Lineage> {
    let map = world.ours(Kind::ConfigMap, &world.names().leader_record())?;
    Lineage::parse(map.data["data"][Lineage::KEY].as_str()?)
        .filter(|lineage| system(world).is_none_or(|system| system == lineage.system))
}

fn wait(journal: &Journal, hold: Hold, plan: &mut Plan) {
    plan.waits.push(Wait::Upgrade { to: journal.to, hold });
}

impl Planner<'_> {
    fn is_overdue(&self, since: i64) -> bool {
        self.now.as_second().saturating_sub(since) >= PATIENCE.as_secs()
    }

    /// Whether no instance has a pod, and none is about to.
    fn all_stopped(&self) -> bool {
        let world = self.world;
        world.count() == 0 && world.update_revision().is_some() && world.fleet.instances.is_empty()
    }

    fn announcing(&self, journal: Journal, reason: &str, message: String) -> Course {
        let occasion = format!("{} {}", self.world.generation(), journal.retries);
        Course { event: Some(Event::normal(reason, message, occasion)), ..journal.into() }
    }

    /// Lets the old major run again.
    fn go_back(&self, journal: &Journal, setback: Option<Setback>) -> Course {
        let again = journal.at(Stage::Checking { fault: None });
        let (journal, why) = match setback {
            None => (again, "the spec has changed".to_owned()),
            Some(Setback { cause, passes: true }) if journal.retries < MOST_RETRIES => {
                (Journal { retries: journal.retries + 1, ..again }, cause)
            }
            Some(Setback { cause, .. }) => (journal.at(Stage::Failed { cause: cause.clone() }), cause),
        };
        let message = format!("Going back to the old data: {}.", why.trim_end_matches('.'));
        self.announcing(journal, "UpgradeReverted", message)
    }
}

impl From<Journal> for Course {
    fn from(journal: Journal) -> Self {
        Self { journal: Some(journal), ..Self::default() }
    }
}

impl Course {
    fn stage(&self) -> Option<&Stage> {
        Some(&self.journal.as_ref()?.stage)
    }

    /// While the template has the new major, and the old one can still come back.
    fn old_major(&self) -> Option<u32> {
        match self.stage()? {
            Stage::Starting { handover, .. } | Stage::Returning { handover, .. } => {
                Some(major(&handover.before))
            }
            _ => None,
        }
    }

    /// An agent of an earlier release could not undo a conversion. And no refusal may keep the new major's template.
    pub fn needs_current_agent(&self) -> bool {
        self.returns || matches!(self.stage(), Some(Stage::Converting { .. }))
    }

    pub fn bound(&self, scale: Scale) -> Scale {
        match self.stage() {
            Some(Stage::Converting { .. } | Stage::Returning { .. }) => Scale { count: 0, switchover: None },
            Some(Stage::Starting { handover, .. }) => {
                Scale { count: scale.count.max(handover.last.ordinal.0.saturating_add(1)), switchover: None }
            }
            _ => match self.holder.filter(|_| scale.count > 0) {
                Some(holder) => Scale { count: scale.count.max(holder.0.saturating_add(1)), ..scale },
                None => scale,
            },
        }
    }

    /// The spec for the agents. The default rule lets the check in, and a user's own may not.
    pub fn admitting(&self, spec: &PgClusterSpec) -> PgClusterSpec {
        let rule = |address: &IpAddr| {
            let bits = if address.is_ipv4() { 32 } else { 128 };
            format!("hostssl all {SUPERUSER} {address}/{bits} scram-sha-256")
        };
        let hba = spec.hba.clone().map(|own| self.guests.iter().map(rule).chain(own).collect());
        PgClusterSpec { hba, ..spec.clone() }
    }

    /// Once written, these are emptied and never removed.
    pub fn note(&self, world: &World, mut set: Object) -> Object {
        if self.journal.is_some() || UPGRADE.read(world.stored()) != Ok(None) {
            set = set.annotated(&UPGRADE, &self.journal);
        }
        if self.old_major().is_some() || REVERTIBLE_TO.read(world.stored()) != Ok(None) {
            set = set.annotated(&REVERTIBLE_TO, &self.old_major());
        }
        set
    }
}
