//! How clients reach a cluster: its Services, its NetworkPolicies, and the certificate that it shows.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::agent::pod::POSTGRES_PORT;

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Services {
    /// The Service with the cluster's name, which leads to the primary.
    pub primary: ServiceSettings,

    /// The Service that leads to the streaming standbys.
    pub replica: ServiceSettings,

    /// The Service that leads to the pooler, if there is one.
    pub pooler: ServiceSettings,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSettings {
    /// ClusterIP, the default; NodePort; or LoadBalancer.
    #[serde(rename = "type")]
    pub kind: Option<ServiceType>,

    /// The port that clients connect to. The default is 5432.
    pub port: Option<i32>,

    /// Annotations for the Service, such as those of a cloud's load balancer.
    /// Keys under pgkeel.dev/ are reserved.
    pub annotations: BTreeMap<String, String>,
}

impl ServiceSettings {
    pub fn port(&self) -> i32 {
        self.port.unwrap_or(POSTGRES_PORT.into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkPolicySettings {
    /// Who may connect to PostgreSQL and to the pooler. An empty list admits nobody.
    /// See `kubectl explain networkpolicy.spec.ingress.from`.
    pub clients: Vec<NetworkPolicyPeer>,

    /// Who may read the metrics, in the same form. The default is anybody, and an empty list admits nobody.
    pub monitoring: Option<Vec<NetworkPolicyPeer>>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with the keys `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes them.
    /// Without it, pgkeel makes a certificate and renews it.
    pub server_secret_ref: Option<ServerSecretRef>,

    /// Where the root of that certificate's chain is, if its own Secret lacks `ca.crt`.
    pub ca_secret_ref: Option<CaSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerSecretRef {
    /// The name of a Secret in the cluster's namespace.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaSecretRef {
    /// The name of a Secret in the cluster's namespace.
    pub name: String,

    /// The key that holds the certificates. The default is `ca.crt`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl CaSecretRef {
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or("ca.crt")
    }
}
