//! What Kubernetes says of a pod, be it an instance's, a verification's or an upgrade's.

use k8s_openapi::api::core::v1::{ContainerStateWaiting, ContainerStatus, Pod, PodCondition};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::Problem;
use pgkeel_common::reason::Reason;

/// How long after its grace period a deleted pod may remain on a node that works.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

pub fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

/// Whether the kubelet has gone on to a container, which it does only once every volume is mounted.
pub fn has_mounted(pod: &Pod) -> bool {
    let mut states = containers(pod).filter_map(|container| container.state.as_ref());
    stuck_container(pod).is_some()
        || states.any(|state| {
            let end = state.terminated.as_ref();
            state.running.is_some()
                || end.is_some_and(|end| end.reason.as_deref() != Some("ContainerStatusUnknown"))
        })
}

/// Whether the pod has no sandbox, which comes after its volumes. That is so again after its node has restarted.
pub fn awaits_volumes(pod: &Pod) -> bool {
    let mut states = containers(pod).filter_map(|container| container.state.as_ref());
    pod.metadata.deletion_timestamp.is_none()
        && condition(pod, "PodReadyToStartContainers").is_none_or(|it| it.status != "True")
        && !states.any(|state| state.running.is_some())
}

/// From when the pod's node counts as lost, if there is a sign of that.
pub fn node_lost_at(pod: &Pod) -> Option<Timestamp> {
    // The node controller clears only `Ready`. The kubelet would give a reason, and clear `ContainersReady` too.
    let has_containers = condition(pod, "ContainersReady").is_some_and(|it| it.status == "True");
    let cleared = condition(pod, "Ready").filter(|it| {
        has_containers && it.status == "False" && it.reason.as_deref() != Some("ReadinessGatesNotReady")
    });
    let deleted = pod.metadata.deletion_timestamp.as_ref().filter(|_| pod.finalizers().is_empty());
    let overdue = deleted.and_then(|time| time.0.checked_add(DELETION_TIMEOUT).ok());
    cleared.and_then(|it| Some(it.last_transition_time.as_ref()?.0)).or(overdue)
}

/// What Kubernetes says keeps the pod from running.
pub fn pod_problem(pod: &Pod) -> Option<Problem> {
    if let Some(refused) = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False") {
        let cause = refused.message.as_deref().unwrap_or_default();
        // What follows says only that evicting other pods would not help.
        let cause = cause.split(" preemption:").next().unwrap_or_default();
        return Some(Problem {
            reason: Reason::Unschedulable,
            message: format!("no node can run it: {cause}"),
        });
    }
    let (container, waiting, reason) = stuck_container(pod)?;
    let (name, image) = (&container.name, &container.image);
    let (reason, message) = match reason {
        // The kubelet alternates between these, and status should not.
        "ErrImagePull" | "ImagePullBackOff" => (
            Reason::ImagePullFailed,
            format!("cannot pull the image {image}. Check its name and spec.pod.imagePullSecrets"),
        ),
        "CrashLoopBackOff" => {
            let last = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
            let cause = last.and_then(|last| last.reason.as_deref()).unwrap_or("Error");
            let logs = format!("kubectl logs {} -c {name} --previous", pod.name_any());
            (Reason::CrashLoop, format!("container {name} keeps ending ({cause}). See `{logs}`"))
        }
        _ => (
            Reason::Unknown,
            format!("container {name} cannot start: {}", waiting.message.as_deref().unwrap_or(reason)),
        ),
    };
    Some(Problem { reason, message })
}

/// The kubelet's reason for an obstacle that we have no [`Reason`] for. Conditions show it as it is.
pub fn kubelet_reason(pod: &Pod) -> Option<String> {
    let (.., reason) = stuck_container(pod)?;
    (pod_problem(pod)?.reason == Reason::Unknown).then(|| reason.to_owned())
}

fn stuck_container(pod: &Pod) -> Option<(&ContainerStatus, &ContainerStateWaiting, &str)> {
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting.reason.as_deref()?;
        (!matches!(reason, "ContainerCreating" | "PodInitializing")).then_some((container, waiting, reason))
    })
}
