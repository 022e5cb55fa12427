//! Sums a cluster up. Pure. The stored status lends it transition times, and nothing else.

mod backups;

mod readiness;
mod service;
pub mod slots;
mod standby;
#[cfg(test)]
mod tests;
mod upkeep;

pub use backups::NO_FAULT;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use pgkeel_common::agent::State;
use pgkeel_common::api::{Durability, FailoverSettings, InstanceStatus, PgClusterStatus};
use pgkeel_common::conditions::{
    AGENT_CURRENT, ARCHIVING, AVAILABLE, DURABLE, PROVISIONED, READY, RECONCILING, SLOTS_PROTECTED, STALLED,
    STORAGE_SUFFICIENT, Update, bounded,
};
use pgkeel_common::names::{ROLE_PRIMARY, ROLE_REPLICA};
use pgkeel_common::reason::Reason;
use readiness::{Course, Readiness};

use crate::fleet::{Fleet, Instance};
use crate::plan::{Plan, restore};
use crate::render::selector;
use crate::settings::Settings;
use crate::volume::Volume;
use crate::world::World;

/// The answer to one condition's question.
#[derive(Clone)]
struct Finding {
    holds: bool,
    reason: Reason,
    /// Shown in place of `reason`.
    kubelet_reason: Option<String>,
    message: String,
}

impl Finding {
    fn yes(reason: Reason, message: impl Into<String>) -> Self {
        Self { holds: true, reason, kubelet_reason: None, message: message.into() }
    }

    fn no(reason: Reason, message: impl Into<String>) -> Self {
        Self { holds: false, ..Self::yes(reason, message) }
    }

    fn condition(&self, update: Update, type_: &str) -> Condition {
        let reason = self.kubelet_reason.as_deref().unwrap_or(self.reason.as_str());
        update.condition(type_, self.holds, reason, &self.message)
    }
}

pub fn status(
    world: &World,
    plan: &Plan,
    settings: &Settings,
    failures: &[Failure],
    now: Timestamp,
) -> PgClusterStatus {
    let (fleet, names) = (&world.fleet, world.names());
    let available = service::available(world, plan);
    let durable = service::durable(world, &available);
    let readiness = readiness::readiness(world, plan, failures, &available);
    let phase = phase(world, plan, &readiness, &available);
    let previous =
        world.cluster.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default();
    let update = Update { previous, generation: world.cluster.metadata.generation, now };
    let upkeep = [
        (PROVISIONED, upkeep::provisioned(world, plan, &available)),
        (STORAGE_SUFFICIENT, upkeep::storage(world, plan.spec.as_ref())),
        (AGENT_CURRENT, upkeep::agents(world, settings)),
    ];
    let mut conditions = conditions(update, &readiness, &available, &durable);
    let upkeep = upkeep.into_iter().chain(backups::archiving(world, plan).map(|it| (ARCHIVING, it)));
    let upkeep = upkeep.chain(slots::protected(world).map(|it| (SLOTS_PROTECTED, it)));
    conditions.extend(upkeep.map(|(type_, it)| it.condition(update, type_)));
    let config = world.config();
    let selector: Vec<_> =
        selector(world.name()).iter().map(|(key, value)| format!("{key}={value}")).collect();
    PgClusterStatus {
        observed_generation: world.cluster.metadata.generation,
        phase: Some(phase.to_owned()),
        primary: fleet.serving().map(|primary| primary.name.clone()),
        term: fleet.term().and_then(|term| term.0.try_into().ok()),
        voters: fleet.voters().map(|voter| names.pod(voter)).collect(),
        awaited: fleet.awaited(names).into_iter().map(|awaited| names.pod(awaited)).collect(),
        durability: fleet.record.as_ref().filter(|_| !fleet.follows()).map(|record| {
            match record.durability {
                pgkeel_protocol::Durability::Preferred => Durability::Preferred,
                pgkeel_protocol::Durability::Required => Durability::Required,
                pgkeel_protocol::Durability::Asynchronous => Durability::Asynchronous,
            }
        }),
        failover: config.as_ref().map(|config| FailoverSettings {
            enabled: Some(config.failover_enabled),
            timeout_seconds: config.failover_timeout_seconds.try_into().ok(),
        }),
        postgres_version: config.map(|config| config.major),
        replicas: fleet.instances.len().try_into().ok(),
        ready_replicas: fleet
            .instances
            .values()
            .filter(|instance| fleet.is_healthy(instance) && !instance.has_changed_collation())
            .count()
            .try_into()
            .ok(),
        selector: Some(selector.join(",")),
        instances: fleet.instances.values().map(|instance| describe(world, instance)).collect(),
        backup: plan.spec.as_ref().and_then(|spec| backups::contents(world, spec)),
        slots: slots::list(world),
        standby: standby::status(world, plan),
        detached_subscriptions: standby::detached_subscriptions(world),
        conditions,
    }
}

