//! Gives new PVCs the current class and size.
//!
//! Kubernetes makes them from the StatefulSet's PVC template, which cannot change. So the StatefulSet is deleted
//! without its pods and created again. What it remembers waits on the disruption budget meanwhile, so that the
//! operator may stop after any write.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pgkeel_common::annotations::{APPLIED_COUNT, OUTDATED_PVCS, RESTART_MARKS};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::names::COMPONENT_LABEL;
use pgkeel_common::pvc::has_volume;

use super::{Action, Plan, objects};
use crate::kind::Kind;
use crate::render::stateful_set::PRESERVED_ANNOTATIONS;
use crate::render::{Object, restart_marks};
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::pvc::PvcRequest;

/// The PVC template that the StatefulSet has, and the one that replaces it now.
fn replacement(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<(PvcRequest, PvcRequest)> {
    let set = snapshot.stateful_set.as_ref()?;
    let (old, new) = (PvcRequest::of_template(set)?, PvcRequest::wanted(snapshot, spec)?);
    // An upgrade and a direct scale are noted on the StatefulSet itself, so they go first.
    let is_idle = !snapshot.is_upgrading()
        && APPLIED_COUNT.get(&set.metadata).is_some_and(|applied| applied.count == snapshot.count());
    let can_remember = snapshot.ours(Kind::PodDisruptionBudget, snapshot.name()).is_some();
    (old != new && is_idle && can_remember).then_some((old, new))
}

/// An unbound PVC that someone made by hand is not outdated: it may be the first of a new class.
fn outdated<'a>(snapshot: &'a ClusterSnapshot, spec: &PgClusterSpec) -> Vec<&'a PersistentVolumeClaim> {
    let noted = OUTDATED_PVCS.get(snapshot.stored()).unwrap_or_default();
    let replaced = replacement(snapshot, spec);
    let first = PvcRequest::wanted(snapshot, spec)
        .filter(|_| snapshot.stateful_set.is_none() && !snapshot.is_replacing_stateful_set());
    let exists = |class: &String| {
        snapshot.storage_classes.as_ref().is_none_or(|all| all.iter().any(|it| it.name_any() == *class))
    };
    let is_outdated = |pvc: &PersistentVolumeClaim| match (PvcRequest::of_pvc(pvc), &replaced, &first) {
        (Some(own), Some((old, new)), _) => {
            let has_old_class = old.class.is_none() || own.class == old.class;
            old.class != new.class && has_old_class && own.class != new.class
                || old.size != new.size && own.size == old.size
        }
        // The StatefulSet of an earlier cluster of this name gave it the pods' labels.
        (Some(own), _, Some(new)) if pvc.labels().contains_key(COMPONENT_LABEL) => {
            let fits =
                if new.class.is_some() { own.class == new.class } else { own.class.iter().all(exists) };
            !fits || own.size != new.size
        }
        _ => false,
    };
    let is_noted = |pvc: &PersistentVolumeClaim| pvc.uid().is_some_and(|uid| noted.contains(&uid));
    let mut found: Vec<_> = unbound(snapshot).filter(|pvc| is_noted(pvc) || is_outdated(pvc)).collect();
    found.sort_by_key(|pvc| &pvc.metadata.name);
    found
}

fn unbound(snapshot: &ClusterSnapshot) -> impl Iterator<Item = &PersistentVolumeClaim> {
    snapshot.pvcs.iter().filter(|pvc| snapshot.ordinal_of(pvc).is_some() && !has_volume(pvc))
}

pub fn outdated_uids(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Vec<String> {
    outdated(snapshot, spec).iter().filter_map(|pvc| pvc.uid()).collect()
}

fn preserved_annotations(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> BTreeMap<&'static str, String> {
    let kept = PRESERVED_ANNOTATIONS
        .into_iter()
        .filter_map(|key| Some((key, snapshot.stored()?.annotations.as_ref()?.get(key)?.clone())));
    let derived = [
        (OUTDATED_PVCS.key, OUTDATED_PVCS.encode(&outdated_uids(snapshot, spec))),
        (RESTART_MARKS.key, RESTART_MARKS.encode(&restart_marks::find(snapshot))),
    ];
    kept.chain(derived).collect()
}

/// The PodDisruptionBudget, with the StatefulSet's annotations while that is being replaced.
pub fn preserve_annotations(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, budget: Object) -> Object {
    let is_going =
        snapshot.stateful_set.as_ref().is_some_and(|set| set.metadata.deletion_timestamp.is_some());
    if !is_going && replacement(snapshot, spec).is_none() {
        return budget;
    }
    preserved_annotations(snapshot, spec)
        .iter()
        .fold(budget, |budget, (key, value)| budget.with_annotation(key, value))
}

/// Returns whether the StatefulSet is being replaced.
pub fn replace_stateful_set(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, plan: &mut Plan) -> bool {
    let (Some(set), Some((_, new))) = (&snapshot.stateful_set, replacement(snapshot, spec)) else {
        return false;
    };
    if set.metadata.deletion_timestamp.is_some() {
        return true;
    }
    let budget = snapshot.ours(Kind::PodDisruptionBudget, snapshot.name());
    let is_kept =
        |(key, value): (&&str, &String)| budget.and_then(|it| it.annotations().get(*key)) == Some(value);
    if preserved_annotations(snapshot, spec).iter().all(is_kept) {
        let message =
            format!("Replacing StatefulSet {}, so that new PVCs have {new}. Its pods stay.", snapshot.name());
        let delete = Action::Delete {
            kind: Kind::StatefulSet,
            name: set.name_any(),
            version: set.resource_version().unwrap_or_default(),
            orphan: !snapshot.topology.instances.is_empty(),
        };
        plan.push(delete, objects::note(snapshot, "ReplacingStatefulSet", message));
    }
    true
}

/// Only once the StatefulSet lists them, and has the new PVC template. A PVC that is bound meanwhile has
/// another version, and stays.
pub fn delete_outdated(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, plan: &mut Plan) {
    let set = snapshot.stateful_set.as_ref().filter(|set| set.metadata.deletion_timestamp.is_none());
    if set.and_then(PvcRequest::of_template) != PvcRequest::wanted(snapshot, spec) {
        return;
    }
    for pvc in outdated(snapshot, spec).into_iter().filter(|pvc| pvc.metadata.deletion_timestamp.is_none()) {
        let (name, version) = (pvc.name_any(), pvc.resource_version().unwrap_or_default());
        let message =
            format!("Replacing PVC {name}, which was never bound, to give it today's class and size.");
        let delete = Action::Delete { kind: Kind::PersistentVolumeClaim, name, version, orphan: false };
        plan.push(delete, objects::note(snapshot, "ReplacingClaim", message));
    }
}
