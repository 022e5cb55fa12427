//! New PVCs get today's class and size.
//!
//! Kubernetes makes them from the StatefulSet's claim template, which cannot change. So the StatefulSet is deleted
//! without its pods and created again. What it remembers waits on the disruption budget meanwhile, so that the
//! operator may stop after any write.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pgkeel_admission::validate::has_volume;
use pgkeel_common::annotations::{APPLIED_COUNT, OUTDATED_PVCS};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::names::COMPONENT_LABEL;

use super::{Action, Plan, objects};
use crate::kind::Kind;
use crate::render::Object;
use crate::render::stateful_set::REMEMBERED;
use crate::volume::Request;
use crate::world::World;

/// The claim template that the StatefulSet has, and the one that replaces it now.
fn replacement(world: &World, spec: &PgClusterSpec) -> Option<(Request, Request)> {
    let set = world.set.as_ref()?;
    let (old, new) = (Request::of_template(set)?, Request::wanted(world, spec)?);
    // An upgrade and a direct scale are noted on the StatefulSet itself, so they go first.
    let is_idle = !world.is_upgrading()
        && APPLIED_COUNT.get(&set.metadata).is_some_and(|applied| applied.count == world.count());
    let can_remember = world.ours(Kind::PodDisruptionBudget, world.name()).is_some();
    (old != new && is_idle && can_remember).then_some((old, new))
}

/// An unbound PVC that someone made by hand is not outdated: it may be the first of a new class.
fn outdated<'a>(world: &'a World, spec: &PgClusterSpec) -> Vec<&'a PersistentVolumeClaim> {
    let noted = OUTDATED_PVCS.get(world.stored()).unwrap_or_default();
    let replaced = replacement(world, spec);
    let first = Request::wanted(world, spec).filter(|_| world.set.is_none() && !world.awaits_set());
    let exists = |class: &String| {
        world.storage_classes.as_ref().is_none_or(|all| all.iter().any(|it| it.name_any() == *class))
    };
    let is_outdated = |claim: &PersistentVolumeClaim| match (Request::of_claim(claim), &replaced, &first) {
        (Some(own), Some((old, new)), _) => {
            let has_old_class = old.class.is_none() || own.class == old.class;
            old.class != new.class && has_old_class && own.class != new.class
                || old.size != new.size && own.size == old.size
        }
        // The StatefulSet of an earlier cluster of this name gave it the pods' labels.
        (Some(own), _, Some(new)) if claim.labels().contains_key(COMPONENT_LABEL) => {
            let fits =
                if new.class.is_some() { own.class == new.class } else { own.class.iter().all(exists) };
            !fits || own.size != new.size
        }
        _ => false,
    };
    let is_noted = |claim: &PersistentVolumeClaim| claim.uid().is_some_and(|uid| noted.contains(&uid));
    let mut found: Vec<_> = unbound(world).filter(|claim| is_noted(claim) || is_outdated(claim)).collect();
    found.sort_by_key(|claim| &claim.metadata.name);
    found
}

fn unbound(world: &World) -> impl Iterator<Item = &PersistentVolumeClaim> {
    world.claims.iter().filter(|claim| world.ordinal_of(claim).is_some() && !has_volume(claim))
}

pub fn outdated_uids(world: &World, spec: &PgClusterSpec) -> Vec<String> {
    outdated(world, spec).iter().filter_map(|claim| claim.uid()).collect()
}

fn memory(world: &World, spec: &PgClusterSpec) -> BTreeMap<&'static str, String> {
    let kept = REMEMBERED
        .into_iter()
        .filter_map(|key| Some((key, world.stored()?.annotations.as_ref()?.get(key)?.clone())));
    kept.chain([(OUTDATED_PVCS.key, OUTDATED_PVCS.encode(&outdated_uids(world, spec)))]).collect()
}

/// The disruption budget, with the StatefulSet's memory while that is being replaced.
pub fn remember(world: &World, spec: &PgClusterSpec, budget: Object) -> Object {
    let is_going = world.set.as_ref().is_some_and(|set| set.metadata.deletion_timestamp.is_some());
    if !is_going && replacement(world, spec).is_none() {
        return budget;
    }
    memory(world, spec).iter().fold(budget, |budget, (key, value)| budget.with_annotation(key, value))
}

/// Returns whether the StatefulSet is being replaced.
pub fn replace_set(world: &World, spec: &PgClusterSpec, plan: &mut Plan) -> bool {
    let (Some(set), Some((_, new))) = (&world.set, replacement(world, spec)) else { return false };
    if set.metadata.deletion_timestamp.is_some() {
        return true;
    }
    let budget = world.ours(Kind::PodDisruptionBudget, world.name());
    let is_kept =
        |(key, value): (&&str, &String)| budget.and_then(|it| it.annotations().get(*key)) == Some(value);
    if memory(world, spec).iter().all(is_kept) {
        let message =
            format!("Replacing StatefulSet {}, so that new PVCs have {new}. Its pods stay.", world.name());
        let delete = Action::Delete {
            kind: Kind::StatefulSet,
            name: set.name_any(),
            version: set.resource_version().unwrap_or_default(),
            orphan: !world.fleet.instances.is_empty(),
        };
        plan.push(delete, objects::note(world, "ReplacingStatefulSet", message));
    }
    true
}

/// Only once the StatefulSet lists them, and has the new claim template. A PVC that is bound meanwhile has
/// another version, and stays.
pub fn delete_outdated(world: &World, spec: &PgClusterSpec, plan: &mut Plan) {
    let set = world.set.as_ref().filter(|set| set.metadata.deletion_timestamp.is_none());
    if set.and_then(Request::of_template) != Request::wanted(world, spec) {
        return;
    }
    for claim in outdated(world, spec).into_iter().filter(|claim| claim.metadata.deletion_timestamp.is_none())
    {
        let (name, version) = (claim.name_any(), claim.resource_version().unwrap_or_default());
        let message =
            format!("Replacing PVC {name}, which was never bound, to give it today's class and size.");
        let delete = Action::Delete { kind: Kind::PersistentVolumeClaim, name, version, orphan: false };
        plan.push(delete, objects::note(world, "ReplacingClaim", message));
    }
}