/// For an object that the schema let through and our types cannot hold. It does not depend on the time,
/// because the stored status cannot be read either.
pub fn unreadable(metadata: &ObjectMeta, error: &impl std::fmt::Display) -> PgClusterStatus {
    let message =
        format!("{error}. Correct that value. Until then the operator leaves the cluster as it is.");
    let finding = Finding::no(Reason::InvalidSpec, message);
    let now = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    let update = Update { previous: &[], generation: metadata.generation, now };
    let readiness = Readiness { course: Course::Stalled, finding: finding.clone() };
    let mut conditions = conditions(update, &readiness, &finding, &finding);
    for unobserved in
        conditions.iter_mut().filter(|condition| [AVAILABLE, DURABLE].contains(&&*condition.type_))
    {
        unobserved.status = "Unknown".to_owned();
    }
    let phase = Some("Stalled".to_owned());
    PgClusterStatus {
        observed_generation: metadata.generation,
        phase,
        conditions,
        ..PgClusterStatus::default()
    }
}

fn conditions(
    update: Update,
    readiness: &Readiness,
    available: &Finding,
    durable: &Finding,
) -> Vec<Condition> {
    let state = |type_, finding: &Finding| finding.condition(update, type_);
    let when = |course, otherwise| match readiness.course == course {
        true => Finding { holds: true, ..readiness.finding.clone() },
        false => otherwise,
    };
    vec![
        state(READY, &readiness.finding),
        state(AVAILABLE, available),
        state(DURABLE, durable),
        state(RECONCILING, &when(Course::Reconciling, Finding::no(Reason::Idle, "Nothing is under way."))),
        state(
            STALLED,
            &when(Course::Stalled, Finding::no(Reason::NotStalled, "Nothing is known to need a person.")),
        ),
    ]
}

fn phase(world: &World, plan: &Plan, readiness: &Readiness, available: &Finding) -> &'static str {
    let fleet = &world.fleet;
    let is_new =
        fleet.record.as_ref().is_none_or(|record| record.last_primary().is_none() && record.system.is_none());
    let whole = fleet.instances.len() >= plan.count.into()
        && fleet.standby_lost().is_none()
        && fleet
            .instances
            .values()
            .all(|instance| fleet.is_healthy(instance) && instance.problem().is_none())
        && fleet.provisioning_problems().next().is_none();
    let restores = plan.spec.as_ref().is_some_and(|spec| restore::pending(world, spec).is_some());
    match readiness.course {
        Course::Stalled => "Stalled",
        Course::Paused => "Paused",
        Course::Settled if plan.count == 0 => "Hibernated",
        Course::Settled if fleet.follows() => "Following",
        Course::Settled if backups::is_failing(world, plan) => "NotArchiving",
        Course::Settled => "Ready",
        Course::Reconciling if plan.downtime().is_some() => "Upgrading",
        Course::Reconciling if plan.count == 0 => "Stopping",
        Course::Reconciling if restores => "Restoring",
        Course::Reconciling if is_new => "Starting",
        Course::Reconciling if fleet.follows() && fleet.record.iter().all(|it| it.system.is_none()) => {
            "Starting"
        }
        Course::Reconciling
            if !available.holds && (available.reason != Reason::Standby || fleet.serving().is_none()) =>
        {
            "Unavailable"
        }
        Course::Reconciling if whole => "Updating",
        Course::Reconciling => "Degraded",
    }
}

fn describe(world: &World, instance: &Instance) -> InstanceStatus {
    let fleet = &world.fleet;
    let volume = Volume::all(world).find(|volume| volume.ordinal == instance.ordinal);
    let serves = fleet.serving().is_some_and(|primary| primary.ordinal == instance.ordinal);
    let follows = fleet.leader().is_some_and(|leader| leader != instance.ordinal);
    InstanceStatus {
        name: instance.name.clone(),
        role: serves.then_some(ROLE_PRIMARY).or(follows.then_some(ROLE_REPLICA)).map(str::to_owned),
        ready: fleet.is_healthy(instance) && !instance.has_changed_collation(),
        state: Some(state(fleet, instance)),
        message: instance.problem().map(|problem| bounded(&problem.message)),
        node: instance.node.clone(),
        voter: fleet.votes(instance),
        id: instance.report.as_ref().and_then(|report| report.id).map(|id| id.to_string()),
        storage: volume.map(|volume| volume.capacity.to_string()),
        agent_version: instance.report.as_ref().map(|report| bounded(&report.agent_version)),
    }
}

fn state(fleet: &Fleet, instance: &Instance) -> String {
    if let Some(fault) =
        [Reason::DiskFailed, Reason::DiskStalled].into_iter().find(|it| instance.reports(*it).is_some())
        && instance.running
        && !fleet.is_healthy(instance)
    {
        // Whatever its agent tries, such as a start, waits for the disk.
        return fault.to_string();
    }
    match instance.state() {
        _ if instance.terminating => "Stopping".to_owned(),
        None if instance.running => "Starting".to_owned(),
        None => "Pending".to_owned(),
        // Its agent's last word, which the pod or the record contradicts.
        Some(State::Primary | State::Streaming) if !fleet.is_healthy(instance) => "NotReady".to_owned(),
        Some(state) => format!("{state:?}"),
    }
}

/// A write that did not happen, and that observing again would not cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The API server said no, as opposed to not answering.
    pub refused: bool,
    pub message: String,
}
