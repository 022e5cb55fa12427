//! Whether this generation is fully in force, and if not, the cause that matters most.

use pgkeel_common::agent::State;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::names::{ROLE_PRIMARY, ROLE_REPLICA};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Ordinal;

use super::{Finding, backups, standby, upkeep};
use crate::fleet::Instance;
use crate::plan::archiving::Lack;
use crate::plan::{self, Plan, Wait};
use crate::status::Failure;
use crate::world::World;

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Course {
    /// Helm gives up on this, so it is only for what cannot pass by itself.
    Stalled,
    Paused,
    Reconciling,
    Settled,
}

pub struct Readiness {
    pub course: Course,
    pub finding: Finding,
}

pub(super) fn because(course: Course, reason: Reason, message: impl Into<String>) -> Readiness {
    Readiness { course, finding: Finding::no(reason, message) }
}

pub(super) fn under_way(reason: Reason, message: impl Into<String>) -> Readiness {
    because(Course::Reconciling, reason, message)
}

pub fn readiness(world: &World, plan: &Plan, failures: &[Failure], available: &Finding) -> Readiness {
    let fleet = &world.fleet;
    let instances = || fleet.instances.values().filter(|instance| instance.ordinal.0 < plan.count);
    let unavailable =
        (!available.holds && available.reason != Reason::Standby && plan.count > 0).then(|| {
            let course = if fleet.record_fault.is_some() { Course::Stalled } else { Course::Reconciling };
            Readiness { course, finding: available.clone() }
        });
    // Who is awaited says more than why. Any other lack of a primary says less than a pod's own trouble.
    let (awaiting, unavailable) = match available.reason {
        Reason::AwaitingInstances => (unavailable, None),
        _ => (None, unavailable),
    };

    // Within one course, causes come before their effects.
    let causes = (awaiting.into_iter())
        .chain(standby::own_data(world, plan))
        .chain(standby::would_lose_commits(world))
        .chain(failures.iter().map(failed))
        .chain(missing_pods(world, plan, true))
        .chain(
            instances()
                .filter(|instance| instance.obstacle.is_some())
                .filter_map(|it| troubled(world, plan, it)),
        )
        .chain(instances().filter_map(|it| troubled(world, plan, it)))
        .chain(backups::restoring(world, plan))
        .chain(unavailable)
        .chain(plan.waits.iter().filter(|wait| !matches!(wait, Wait::Password { .. })).map(waiting))
        .chain(missing_pods(world, plan, false))
        .chain(instances().filter_map(|instance| unsettled(world, instance)))
        .chain(fleet.standby_lost().map(|lost| under_way(lost.reason, &lost.message)))
        .chain(surplus_pod(world, plan))
        .chain(durability(world, plan))
        .chain(pending_write(world, plan))
        .chain(upkeep::provisioning_failures(world, plan).map(|it| under_way(it.reason, it.message)))
        .chain(standby::following(world, plan));
    let refused = plan
        .waits
        .iter()
        .filter(|wait| {
            wait.is_downtime() || matches!(wait, Wait::SpecRefused { .. } | Wait::Unreadable { .. })
        })
        .map(waiting);
    refused.chain(causes).min_by_key(|cause| cause.course).unwrap_or_else(|| {
        let finding = match (fleet.serving(), plan.count) {
            (None, _) => Finding::yes(Reason::Hibernated, backups::hibernated(world, plan)),
            (Some(primary), 1) => Finding::yes(
                Reason::Ready,
                format!("{} is the primary, and the only instance.", primary.name),
            ),
            (Some(primary), _) => Finding::yes(
                Reason::Ready,
                format!("{} is the primary, and every standby streams.", primary.name),
            ),
        };
        Readiness { course: Course::Settled, finding }
    })
}

fn failed(failure: &Failure) -> Readiness {
    match failure.refused {
        true => because(Course::Stalled, Reason::WriteRefused, &failure.message),
        false => under_way(Reason::WriteFailed, format!("{}. It will be tried again.", failure.message)),
    }
}

pub(super) fn waiting(wait: &Wait) -> Readiness {
    let course = match wait {
        Wait::SpecRefused { .. }
        | Wait::Unreadable { .. }
        | Wait::ConfigTooLarge { .. }
        | Wait::NameTaken { .. }
        | Wait::RestartDidNotHelp { .. }
        | Wait::Restore(Lack::Target { .. }) => Course::Stalled,
        Wait::Upgrade { hold, .. } if hold.needs_a_person() => Course::Stalled,
        Wait::Paused { .. } => Course::Paused,
        _ => Course::Reconciling,
    };
    because(course, wait.reason(), wait.to_string())
}

/// The first pod that does not exist. With `refused`, only if Kubernetes has said why.
fn missing_pods(world: &World, plan: &Plan, refused: bool) -> Option<Readiness> {
    let instances = &world.fleet.instances;
    let name =
        world.names().pod((0..plan.count).map(Ordinal).find(|ordinal| !instances.contains_key(ordinal))?);
    if !refused {
        return Some(under_way(Reason::InstanceStarting, format!("{name} is being created.")));
    }
    // An Event from before the newest pod is about a refusal that has passed.
    let newest = instances.values().map(|instance| instance.created).max();
    let events =
        world.creation_failures.iter().filter_map(|event| Some((event.last_timestamp.as_ref()?.0, event)));
    let (_, event) = events.filter(|(time, _)| Some(*time) >= newest).max_by_key(|(time, _)| *time)?;
    Some(under_way(Reason::PodRefused, event.message.clone()?))
}

