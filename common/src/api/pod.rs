//! What a user may add to the database pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvVar, LocalObjectReference, PodSecurityContext, SecurityContext, Toleration,
    TopologySpreadConstraint, Volume, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Labels for the pods. Keys under pgkeel.dev/ are reserved.
    pub labels: BTreeMap<String, String>,

    /// Annotations for the pods. Keys under pgkeel.dev/ are reserved.
    pub annotations: BTreeMap<String, String>,

    /// Environment variables for the `postgres` container. See `kubectl explain pod.spec.containers.env`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,

    /// Labels that a node must have to run an instance.
    pub node_selector: BTreeMap<String, String>,

    /// See `kubectl explain pod.spec.affinity`.
    pub affinity: Option<Affinity>,

    /// See `kubectl explain pod.spec.tolerations`.
    pub tolerations: Vec<Toleration>,

    /// Replaces the default, which spreads the instances over nodes and zones.
    /// See `kubectl explain pod.spec.topologySpreadConstraints`.
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,

    /// The name of the pods' PriorityClass.
    pub priority_class_name: Option<String>,

    /// Secrets with which to pull the images.
    pub image_pull_secrets: Vec<LocalObjectReference>,

    /// The pods' security context. See `kubectl explain pod.spec.securityContext`.
    pub security_context: Option<PodSecurityContext>,

    /// The security context of the `postgres` container.
    /// See `kubectl explain pod.spec.containers.securityContext`.
    pub container_security_context: Option<SecurityContext>,

    /// Annotations for the pods' ServiceAccount, such as those that grant a cloud identity. A change
    /// replaces the pods, since an identity is given only to new ones.
    pub service_account_annotations: BTreeMap<String, String>,

    /// More volumes. The names `data` and `pgkeel-*` are reserved. See `kubectl explain pod.spec.volumes`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub volumes: Vec<Volume>,

    /// Where the `postgres` container mounts those volumes.
    /// See `kubectl explain pod.spec.containers.volumeMounts`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["mountPath"]))]
    pub volume_mounts: Vec<VolumeMount>,

    /// More containers. See `kubectl explain pod.spec.containers`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub sidecars: Vec<Container>,
}
