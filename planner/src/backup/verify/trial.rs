//! One verification pod: what it still needs, and what it has found. Pure.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::backup::{Finding, Location, Outcome};
use pgkeel_common::agent::pod::CONTAINER;
use pgkeel_common::api::PgBackup;
use pgkeel_common::reason::Reason;

use super::render;
use crate::backup::decide::PATIENCE;
use crate::backup::journal::Journal;
use crate::backup::scene::Scene;
use crate::pod_status::obstacle;
use crate::render::Object;
use crate::task::Journal as _;

/// Every pod is unschedulable until its claim exists.
const SETTLING: SignedDuration = SignedDuration::from_secs(15);
/// Nothing shows the pod's progress to the operator. It gets a day, and an hour more for this much volume: a
/// verification passes over the data once for each index of a table, and three times besides.
const BYTES_AN_HOUR: u64 = 20 << 30;

pub enum Progress {
    Running,
    Needs(Object),
    /// It cannot start, for now.
    Stuck(String),
    Found(Finding),
    /// Another pod would fare no better.
    GivenUp(Reason, String),
}

pub fn follow(backup: &PgBackup, name: &str, since: Timestamp, scene: &Scene, now: Timestamp) -> Progress {
    let trial = &scene.trial;
    if let Some(finding) = trial.pod.as_ref().and_then(finding) {
        return Progress::Found(finding);
    }
    let waited =
        now.duration_since(trial.pod.as_ref().and_then(Pod::creation_timestamp).map_or(since, |it| it.0));
    let stuck = |cause: &str| {
        let message = format!("Pod {name} cannot start: {}.", cause.trim_end_matches('.'));
        if waited < PATIENCE {
            Progress::Stuck(message)
        } else {
            Progress::GivenUp(Reason::CannotStart, message)
        }
    };
    let size = Journal::of(backup).origin.and_then(|origin| origin.storage.size().ok());
    let hours = 24 + size.map_or(0, |size| size.bytes() / BYTES_AN_HOUR);
    match (&trial.pod, &trial.location, &trial.refusal) {
        (Some(pod), ..) if runs(pod) && waited.as_hours() < hours.cast_signed() => Progress::Running,
        (Some(pod), ..) if runs(pod) => {
            Progress::GivenUp(Reason::Inconclusive, format!("It did not end within {hours} hours."))
        }
        (_, Some(Location::Unavailable(cause)), _) | (None, _, Some(cause)) => stuck(cause),
        (None, ..) => render::pod(backup, name, scene)
            .map_or_else(|| stuck("the journal does not say where the backup is"), Progress::Needs),
        (Some(pod), Some(location), _) => Progress::Needs(render::secret(backup, pod, location)),
        (Some(pod), None, _) => match obstacle(pod) {
            Some(problem) if waited >= SETTLING => stuck(&problem.message),
            None if waited >= PATIENCE => stuck("its Events say why"),
            _ => Progress::Running,
        },
    }
}

/// `None` while the pod may still come to one. Only the agent's own word says anything about the backup.
fn finding(pod: &Pod) -> Option<Finding> {
    let unclear = |what: String| {
        Some(Finding { outcome: Outcome::Inconclusive, message: format!("Pod {} {what}", pod.name_any()) })
    };
    let end = verifier(pod).and_then(end_of);
    if let Some(finding) = end.and_then(|end| serde_json::from_str(end.message.as_deref()?).ok()) {
        return Some(finding);
    } else if pod.metadata.deletion_timestamp.is_some() {
        return unclear("was deleted.".into());
    }
    let status = pod.status.as_ref()?;
    let failed = status.phase.as_deref() == Some("Failed");
    if let Some(cause) = status.message.as_ref().filter(|_| failed) {
        return unclear(format!("failed: {cause}"));
    }
    let mut preparations = status.init_container_statuses.iter().flatten().filter_map(end_of);
    match end.or_else(|| preparations.find(|end| failed && end.exit_code != 0)) {
        Some(ContainerStateTerminated { exit_code, reason, message, .. }) => {
            let (reason, last) =
                (reason.as_deref().unwrap_or("Error"), message.as_deref().unwrap_or_default());
            unclear(format!("ended with code {exit_code} ({reason}). {last}").trim_end().to_owned())
        }
        None if failed => unclear("failed.".into()),
        None => None,
    }
}

fn runs(pod: &Pod) -> bool {
    verifier(pod).and_then(|it| it.state.as_ref()).is_some_and(|state| state.running.is_some())
}

/// The pod's phase would also wait for a sidecar that admission has added.
fn verifier(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
}

fn end_of(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}
