//! One of an upgrade's pods, and what it has found.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::pod::CONTAINER;
use pgkeel_common::agent::upgrade::Finding;
use pgkeel_common::annotations::{CREATED_EARLY, UPGRADE_ATTEMPT};
use pgkeel_common::reason::Reason;

use crate::kind::{Kind, parse};
use crate::plan::{Action, Answer, Plan, Question, objects};
use crate::pod_status::obstacle;
use crate::render::Object;
use crate::world::World;

pub struct Errand(pub Pod);

pub enum Progress {
    Pending,
    Running,
    Found(Finding),
    /// It ended without a finding.
    Interrupted(String),
}

impl Errand {
    /// `None` too if it is being deleted.
    pub fn find(world: &World, name: &str) -> Option<Self> {
        let pod = world.ours(Kind::Pod, name).filter(|pod| pod.metadata.deletion_timestamp.is_none())?;
        parse(pod).ok().map(Self)
    }

    /// Plans the pod, as soon as its name is free. The error is why the API server refuses it.
    pub fn start(world: &World, pod: Object, occasion: &str, plan: &mut Plan) -> Result<(), String> {
        let pod = pod.annotated(&UPGRADE_ATTEMPT, &occasion.to_owned());
        if world.ours(Kind::Pod, &pod.name).is_some() || objects::writable(world, &pod, plan).is_none() {
            return Ok(());
        }
        match plan.ask(world, Question::CreatePod(pod.clone())) {
            Some(Answer::Accepted) => plan.push(Action::Create(pod), None),
            Some(Answer::Refused(cause)) => return Err(format!("Pod {} is refused: {cause}", pod.name)),
            Some(Answer::Unknown(_)) | None => {}
        }
        Ok(())
    }

    pub fn early(pod: Object) -> Object {
        pod.annotated(&CREATED_EARLY, &true)
    }

    /// Whether it found no node, and the instances may be why.
    pub fn came_too_early(&self) -> bool {
        CREATED_EARLY.get(&self.0.metadata).is_some()
            && obstacle(&self.0).is_some_and(|it| it.reason == Reason::Unschedulable)
    }

    pub fn is_for(&self, occasion: &str) -> bool {
        UPGRADE_ATTEMPT.get(&self.0.metadata).is_some_and(|noted| noted == occasion)
    }

    pub fn delete(&self, plan: &mut Plan) {
        plan.push(Action::DeletePod { name: self.0.name_any(), uid: self.0.uid().unwrap_or_default() }, None);
    }

    pub fn created(&self) -> Timestamp {
        self.0.creation_timestamp().map(|time| time.0).unwrap_or_default()
    }

    pub fn ended(&self) -> Timestamp {
        self.end().and_then(|end| end.finished_at.as_ref()).map_or(self.created(), |time| time.0)
    }

    pub fn progress(&self) -> Progress {
        let (name, status) = (self.0.name_any(), self.0.status.as_ref());
        if let Some(end) = self.end() {
            let (said, reason) = (end.message.as_deref().unwrap_or_default(), end.reason.as_deref());
            return match serde_json::from_str(said) {
                Ok(finding) => Progress::Found(finding),
                Err(_) => Progress::Interrupted(format!(
                    "Pod {name} has ended ({}). {said}",
                    reason.unwrap_or("Error")
                )),
            };
        }
        match status.filter(|status| status.phase.as_deref() == Some("Failed")) {
            Some(status) => Progress::Interrupted(format!(
                "Pod {name} has failed. {}",
                status.message.as_deref().unwrap_or("Its Events say why")
            )),
            None if self.agent().and_then(|it| it.state.as_ref()?.running.as_ref()).is_some() => {
                Progress::Running
            }
            None => Progress::Pending,
        }
    }

    /// The pod's phase would also wait for a sidecar that admission has added.
    fn agent(&self) -> Option<&ContainerStatus> {
        self.0.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
    }

    fn end(&self) -> Option<&ContainerStateTerminated> {
        self.agent()?.state.as_ref()?.terminated.as_ref()
    }
}
