//! The pooler's place in status.

use pgkeel_common::agent::Problem;
use pgkeel_common::api::{PoolerPodStatus, PoolerStatus};
use pgkeel_common::conditions::bounded;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Ordinal;

use super::readiness::{Readiness, reconciling};
use crate::kind::Kind;
use crate::plan::Plan;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::pooler::PoolerPod;

/// How many pods should run, if there is a pooler.
fn wanted(plan: &Plan) -> Option<u16> {
    let spec = plan.spec.as_ref()?;
    spec.pooler.as_ref().map(|pooler| if spec.replicas == 0 { 0 } else { pooler.replicas() })
}

fn problem(pod: &PoolerPod) -> Option<Problem> {
    let reported = pod.report.as_ref().and_then(|report| report.problem.clone());
    let has_served = pod.report.as_ref().is_some_and(|report| report.applied.is_some());
    let unheard = (has_served && !pod.has_role).then(|| Problem {
        reason: Reason::PoolerCutOff,
        message: "the primary does not hear it, so it is out of its Service. Check the pod and its node"
            .to_owned(),
    });
    pod.pod_problem.clone().or(reported).or(unheard).filter(|_| !pod.terminating)
}

pub fn has_problem(snapshot: &ClusterSnapshot) -> bool {
    snapshot.topology.poolers.values().any(|pod| problem(pod).is_some())
}

pub fn status(snapshot: &ClusterSnapshot, plan: &Plan) -> Option<PoolerStatus> {
    let describe = |pod: &PoolerPod| PoolerPodStatus {
        name: pod.name.clone(),
        ready: pod.is_in_service(),
        message: problem(pod).map(|problem| bounded(&problem.message)),
        node: pod.node.clone(),
        version: pod.report.as_ref().and_then(|report| report.pgbouncer_version.as_deref()).map(bounded),
        agent_version: pod.report.as_ref().map(|report| bounded(&report.agent_version)),
    };
    let pods: Vec<_> = snapshot.topology.poolers.values().map(describe).collect();
    let ready_replicas = pods.iter().filter(|pod| pod.ready).count().try_into().unwrap_or(i32::MAX);
    let replicas = wanted(plan).or((!pods.is_empty()).then_some(0))?;
    Some(PoolerStatus { replicas: replicas.into(), ready_replicas, pods })
}

/// Why the pooler is not as the spec asks, if it is not.
pub fn readiness(snapshot: &ClusterSnapshot, plan: &Plan) -> Option<Readiness> {
    let (names, pods, count) = (snapshot.names(), &snapshot.topology.poolers, wanted(plan).unwrap_or(0));
    let faulty = pods.values().find_map(|pod| Some((&pod.name, problem(pod)?)));
    if let Some((name, problem)) = faulty.filter(|_| count > 0) {
        return Some(reconciling(problem.reason, format!("{name}: {}", problem.message)));
    }
    let set = snapshot.ours(Kind::StatefulSet, &names.pooler());
    let is_seen = |set: &&kube::api::DynamicObject| {
        set.data["status"]["observedGeneration"].as_i64() == set.metadata.generation
    };
    let revision = set.filter(is_seen).and_then(|set| set.data["status"]["updateRevision"].as_str());
    let secret = snapshot.ours(Kind::Secret, &names.pooler());
    let latest = secret.and_then(|secret| secret.metadata.resource_version.as_ref());
    let ordinals = (0..count).rev().map(Ordinal).chain(pods.keys().copied());
    ordinals.into_iter().find_map(|ordinal| {
        let doing = match pods.get(&ordinal) {
            None => "is being created",
            Some(pod) if pod.terminating || ordinal.0 >= count => {
                "is letting its clients finish, and will then stop"
            }
            Some(pod) if !pod.is_in_service() => "is starting",
            Some(pod) if pod.revision.as_deref() != revision => "is about to be replaced",
            Some(pod) if pod.report.as_ref().and_then(|report| report.applied.as_ref()) != latest => {
                "is loading its configuration"
            }
            Some(_) => return None,
        };
        Some(reconciling(Reason::PoolerUpdating, format!("{} {doing}.", names.pooler_pod(ordinal))))
    })
}
