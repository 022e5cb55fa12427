//! The commands that move a pod off a node that does not return.
//!
//! The operator does not run them. Only a person can know that the node is not merely cut off, and its volume lost.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::reason::Reason;

use super::readiness::{Readiness, reconciling};
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::topology::Instance;

/// The first instance whose node is lost.
pub fn instances(snapshot: &ClusterSnapshot, now: Timestamp) -> Option<Readiness> {
    let lost = snapshot.topology.instances.values().find(|it| it.node_lost_at.is_some_and(|at| at <= now))?;
    let pvc = delete_pvc(snapshot, lost).map(|command| {
        format!(" If its volume is lost too, first run `{command}`, and the instance is cloned again.")
    });
    let message = delete_pod(snapshot, &lost.name, lost.node.as_deref()?) + &pvc.unwrap_or_default();
    Some(reconciling(Reason::NodeLost, message))
}

/// The same for the pooler.
pub fn poolers(snapshot: &ClusterSnapshot, now: Timestamp) -> Option<Readiness> {
    let lost = snapshot.topology.poolers.values().find(|it| it.node_lost_at.is_some_and(|at| at <= now))?;
    Some(reconciling(Reason::NodeLost, delete_pod(snapshot, &lost.name, lost.node.as_deref()?)))
}

/// A sentence to append, for a pod that its volume ties to a node where it cannot run.
pub fn tied_volume(snapshot: &ClusterSnapshot, instance: &Instance) -> Option<String> {
    let problem = instance.pod_problem.as_ref().filter(|it| it.reason == Reason::Unschedulable)?;
    let is_tied =
        ["PersistentVolume's node affinity", "volume node affinity conflict", "no available volume zone"]
            .iter()
            .any(|words| problem.message.contains(words));
    Some(format!(
        " If its volume's node is gone for good, run `{}` and `kubectl delete pod -n {} {}`, and the instance is \
         cloned again.",
        delete_pvc(snapshot, instance).filter(|_| is_tied)?,
        snapshot.namespace(),
        instance.name
    ))
}

fn delete_pod(snapshot: &ClusterSnapshot, pod: &str, node: &str) -> String {
    format!(
        "{pod}: its node {node} does not answer, so Kubernetes cannot replace the pod, and changes wait. If the node \
         is gone for good, make sure that it is off, and run `kubectl delete pod -n {} {pod} --force`.",
        snapshot.namespace()
    )
}

/// Offered only while a primary serves. Until then the volume may hold the newest commits.
fn delete_pvc(snapshot: &ClusterSnapshot, instance: &Instance) -> Option<String> {
    snapshot.topology.serving().filter(|primary| primary.ordinal != instance.ordinal)?;
    Some(format!(
        "kubectl delete pvc -n {} {} --wait=false",
        snapshot.namespace(),
        snapshot.names().pvc(instance.ordinal)
    ))
}
