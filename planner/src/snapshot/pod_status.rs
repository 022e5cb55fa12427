//! What Kubernetes says of a pod, be it an instance's, a verification's or an upgrade's.

use k8s_openapi::api::core::v1::{ContainerStateWaiting, ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;
use pgkeel_common::agent::Problem;
use pgkeel_common::reason::Reason;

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