fn troubled(world: &World, plan: &Plan, instance: &Instance) -> Option<Readiness> {
    let problem =
        instance.problem().filter(|it| !instance.terminating && it.reason != Reason::RestoreFailed)?;
    let course = if needs_a_person(world, plan, instance, problem.reason) {
        Course::Stalled
    } else {
        Course::Reconciling
    };
    let finding = Finding::no(problem.reason, format!("{}: {}", instance.name, problem.message));
    Some(Readiness {
        course,
        finding: Finding { kubelet_reason: instance.kubelet_reason.clone(), ..finding },
    })
}

/// A problem whose cure is on its way needs nobody. Helm would give up on the very edit that brings it.
fn needs_a_person(world: &World, plan: &Plan, instance: &Instance, reason: Reason) -> bool {
    let spec = plan.spec.as_ref();
    let is_current =
        plan.actions.is_empty() && world.update_revision().is_some_and(|revision| instance.is_at(revision));
    let grows = || plan.waits.iter().any(|wait| matches!(wait, Wait::VolumeGrowth { .. }));
    match reason {
        _ if instance.obstacle.is_some() => false,
        Reason::DataLost => spec.is_none_or(|spec| plan::data_loss::start_over(world, spec).is_none()),
        Reason::DiskFull => plan.actions.is_empty() && !grows(),
        Reason::CollationChanged if world.fleet.follows() => is_current,
        Reason::CollationChanged => {
            // Then it has only to replay the primary's rebuild.
            let leader = world.fleet.leader().and_then(|leader| world.fleet.instances.get(&leader));
            let is_like_leader = leader.is_none_or(|leader| leader.image_id == instance.image_id);
            is_current && !is_like_leader && !spec.is_some_and(PgClusterSpec::may_reindex)
        }
        Reason::BadSetting | Reason::BadHba | Reason::SettingInUse => {
            is_current && world.has_latest_config(instance)
        }
        Reason::MixedData | Reason::ReindexFailed => true,
        // The agent's word can arrive before the kubelet says that it runs.
        _ => instance.report.as_ref().is_some_and(|report| report.state == State::Blocked),
    }
}

fn unsettled(world: &World, instance: &Instance) -> Option<Readiness> {
    let (fleet, name) = (&world.fleet, &instance.name);
    if !fleet.is_healthy(instance) {
        let (reason, doing) = match instance.state() {
            _ if instance.terminating => (Reason::InstanceStopping, "is stopping"),
            Some(State::Cloning) if fleet.leader() == Some(instance.ordinal) => {
                (Reason::InstanceCloning, "is copying the source")
            }
            Some(State::Cloning) => (Reason::InstanceCloning, "is being built from a copy of the primary"),
            Some(State::Rewinding) => (Reason::InstanceRewinding, "is being rewound to follow the primary"),
            None | Some(State::Starting | State::Initialising) => (Reason::InstanceStarting, "is starting"),
            Some(_) => (Reason::StandbyNotStreaming, "is not ready, or does not stream from the primary"),
        };
        let progress = instance.progress().map(|progress| format!(": {progress}")).unwrap_or_default();
        return Some(under_way(reason, format!("{name} {doing}{progress}.")));
    }
    let role = if fleet.streams(instance) { ROLE_REPLICA } else { ROLE_PRIMARY };
    (!world.has_latest_config(instance) || instance.role_label.as_deref() != Some(role))
        .then(|| Readiness { course: Course::Reconciling, finding: upkeep::configuring(instance) })
}

fn surplus_pod(world: &World, plan: &Plan) -> Option<Readiness> {
    let surplus = world.fleet.instances.values().find(|instance| instance.ordinal.0 >= plan.count)?;
    Some(under_way(Reason::InstanceStopping, format!("{} is stopping.", surplus.name)))
}

fn durability(world: &World, plan: &Plan) -> Option<Readiness> {
    let (fleet, wanted) = (&world.fleet, plan::durability(plan.spec.as_ref()?));
    let record = fleet.record.as_ref().filter(|_| plan.count > 0 && !fleet.follows())?;
    if record.durability != wanted {
        return Some(under_way(Reason::ChangingDurability, format!("Durability is changing to {wanted:?}.")));
    }
    let streams = |voter| fleet.instances.get(&voter).is_some_and(|it| fleet.votes(it) && fleet.streams(it));
    (!fleet.voters().all(streams) || plan.count > 1 && record.voters.is_empty())
        .then(|| under_way(Reason::ChoosingVoters, "The primary is choosing the standbys that vote."))
}

fn pending_write(world: &World, plan: &Plan) -> Option<Readiness> {
    match plan.actions.first() {
        Some(step) => Some(under_way(Reason::Applying, format!("The operator is about to {}.", step.action))),
        None if world.update_revision().is_none() => {
            Some(under_way(Reason::Applying, "Kubernetes has not taken up the latest StatefulSet yet."))
        }
        None => None,
    }
}
