//! A pod that runs one command for a cluster: a step of an upgrade, or the check of a mount.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::annotations::{CREATED_EARLY, TASK_ATTEMPT};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::reason::Reason;

use crate::kind::{Kind, parse};
use crate::plan::{Action, DryRun, DryRunResult, Plan, objects};
use crate::render::Object;
use crate::render::task_pod::{ends_the_search, forms_of};
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::pod_status::pod_problem;
use crate::task_pod;

pub struct TaskPod(pub Pod);

impl TaskPod {
    /// `None` too if it is being deleted.
    pub fn find(snapshot: &ClusterSnapshot, name: &str) -> Option<Self> {
        let pod = snapshot.ours(Kind::Pod, name).filter(|pod| pod.metadata.deletion_timestamp.is_none())?;
        parse(pod).ok().map(Self)
    }

    /// Plans the pod, as soon as its name is free. The error is why the API server refuses it.
    pub fn start(
        snapshot: &ClusterSnapshot,
        pod: Object,
        spec: &PgClusterSpec,
        attempt: &str,
        plan: &mut Plan,
    ) -> Result<(), String> {
        let pod = pod.annotated(&TASK_ATTEMPT, &attempt.to_owned());
        if snapshot.ours(Kind::Pod, &pod.name).is_some() || objects::writable(snapshot, &pod, plan).is_none()
        {
            return Ok(());
        }
        let mut refusal = "";
        for form in forms_of(&pod, spec) {
            match plan.dry_run(snapshot, DryRun::CreatePod(form.clone())) {
                Some(DryRunResult::Accepted) => {
                    plan.push(Action::Create(form), None);
                    return Ok(());
                }
                Some(DryRunResult::Refused(cause)) => refusal = cause,
                Some(DryRunResult::Unknown(_)) | None => return Ok(()),
            }
            if ends_the_search(refusal) {
                break;
            }
        }
        Err(format!("Pod {} is refused: {refusal}", pod.name))
    }

    /// Whether it is unschedulable, and was created while the instances still ran.
    pub fn is_blocked_by_instances(&self) -> bool {
        CREATED_EARLY.get(&self.0.metadata).is_some()
            && pod_problem(&self.0).is_some_and(|it| it.reason == Reason::Unschedulable)
    }

    pub fn is_for(&self, attempt: &str) -> bool {
        TASK_ATTEMPT.get(&self.0.metadata).is_some_and(|noted| noted == attempt)
    }

    pub fn delete(&self, plan: &mut Plan) {
        plan.push(Action::DeletePod { name: self.0.name_any(), uid: self.0.uid().unwrap_or_default() }, None);
    }

    pub fn created(&self) -> Timestamp {
        self.0.creation_timestamp().map(|time| time.0).unwrap_or_default()
    }

    pub fn ended(&self) -> Timestamp {
        task_pod::finished_at(&self.0).unwrap_or(self.created())
    }
}
