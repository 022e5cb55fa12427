//! Creates, scales, replaces and removes the pooler. Its agents hold and move clients by themselves.

use kube::api::DynamicObject;
use pgkeel_common::annotations::{AGENT_IMAGE, POOLER_SPEC_DIGEST};
use pgkeel_common::api::{PgClusterSpec, Pooler};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Ordinal;
use serde_json::{Value, json};

use super::credentials::Credentials;
use super::{Action, DryRun, DryRunResult, Plan, QUOTA_REFUSAL, Wait, objects, services};
use crate::kind::Kind;
use crate::render::{Object, controller, pooler as render};
use crate::settings::Settings;
use crate::snapshot::{ClusterSnapshot, Found};

pub fn decide(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    settings: &Settings,
    credentials: Option<&Credentials>,
    plan: &mut Plan,
) {
    let Some(pooler) = &spec.pooler else { return remove(snapshot, plan) };
    let template = render::template(snapshot.name(), spec, pooler, settings);
    let empty = render::stateful_set(snapshot, 0, template.clone());
    let Some(live) = objects::writable(snapshot, &empty, plan) else { return };
    let Some(live) = live else {
        // It has no pods until the objects that it owns exist.
        if agents_serve_poolers(snapshot, plan) {
            let message = format!("Created StatefulSet {} for the pooler.", empty.name);
            plan.push(Action::Apply(empty), objects::note(snapshot, "PoolerCreated", message));
        }
        return;
    };
    if dependents(snapshot, spec, pooler, credentials, plan) {
        pods(snapshot, spec, pooler, live, template, settings, plan);
    }
}

fn remove(snapshot: &ClusterSnapshot, plan: &mut Plan) {
    let name = snapshot.names().pooler();
    let Some(set) = snapshot.ours(Kind::StatefulSet, &name) else { return };
    if set.metadata.deletion_timestamp.is_none() {
        let message = format!("The pooler is removed, with Service {name}. Its clients' sessions end.");
        let version = set.metadata.resource_version.clone().unwrap_or_default();
        let event = objects::note(snapshot, "PoolerRemoved", message);
        plan.push(Action::Delete { kind: Kind::StatefulSet, name, version, orphan: false }, event);
    }
}

/// An agent that knows no poolers would take a pooler's certificate for a peer's.
fn agents_serve_poolers(snapshot: &ClusterSnapshot, plan: &mut Plan) -> bool {
    let Some(primary) = snapshot.topology.serving() else { return false };
    let instances = snapshot.topology.instances.values();
    let older = instances.filter(|it| it.report.as_ref().is_some_and(|report| !report.serves_poolers));
    let older: Vec<_> = older.map(|instance| instance.name.clone()).collect();
    if !older.is_empty() {
        plan.waits.push(Wait::PoolerNeedsAgent { pods: older });
        return false;
    }
    // One that has not started yet will run the agent of its revision.
    let mut unheard = snapshot.topology.instances.values().filter(|instance| instance.report.is_none());
    unheard.all(|instance| instance.agent_image == primary.agent_image)
}

/// Whether all of them exist.
fn dependents(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    pooler: &Pooler,
    credentials: Option<&Credentials>,
    plan: &mut Plan,
) -> bool {
    // An upgrade stops the instances for a while, and a scale-down keeps more than the spec has.
    let instances = plan.count.max(spec.replicas.try_into().unwrap_or_default());
    let secret = credentials.and_then(|it| {
        render::secret(snapshot, spec, pooler, instances, &it.certificates, it.server_certificate.as_ref())
    });
    let name = snapshot.names().pooler();
    let wanted: Vec<_> = render::objects(snapshot, spec).into_iter().chain(secret).collect();
    let found = |kind| snapshot.find(kind, &name);
    // The Role would grant a stranger's Secret, or go to a stranger's account.
    if let Some(taken) = wanted.iter().find(|object| matches!(found(object.kind), Found::Foreign)) {
        plan.waits.push(Wait::NameTaken { kind: taken.kind, name });
        return false;
    }
    let mut kinds = wanted.iter().map(|object| object.kind).chain([Kind::Secret]);
    let exist = kinds.all(|kind| matches!(found(kind), Found::Ours(_)));
    for object in wanted {
        match object.kind {
            Kind::Service => services::update(snapshot, object, plan),
            _ => objects::ensure(snapshot, object, plan),
        }
    }
    objects::ensure(snapshot, render::pods_service(snapshot), plan);
    exist
}

