//! Keeps a repository's PVC that cannot be mounted from holding the database up.
//!
//! When an instance's pod waits for its volumes, another pod tries that PVC alone. While it fails, the PVC is left
//! out of the template. Once it starts, the PVC is put back.

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::annotations::{JOURNAL_VERSION, MOUNT_CHECK, MountCheck};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::conditions::shortened;
use pgkeel_common::reason::Reason;

use super::task_pod::TaskPod;
use super::{Plan, archiving, restore};
use crate::render::mount_check as render;
use crate::render::mounts::Mounts;
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::pod_status::{containers, has_mounted, pod_problem};
use crate::snapshot::topology::Instance;

/// How long an instance's pod may wait for its volumes before the check begins.
const START_TIMEOUT: SignedDuration = SignedDuration::from_secs(20);
/// Errors are common in a pod's first seconds, as on a new node whose driver is still starting.
const ERROR_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
/// A mount that hangs reports nothing.
const SILENCE_TIMEOUT: SignedDuration = SignedDuration::from_secs(90);
/// How long the result of a pod that has ended counts.
const RESULT_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const MAX_CAUSE: usize = 600;

/// The pod to observe. It is looked for only during a check.
pub fn pod(snapshot: &ClusterSnapshot) -> Option<String> {
    stored(snapshot).map(|_| render::name(snapshot))
}

/// The PVC that cannot be mounted, and why.
pub fn failure(snapshot: &ClusterSnapshot) -> Option<(String, String)> {
    stored(snapshot).and_then(|check| Some((check.pvc, check.failure?)))
}

/// A running pod is not replaced only to take the PVC from it: its mount may work, or work again.
pub fn keeps_its_mount(snapshot: &ClusterSnapshot, instance: &Instance, revision: &str) -> bool {
    let own = instance.revision.as_ref().and_then(|own| snapshot.revisions.get(own));
    failure(snapshot).is_some()
        && !instance.awaits_volumes
        && own.is_some_and(|own| Some(&Mounts::without_repository(own)) == snapshot.revisions.get(revision))
}

fn stored(snapshot: &ClusterSnapshot) -> Option<MountCheck> {
    MOUNT_CHECK.get(snapshot.stored())?
}

/// Returns what the StatefulSet is to remember.
pub fn decide(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    settings: &Settings,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<MountCheck> {
    let (stored, task) = (stored(snapshot), TaskPod::find(snapshot, &render::name(snapshot)));
    plan.polls |= stored.is_some();
    let needed = archiving::existing_pvc(snapshot, spec).filter(|pvc| {
        // With no data, there is nothing to start without the PVC that it is restored from.
        spec.replicas > 0
            && restore::repository(snapshot, spec).is_none_or(|it| it.pvc() != Some(pvc.as_str()))
    });
    let mut failure =
        failure(snapshot).filter(|(pvc, _)| Some(pvc) == needed.as_ref()).map(|(_, cause)| cause);
    let nodes =
        needed.as_ref().map(|pvc| nodes_to_check(snapshot, pvc, failure.is_some(), now)).unwrap_or_default();
    let Some(pvc) = needed.filter(|_| failure.is_some() || !nodes.is_empty()) else {
        task?.delete(plan);
        return stored.map(|check| MountCheck { failure: None, ..check });
    };

    let attempt = |node: Option<&str>| format!("{pvc} {}", node.unwrap_or_default());
    match (task, nodes.first()) {
        // Until it is noted, an earlier pod would not have been observed.
        _ if stored.is_none() => {}
        (None, Some(&node)) => {
            let pod = render::pod(snapshot, spec, settings, &pvc, node);
            if let Err(refusal) = TaskPod::start(snapshot, pod, spec, &attempt(node), plan) {
                failure = failure.and(Some(refusal));
            }
        }
        (Some(task), Some(_)) if !nodes.iter().any(|node| task.is_for(&attempt(*node))) => task.delete(plan),
        (Some(task), Some(_)) if has_mounted(&task.0) || has_failed(&task.0) => {
            failure = failure.filter(|_| !has_mounted(&task.0));
            if now.duration_since(task.ended()) >= RESULT_LIFETIME {
                task.delete(plan);
            }
        }
        (Some(task), Some(_)) => {
            let age = now.duration_since(task.created());
            let error = error(&task.0, &snapshot.mount_check_events).filter(|_| age >= ERROR_TIMEOUT);
            let hangs = age >= SILENCE_TIMEOUT && is_silent(&task.0, &snapshot.mount_check_events);
            let silence =
                format!("Pod {} still waits for it, and Kubernetes gives no cause", render::name(snapshot));
            failure = error.or(failure).or(hangs.then_some(silence));
        }
        (_, None) => {}
    }
    Some(MountCheck {
        version: JOURNAL_VERSION,
        pvc,
        failure: failure.map(|cause| shortened(&cause, MAX_CAUSE)),
    })
}

/// The nodes of the instances that wait for the PVC or run without it, the newest pod's first. `None` is any node.
fn nodes_to_check<'a>(
    snapshot: &'a ClusterSnapshot,
    pvc: &str,
    failed: bool,
    now: Timestamp,
) -> Vec<Option<&'a str>> {
    let topology = &snapshot.topology;
    let is_affected = |it: &&Instance| match it.mounts.repository.as_deref() == Some(pvc) {
        true => it.awaits_volumes && now.duration_since(it.ready_changed) >= START_TIMEOUT,
        false => failed,
    };
    let mut affected: Vec<_> = topology.instances.values().filter(is_affected).collect();
    affected.sort_by_key(|instance| std::cmp::Reverse(instance.created));
    if affected.is_empty() && failed && topology.first_missing(snapshot.count()).is_none() {
        return vec![None];
    }
    affected.iter().map(|instance| instance.node.as_deref()).collect()
}

fn has_failed(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Failed"))
}

/// What the scheduler or the kubelet says against the volume.
fn error(pod: &Pod, events: &[Event]) -> Option<String> {
    let unschedulable = pod_problem(pod)
        .filter(|it| it.reason == Reason::Unschedulable && it.message.to_lowercase().contains("volume"));
    let failures =
        events.iter().filter(|it| matches!(it.reason.as_deref(), Some("FailedMount" | "FailedAttachVolume")));
    let latest = failures.max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
    unschedulable.map(|problem| problem.message).or_else(|| latest?.message.clone())
}

/// Whether nothing but the volume explains the wait. A pod that no kubelet has taken up is on a dead node.
fn is_silent(pod: &Pod, events: &[Event]) -> bool {
    let has_node = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    (!has_node || containers(pod).next().is_some())
        && pod_problem(pod).is_none()
        && events
            .iter()
            .all(|it| matches!(it.reason.as_deref(), Some("Scheduled" | "SuccessfulAttachVolume")))
}
