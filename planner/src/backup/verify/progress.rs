//! One verification pod: what it still needs, and what it has found. Pure.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::backup::{Location, VerifyOutcome, VerifyResult};
use pgkeel_common::api::PgBackup;
use pgkeel_common::reason::Reason;

use super::render;
use crate::backup::decide::BLOCKED_TIMEOUT;
use crate::backup::journal::Journal;
use crate::backup::snapshot::BackupSnapshot;
use crate::render::Object;
use crate::snapshot::pod_status::pod_problem;
use crate::task::Journal as _;
use crate::task_pod::{self, TaskState};

/// Every pod is unschedulable until its PVC exists.
const SCHEDULING_GRACE: SignedDuration = SignedDuration::from_secs(15);
/// Nothing shows the pod's progress to the operator. It gets a day, and an hour more for this much volume: a
/// verification passes over the data once for each index of a table, and three times besides.
const BYTES_AN_HOUR: u64 = 20 << 30;

pub enum VerifyProgress {
    Running,
    Needs(Object),
    /// It cannot start, for now.
    Stuck(String),
    Found(VerifyResult),
    /// Another pod would fare no better.
    GivenUp(Reason, String),
}

pub fn follow(
    backup: &PgBackup,
    name: &str,
    since: Timestamp,
    snapshot: &BackupSnapshot,
    now: Timestamp,
) -> VerifyProgress {
    let verify_pod = &snapshot.verify_pod;
    let runs = match verify_pod.pod.as_ref().map(task_pod::state) {
        Some(TaskState::Finished(result)) => return VerifyProgress::Found(result),
        Some(TaskState::Interrupted(message)) => {
            return VerifyProgress::Found(VerifyResult { outcome: VerifyOutcome::Inconclusive, message });
        }
        Some(TaskState::Running) => true,
        Some(TaskState::Pending) | None => false,
    };
    let waited = now
        .duration_since(verify_pod.pod.as_ref().and_then(Pod::creation_timestamp).map_or(since, |it| it.0));
    let stuck = |cause: &str| {
        let message = format!("Pod {name} cannot start: {}.", cause.trim_end_matches('.'));
        if waited < BLOCKED_TIMEOUT {
            VerifyProgress::Stuck(message)
        } else {
            VerifyProgress::GivenUp(Reason::CannotStart, message)
        }
    };
    let size = Journal::of(backup).origin.and_then(|origin| origin.storage.size().ok());
    let hours = 24 + size.map_or(0, |size| size.bytes() / BYTES_AN_HOUR);
    match (&verify_pod.pod, &verify_pod.location, &verify_pod.refusal) {
        _ if runs && waited.as_hours() < hours.cast_signed() => VerifyProgress::Running,
        _ if runs => {
            VerifyProgress::GivenUp(Reason::Inconclusive, format!("It did not end within {hours} hours."))
        }
        (_, Some(Location::Unavailable(cause)), _) | (None, _, Some(cause)) => stuck(cause),
        (None, ..) => render::pods(backup, name, snapshot)
            .and_then(|forms| forms.into_iter().nth(verify_pod.form))
            .map_or_else(|| stuck("the journal does not say where the backup is"), VerifyProgress::Needs),
        (Some(pod), Some(location), _) => VerifyProgress::Needs(render::secret(backup, pod, location)),
        (Some(pod), None, _) => match pod_problem(pod) {
            Some(problem) if waited >= SCHEDULING_GRACE => stuck(&problem.message),
            None if waited >= BLOCKED_TIMEOUT => stuck("its Events say why"),
            _ => VerifyProgress::Running,
        },
    }
}
