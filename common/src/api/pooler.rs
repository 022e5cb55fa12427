//! PgBouncer in front of a cluster.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use derive_more::{Display, FromStr};
use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, PodSecurityContext, SecurityContext, Toleration, TopologySpreadConstraint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Image, ParameterValue, PodSettings, Resources, is_default};

pub const MAX_POOLERS: u16 = 15;
pub const POOLER_REPLICAS: RangeInclusive<i32> = 1..=MAX_POOLERS as i32;
pub const HOLD_SECONDS: RangeInclusive<i32> = 1..=3600;

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pooler {
    /// Transaction: clients share server connections, and notice no planned change of primary. They cannot keep
    /// state between transactions. Session: each client has a connection of its own, which ends with the primary.
    /// A change replaces the pods.
    #[serde_with(skip_apply)]
    pub mode: PoolMode,

    /// The number of pods. The default is 2.
    pub replicas: Option<i32>,

    /// Any image with PgBouncer 1.24 or later. The default is the chart's `pooler.image`.
    pub image: Option<Image>,

    /// PgBouncer's own settings, such as `default_pool_size`. Those that pgkeel manages are refused.
    pub parameters: BTreeMap<String, ParameterValue>,

    /// The longest that a client waits for a primary, or for a free server connection. The default is 60.
    pub hold_seconds: Option<i32>,

    /// CPU and memory for each pod. PgBouncer uses one CPU at most.
    pub resources: Resources,

    /// Additions to the pooler's pods. A change replaces them one at a time.
    pub pod: PoolerPodSettings,
}

impl Pooler {
    pub fn replicas(&self) -> u16 {
        self.replicas.and_then(|count| count.try_into().ok()).unwrap_or(2)
    }

    pub fn hold_seconds(&self) -> u32 {
        self.hold_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(60)
    }

    /// An empty one means the default.
    pub fn image(&self) -> Option<&Image> {
        self.image.as_ref().filter(|image| !image.as_str().is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, FromStr)]
pub enum PoolMode {
    Transaction,
    Session,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolerPodSettings {
    /// Labels for the pods. Keys under pgkeel.dev/ are reserved.
    pub labels: BTreeMap<String, String>,

    /// Annotations for the pods. Keys under pgkeel.dev/ are reserved.
    pub annotations: BTreeMap<String, String>,

    /// Labels that a node must have to run a pooler.
    pub node_selector: BTreeMap<String, String>,

    /// Its `podAntiAffinity` replaces the preference for different nodes, away from the primary.
    /// See `kubectl explain pod.spec.affinity`.
    pub affinity: Option<Affinity>,

    /// See `kubectl explain pod.spec.tolerations`.
    pub tolerations: Vec<Toleration>,

    /// Replaces the default, which spreads the pods over nodes and zones.
    /// See `kubectl explain pod.spec.topologySpreadConstraints`.
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,

    /// The name of the pods' PriorityClass.
    pub priority_class_name: Option<String>,

    /// Secrets with which to pull the images. The default is those of the database pods.
    pub image_pull_secrets: Vec<LocalObjectReference>,

    /// The pods' security context. See `kubectl explain pod.spec.securityContext`.
    pub security_context: Option<PodSecurityContext>,

    /// The security context of the `pgbouncer` container.
    /// See `kubectl explain pod.spec.containers.securityContext`.
    pub container_security_context: Option<SecurityContext>,
}

/// So that both kinds of pod are validated and rendered by the same code.
impl From<PoolerPodSettings> for PodSettings {
    fn from(pod: PoolerPodSettings) -> Self {
        Self {
            labels: pod.labels,
            annotations: pod.annotations,
            node_selector: pod.node_selector,
            affinity: pod.affinity,
            tolerations: pod.tolerations,
            topology_spread_constraints: pod.topology_spread_constraints,
            priority_class_name: pod.priority_class_name,
            image_pull_secrets: pod.image_pull_secrets,
            security_context: pod.security_context,
            container_security_context: pod.container_security_context,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolerStatus {
    /// The number of pods that should run.
    pub replicas: i32,

    /// The number of pods that the Service leads to.
    pub ready_replicas: i32,

    /// Each pod that exists.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pods: Vec<PoolerPodStatus>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolerPodStatus {
    /// The pod's name.
    pub name: String,

    /// Whether the Service leads to it.
    pub ready: bool,

    /// What is wrong with it, if anything is known to be.
    pub message: Option<String>,

    /// The node that it runs on.
    pub node: Option<String>,

    /// The version of PgBouncer.
    pub version: Option<String>,

    /// The release of pgkeel that its agent is from.
    pub agent_version: Option<String>,
}
