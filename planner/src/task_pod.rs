//! Follows a pod that runs one command of the agent, for a verification or an upgrade. The command's result is
//! JSON in its container's termination message.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::pod::CONTAINER;
use serde::de::DeserializeOwned;

pub enum TaskState<T> {
    Pending,
    Running,
    Finished(T),
    /// It ended without a result.
    Interrupted(String),
}

pub fn state<T: DeserializeOwned>(pod: &Pod) -> TaskState<T> {
    let interrupted = |what: &str| TaskState::Interrupted(format!("Pod {} {what}", pod.name_any()));
    let end = container(pod).and_then(terminated);
    if let Some(result) = end.and_then(|end| serde_json::from_str(end.message.as_deref()?).ok()) {
        return TaskState::Finished(result);
    } else if pod.metadata.deletion_timestamp.is_some() {
        return interrupted("was deleted.");
    }
    let failed = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Failed"));
    if let Some(cause) = failed.and_then(|status| status.message.as_ref()) {
        return interrupted(&format!("failed: {cause}"));
    }
    let init_containers = failed.into_iter().flat_map(|status| &status.init_container_statuses).flatten();
    match end.or_else(|| init_containers.filter_map(terminated).find(|end| end.exit_code != 0)) {
        Some(ContainerStateTerminated { exit_code, reason, message, .. }) => {
            let (reason, log) =
                (reason.as_deref().unwrap_or("Error"), message.as_deref().unwrap_or_default());
            interrupted(format!("ended with code {exit_code} ({reason}). {log}").trim_end())
        }
        None if failed.is_some() => interrupted("failed."),
        None if container(pod).and_then(|it| it.state.as_ref()?.running.as_ref()).is_some() => {
            TaskState::Running
        }
        None => TaskState::Pending,
    }
}

pub fn finished_at(pod: &Pod) -> Option<Timestamp> {
    Some(terminated(container(pod)?)?.finished_at.as_ref()?.0)
}

/// The pod's phase would also wait for a sidecar that admission has added.
fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
}

fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}
