//! A rebuild names one copy of the data by its id. The agent takes a new id before it erases anything, so a rebuild
//! runs once. The protocol ensures that the primary has every commit first.

use pgkeel_common::agent::standby::CURED_BY_REBUILD;
use pgkeel_common::agent::{CorrectionKind, State};
use pgkeel_common::api::Rebuild;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Durability, InstanceId};

use super::journal::Start;
use super::snapshot::Progress::{self, Complete, Failed, Running, Waiting};
use super::snapshot::{OperationSnapshot, describe_problem};
use crate::snapshot::topology::Instance;

pub fn open(snapshot: &OperationSnapshot, rebuild: &Rebuild) -> Progress {
    let (topology, name) = (&snapshot.topology, &rebuild.instance);
    let Some(target) = snapshot.instance(name) else { return snapshot.absent("rebuild", name) };
    if id(target).is_none() {
        return Waiting(format!("Its agent has not told its id. {}", describe_problem(target)));
    }
    if let Some(id) = new_id(target, rebuild) {
        let message = format!(
            "spec.rebuild.id: is {}, and {name} has the id {id}, so nothing was done. Create another \
             PgOperation if a rebuild is still needed.",
            rebuild.id
        );
        return Failed(Reason::IdChanged, message);
    }
    if copies_source(snapshot, target) {
        return Running(format!(
            "{name} copies the source again, and then the others clone it. Commits that the source lacks are lost."
        ));
    }
    if let Some(refusal) = refusal(snapshot, target) {
        return refusal;
    }
    let Some(primary) = topology.serving() else { return snapshot.no_primary() };
    // Rebuilding a broken standby takes nothing away, and may be what a rollout needs.
    if topology.streams(target) {
        let other = || snapshot.unhealthy().map(|why| Waiting(format!("One instance at a time. {why}")));
        if let Some(wait) = snapshot.behind_rollout().or_else(other) {
            return wait;
        }
    }
    let required = topology.durability() == Some(Durability::Required);
    let alone = !topology.instances.values().any(|other| other.name != *name && topology.streams(other));
    let cost = if required && alone { " Commits wait while it is away." } else { "" };
    Running(format!(
        "{name} is cloned to follow {}, and keeps its old copy for as long as it can.{cost}",
        primary.name
    ))
}

pub fn follow(snapshot: &OperationSnapshot, start: &Start, rebuild: &Rebuild) -> Progress {
    let name = &rebuild.instance;
    let Some(target) = snapshot.instance(name) else { return snapshot.absent("rebuild", name) };
    match new_id(target, rebuild) {
        // One that has come to lead since the start was not meant to give up the cluster's commits.
        None if start.primary.as_ref() == Some(name) && copies_source(snapshot, target) => {
            Running(start.message.clone())
        }
        None => refusal(snapshot, target).unwrap_or_else(|| with_old_copy(start, target)),
        Some(id) if snapshot.topology.is_healthy(target) => {
            Complete(Reason::Rebuilt, format!("{name} has a new copy of the data, with the id {id}."))
        }
        Some(_) if target.state() == Some(State::Cloning) && target.problem().is_none() => {
            let progress = target.progress().map(|progress| format!(": {progress}")).unwrap_or_default();
            Running(format!("{name} is being cloned{progress}."))
        }
        Some(_) => Running(format!("The old copy is given up. {}", describe_problem(target))),
    }
}

/// The agent copies or checks the primary first. If that can never work, the operation must not hold up a switchover.
fn with_old_copy(start: &Start, target: &Instance) -> Progress {
    let mut events = target.report.iter().flat_map(|report| &report.corrections);
    let refused = events.rfind(|it| it.kind == CorrectionKind::RebuildRefused && it.at > start.at);
    match (refused, target.reports(Reason::CloneFailed), target.progress()) {
        (Some(refused), ..) => Failed(Reason::CloneFailed, refused.message.clone()),
        (_, Some(failure), _) => {
            Running(format!("{} The last attempt failed: {}", start.message, failure.message))
        }
        (_, _, Some(progress)) => Running(format!("{} So far: {progress}.", start.message)),
        _ => Running(start.message.clone()),
    }
}

fn id(instance: &Instance) -> Option<InstanceId> {
    instance.report.as_ref()?.id
}

fn new_id(instance: &Instance, rebuild: &Rebuild) -> Option<InstanceId> {
    id(instance).filter(|id| rebuild.id.parse() != Ok(*id))
}

/// Whether it leads a standby cluster, and only a new copy of the source can get it further.
fn copies_source(snapshot: &OperationSnapshot, target: &Instance) -> bool {
    snapshot.topology.follows()
        && snapshot.topology.leader() == Some(target.ordinal)
        && target.reported().any(|problem| CURED_BY_REBUILD.contains(&problem.reason))
}

/// For data that its agent will not erase.
fn refusal(snapshot: &OperationSnapshot, target: &Instance) -> Option<Progress> {
    if snapshot.topology.serves(target) {
        let message = format!(
            "spec.rebuild.instance: {} is the primary, so nothing was erased. Switch over to a standby first.",
            target.name
        );
        return Some(Failed(Reason::InstanceIsPrimary, message));
    }
    let foreign = target.problem().is_some_and(|problem| problem.reason == Reason::ForeignData);
    foreign.then(|| Failed(Reason::ForeignData, describe_problem(target)))
}
