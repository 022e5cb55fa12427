//! A pooler's pod, reduced to what status needs.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::Problem;
use pgkeel_common::agent::pooler::Report;
use pgkeel_common::annotations::POOLER_REPORT;
use pgkeel_common::names::{Names, ROLE_LABEL, ROLE_POOLER};
use pgkeel_protocol::Ordinal;

use super::pod_status::{condition, node_lost_at, pod_problem};
use super::topology::REVISION_LABEL;

#[derive(Clone, Debug, Default)]
pub struct PoolerPod {
    pub name: String,
    pub node: Option<String>,
    pub node_lost_at: Option<Timestamp>,
    pub revision: Option<String>,
    pub terminating: bool,
    pub ready: bool,
    /// Its agent sets the label, and a primary that does not hear it removes it.
    pub has_role: bool,
    pub pod_problem: Option<Problem>,
    pub report: Option<Report>,
}

impl PoolerPod {
    pub fn of(names: Names, pod: &Pod) -> Option<(Ordinal, Self)> {
        let own_field = |problem: Problem| Problem {
            message: problem.message.replace("spec.pod.", "spec.pooler.pod."),
            ..problem
        };
        let found = Self {
            name: pod.name_any(),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            node_lost_at: node_lost_at(pod),
            revision: pod.labels().get(REVISION_LABEL).cloned(),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            ready: condition(pod, "Ready").is_some_and(|ready| ready.status == "True"),
            has_role: pod.labels().get(ROLE_LABEL).is_some_and(|role| role == ROLE_POOLER),
            pod_problem: pod_problem(pod).map(own_field),
            report: POOLER_REPORT.get(&pod.metadata),
        };
        Some((names.pooler_ordinal(&found.name)?, found))
    }

    pub fn is_in_service(&self) -> bool {
        self.ready && self.has_role && !self.terminating
    }
}
