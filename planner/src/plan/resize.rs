//! CPU and memory change in place where Kubernetes allows that: announce, resize, wait, relabel.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::parameters::memory_bytes;
use pgkeel_common::sizing::Memory;
use serde_json::Value;

use super::{Action, DryRun, DryRunResult, Plan, Wait};
use crate::event::Event;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::resources::{DelayCause, ResourceList};
use crate::snapshot::topology::Instance;

/// How long the kubelet may put a resize off, or fail at it, before the pod is replaced instead.
const RESIZE_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

const RESIZABLE: [&str; 4] = ["requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];
/// The init container has ended, and Kubernetes does not resize it.
const SIZED_CONTAINERS: [&str; 2] = ["/spec/containers/0", "/spec/initContainers/0"];

#[derive(Clone, Debug, PartialEq)]
pub enum ResizeStage {
    Announce(ResourceList),
    Resize(ResourceList),
    /// Gives the pod this revision's label, and withdraws the announcement.
    Finish(String),
}

impl ResizeStage {
    pub(super) fn describe(&self, pod: &str) -> String {
        match self {
            Self::Announce(_) => format!("mark Pod {pod} for a resize"),
            Self::Resize(_) => format!("resize Pod {pod}"),
            Self::Finish(_) => format!("mark Pod {pod} as resized"),
        }
    }
}

/// The amounts that turn a pod of the template `old` into one of `new`, if a resize can.
pub fn between(old: &Value, new: &Value) -> Option<ResourceList> {
    let amounts = |template: &Value| ResourceList::of_database(&template["spec"]["containers"]);
    let (before, after) = (amounts(old), amounts(new));
    let may_be = |(name, amount): (&String, _)| {
        RESIZABLE.contains(&name.as_str()) || before.0.get(name) == Some(amount)
    };
    let possible = after.name_all_of(&before) && after.0.iter().all(may_be) && class(old) == class(new);
    (possible && without_resources(old) == without_resources(new)).then_some(after)
}

fn without_resources(template: &Value) -> Value {
    let mut template = template.clone();
    for path in SIZED_CONTAINERS {
        if let Some(Value::Object(container)) = template.pointer_mut(path) {
            container.remove("resources");
        }
    }
    template
}

#[derive(PartialEq)]
enum QualityOfService {
    BestEffort,
    Burstable,
    Guaranteed,
}

fn class(template: &Value) -> QualityOfService {
    let containers = template["spec"]["containers"].as_array().into_iter().flatten().map(ResourceList::of);
    let amounts: Vec<_> = containers
        .map(|all| RESIZABLE.map(|name| all.0.get(name).copied().filter(|it| !it.is_zero())))
        .collect();
    if amounts.iter().flatten().all(Option::is_none) {
        QualityOfService::BestEffort
    } else if amounts.iter().all(|it| it.iter().all(Option::is_some) && it[..2] == it[2..]) {
        QualityOfService::Guaranteed
    } else {
        QualityOfService::Burstable
    }
}

/// The amounts that bring this pod to `revision`, if a resize can.
pub fn target(snapshot: &ClusterSnapshot, instance: &Instance, revision: &str) -> Option<ResourceList> {
    let amounts =
        between(snapshot.revisions.get(instance.revision.as_ref()?)?, snapshot.revisions.get(revision)?)?;
    let can_follow = instance.size.announced.as_ref().is_none_or(|earlier| amounts.name_all_of(earlier));
    (can_follow && !outgrows(snapshot, instance, &amounts)).then_some(amounts)
}

/// Whether less memory would be too little for the `shared_buffers` that PostgreSQL chose at its start. Admission has
/// judged a user's value.
fn outgrows(snapshot: &ClusterSnapshot, instance: &Instance, amounts: &ResourceList) -> bool {
    let Some(config) = snapshot.config().filter(|it| !it.parameters.contains_key("shared_buffers")) else {
        return false;
    };
    let request = |list: &ResourceList| list.0.get("requests.memory").map(|it| it.bytes());
    let bytes = request(amounts);
    let running = instance.report.as_ref().and_then(|report| report.settings.get("shared_buffers"));
    let largest = Memory { bytes, ..config.memory }.largest_shared_buffers(&config.parameters);
    bytes < request(&instance.size.applied) && running.and_then(|text| memory_bytes(text)) > Some(largest)
}

/// What [`advance`] would return, without its stage.
pub fn obstacle(
    snapshot: &ClusterSnapshot,
    instance: &Instance,
    amounts: &ResourceList,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<String> {
    let mut trial = Plan { count: plan.count, ..Plan::default() };
    let cause = advance(snapshot, instance, amounts, now, &mut trial);
    plan.dry_run = plan.dry_run.take().or(trial.dry_run);
    cause
}

/// Plans the next stage. Returns why the pod must be replaced after all, if it must.
pub fn advance(
    snapshot: &ClusterSnapshot,
    instance: &Instance,
    amounts: &ResourceList,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<String> {
    let (size, pod) = (&instance.size, instance.name.clone());
    let act = |stage| Action::ResizePod { name: pod.clone(), version: instance.version.clone(), stage };
    let waiting = |detail: &str| Wait::Resize {
        pod: pod.clone(),
        amounts: amounts.to_string(),
        detail: detail.to_owned(),
    };
    if !size.asked.include(amounts) {
        match plan.dry_run(snapshot, DryRun::Resize { pod: pod.clone(), amounts: amounts.clone() })? {
            DryRunResult::Refused(cause) => return Some(cause.clone()),
            DryRunResult::Unknown(cause) => plan.waits.push(waiting(cause)),
            DryRunResult::Accepted if size.announced.as_ref() == Some(amounts) => {
                plan.push(act(ResizeStage::Resize(amounts.clone())), None);
            }
            DryRunResult::Accepted => plan.push(act(ResizeStage::Announce(amounts.clone())), None),
        }
        return None;
    }
    match &size.delay {
        None if size.applied.include(amounts) => {
            let message = format!("Resized {pod} to {amounts}, with no restart.");
            let event = Event::normal("Resized", message, &instance.version);
            plan.push(act(ResizeStage::Finish(snapshot.update_revision()?.to_owned())), Some(event));
        }
        None => plan.waits.push(waiting("the kubelet has not taken it up yet")),
        // It holds the only copy of the data, and its successor may find no node at all.
        Some(delay) if delay.cause != DelayCause::InProgress && plan.count == 1 => {
            plan.waits.push(Wait::NoRoomToResize { pod: pod.clone(), cause: delay.message.clone() });
        }
        Some(delay)
            if delay.cause == DelayCause::Infeasible || now.duration_since(delay.since) >= RESIZE_TIMEOUT =>
        {
            return Some(delay.message.clone());
        }
        Some(delay) => plan.waits.push(waiting(&delay.message)),
    }
    None
}
