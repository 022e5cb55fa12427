//! The StatefulSet: its count, its template, and who replaces its pods.

use kube::ResourceExt;
use pgkeel_common::annotations::{APPLIED_COUNT, AppliedCount, DATA, Data, OUTDATED_PVCS};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_protocol::Ordinal;

use super::template::Template;
use super::upgrade::Course;
use super::{Action, Plan, Wait, claims, objects};
use crate::event::Event;
use crate::kind::Kind;
use crate::render::Object;
use crate::render::stateful_set::{Strategy, release_on, stateful_set};
use crate::world::World;

/// Returns whether the StatefulSet and the agents' Secret are as they should be, so that pods may be disturbed.
pub fn decide(
    world: &World,
    spec: &PgClusterSpec,
    template: &Template,
    course: &Course,
    undone: Option<Event>,
    plan: &mut Plan,
) -> bool {
    // Only a new instance waits for a new claim template, so a policy that forbids the deletion blocks no cure.
    if plan.count > world.count() && claims::replace_set(world, spec, plan) {
        return false;
    }
    let count = AppliedCount { count: plan.count, generation: generation(world, plan) };
    let strategy = strategy(world, template.applied);
    let wanted = stateful_set(world, spec, count, &template.release, &template.body, strategy);
    let wanted = with_notes(world, spec, course.note(world, wanted));
    let event = course.event.clone().or(undone).or_else(|| describe(world, plan.count, template.applied));

    // Pods start, stop and restart only on what their agents have already been given.
    let configured =
        world.config().is_some() && !plan.actions.iter().any(|step| writes_config(world, &step.action));
    match (objects::write(world, wanted, plan), &world.set) {
        (None, _) => {
            if !claims::replace_set(world, spec, plan) {
                claims::delete_outdated(world, spec, plan);
            }
            return template.applied && configured;
        }
        (Some(_), None) if !configured => {}
        (Some(Action::Apply(mut object)), Some(set)) if !template.applied => {
            for (key, value) in set.annotations() {
                if object.body["metadata"]["annotations"].get(key).is_none() {
                    object = object.with_annotation(key, value);
                }
            }
            plan.push(Action::SetTemplate(object), event);
        }
        (Some(action), _) => plan.push(action, event),
    }
    false
}

/// Creates the StatefulSet that was deleted, as it was but for its claim template. Any other edit follows later.
pub fn create_again(world: &World, spec: &PgClusterSpec, plan: &mut Plan) -> Option<()> {
    let accepted = world.accepted_spec().filter(|_| world.awaits_set())?;
    let (count, release) = (APPLIED_COUNT.get(world.stored())?, release_on(world.stored()?)?);
    let Template { release, body, .. } = Template::new(world, &accepted, release);
    let accepted = PgClusterSpec { storage: spec.storage.clone(), ..accepted };
    let wanted = stateful_set(world, &accepted, count, &release, &body, strategy(world, true));
    plan.count = count.count;
    objects::ensure(world, with_notes(world, spec, wanted), plan);
    Some(())
}

/// A note that came with a new template is not ours to drop in an apply, so one that was written once stays.
fn with_notes(world: &World, spec: &PgClusterSpec, mut set: Object) -> Object {
    let (data, outdated) = (world.data(), claims::outdated_uids(world, spec));
    if data != Data::Present || DATA.read(world.stored()) != Ok(None) {
        set = set.annotated(&DATA, &data);
    }
    if !outdated.is_empty() || OUTDATED_PVCS.get(world.stored()).is_some() {
        set = set.annotated(&OUTDATED_PVCS, &outdated);
    }
    set
}

/// The generation that the count comes from. An edit that changes nothing, or is refused, writes nothing.
fn generation(world: &World, plan: &Plan) -> i64 {
    let idle = world.accepted_spec() == Some(world.wanted_spec())
        || plan.waits.iter().any(|wait| matches!(wait, Wait::SpecRefused { .. }));
    let applied = world.set.as_ref().and_then(|set| APPLIED_COUNT.get(&set.metadata));
    applied.filter(|_| idle).map_or(world.generation(), |applied| applied.generation)
}

fn writes_config(world: &World, action: &Action) -> bool {
    matches!(action, Action::Apply(object) if object.kind == Kind::Secret && object.name == world.names().agent())
}

fn describe(world: &World, count: u16, same_template: bool) -> Option<Event> {
    let (reason, message) = match world.count() {
        _ if world.set.is_none() => {
            ("Created", format!("Created StatefulSet {} with {count} instances.", world.name()))
        }
        before if before != count => ("Scaled", format!("Scaled from {before} to {count} instances.")),
        _ if !same_template => ("RollingOut", "The pods' template has changed.".to_owned()),
        _ => return None,
    };
    objects::note(world, reason, message)
}

/// `RollingUpdate` only when Kubernetes would find nothing to roll. Until every pod is ready, it would also
/// make a lost pod from the old template.
fn strategy(world: &World, same_template: bool) -> Strategy {
    let instances = &world.fleet.instances;
    let Some(set) = &world.set else {
        return if instances.is_empty() { Strategy::RollingUpdate } else { Strategy::OnDelete };
    };
    let rolling = set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref())
        == Some("RollingUpdate");
    let finished = world.update_revision().is_some_and(|revision| {
        (0..world.count()).all(|ordinal| instances.contains_key(&Ordinal(ordinal)))
            && instances.values().all(|it| it.is_at(revision) && it.ready && !it.terminating)
    });
    if same_template && (rolling || finished) { Strategy::RollingUpdate } else { Strategy::OnDelete }
}