fn pods(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    pooler: &Pooler,
    live: &DynamicObject,
    template: Value,
    settings: &Settings,
    plan: &mut Plan,
) {
    let (stored, running) =
        (&live.data["spec"]["template"], live.data["spec"]["replicas"].as_u64().unwrap_or(0));
    // The scheduler keeps the pods away from the primary only once there is one.
    let waits_for_primary = running == 0 && snapshot.topology.serving().is_none();
    let count = if spec.replicas == 0 || waits_for_primary { 0 } else { pooler.replicas() };
    let is_current =
        stored["metadata"]["annotations"][POOLER_SPEC_DIGEST.key] == render::spec_digest(spec, pooler);
    let version = live.metadata.resource_version.as_deref();

    // Upgrading pgkeel restarts nothing: its images wait for a maintenance window, or another reason for new pods.
    let is_older = spec.maintenance.is_some()
        && AGENT_IMAGE.get(&live.metadata).is_some_and(|image| image != settings.agent_image);
    let serves = running > 0 && count > 0;
    let waits = serves
        && spec.maintenance.is_some()
        && !plan.maintenance.is_open
        && (is_current || !is_failing(snapshot));
    if waits && (is_older || !is_current) {
        let why = if is_current { "the current agent" } else { "their new template" };
        plan.maintenance.pending.push(format!("Replacing the pooler's pods, for {why}."));
    }
    let takes_template = (is_older || !is_current) && !waits || running == 0 && count > 0;
    if takes_template && (running == 0 || admits(snapshot, &template, Ordinal(0), plan)) {
        let message = "The pooler's pods are replaced one at a time. Their clients' sessions end.".to_owned();
        let event = objects::note(snapshot, "PoolerRollout", message).filter(|_| serves);
        let set =
            render::stateful_set(snapshot, count, template).annotated(&AGENT_IMAGE, &settings.agent_image);
        plan.push(Action::Apply(set.at_version(version)), event);
    } else if running != u64::from(count) {
        let body = json!({"spec": {"replicas": count}});
        let set = Object { kind: Kind::StatefulSet, name: snapshot.names().pooler(), body };
        let message = scaling_message(running, count.into());
        plan.push(Action::Patch(set.at_version(version)), objects::note(snapshot, "PoolerScaled", message));
    } else if let Some(missing) =
        (0..count).map(Ordinal).find(|it| !snapshot.topology.poolers.contains_key(it))
    {
        admits(snapshot, stored, missing, plan);
    }
}

/// Then a new template may be the repair.
fn is_failing(snapshot: &ClusterSnapshot) -> bool {
    let pods = &snapshot.topology.poolers;
    let mut reported = pods.values().filter_map(|pod| pod.report.as_ref()?.problem.as_ref());
    pods.is_empty()
        || pods.values().any(|pod| pod.pod_problem.is_some())
        || reported.any(|problem| problem.reason == Reason::PoolerFailing)
}

/// Whether the API server would accept this pod. If not, the plan says why.
fn admits(snapshot: &ClusterSnapshot, template: &Value, ordinal: Ordinal, plan: &mut Plan) -> bool {
    let (set, name) = (snapshot.names().pooler(), snapshot.names().pooler_pod(ordinal));
    let mut pod = Object::unowned(snapshot, Kind::Pod, &name, template);
    if let Some(uid) = snapshot.object(Kind::StatefulSet, &set).and_then(|set| set.metadata.uid.clone()) {
        pod.body["metadata"]["ownerReferences"] = controller(Kind::StatefulSet, &set, Some(uid));
    }
    let replaces = snapshot.topology.poolers.contains_key(&ordinal);
    match plan.dry_run(snapshot, DryRun::CreatePod(pod)) {
        Some(DryRunResult::Accepted) => true,
        // The pod that it replaces still counts.
        Some(DryRunResult::Refused(cause)) if replaces && cause.contains(QUOTA_REFUSAL) => true,
        Some(DryRunResult::Refused(cause) | DryRunResult::Unknown(cause)) => {
            plan.waits.push(Wait::PoolerPodRefused { pod: name, cause: cause.clone() });
            false
        }
        None => false,
    }
}

pub fn scaling_message(from: u64, to: u64) -> String {
    let ends = if to < from { " The sessions of those that stop end." } else { "" };
    format!("The pooler goes from {from} to {to} pods.{ends}")
}
