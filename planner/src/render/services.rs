//! How clients and Kubernetes reach the instances, and where the agents agree.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use pgkeel_common::agent::NO_PRIMARY;
use pgkeel_common::agent::pod::{PEER_PORT, POD_NAME_LABEL, POSTGRES_PORT, PROBE_PORT};
use pgkeel_common::api::ServiceSettings;
use pgkeel_common::names::{CLUSTER_LABEL, ROLE_LABEL, ROLE_REPLICA};
use serde_json::{Value, json};

use super::{Object, selector};
use crate::kind::Kind;
use crate::snapshot::ClusterSnapshot;

pub const PORT_NAME: &str = "postgres";

/// One of the agent's ports: its name in the container, its number, and its protocol for a mesh.
pub type AgentPort = (&'static str, u16, &'static str);
pub const PROBE: AgentPort = ("pgkeel-probe", PROBE_PORT, "http");
const PEER: AgentPort = ("pgkeel-peer", PEER_PORT, "tcp");

fn service(
    snapshot: &ClusterSnapshot,
    name: &str,
    settings: &ServiceSettings,
    mut spec: ServiceSpec,
) -> Object {
    spec.ports = Some(vec![ServicePort {
        name: Some(PORT_NAME.into()),
        port: settings.port(),
        target_port: Some(IntOrString::Int(POSTGRES_PORT.into())),
        protocol: Some("TCP".into()),
        ..ServicePort::default()
    }]);
    spec.type_ = settings.kind.map(|kind| format!("{kind:?}"));
    let service =
        Object::owned(snapshot, Kind::Service, name, Service { spec: Some(spec), ..Service::default() });
    settings.annotations.iter().fold(service, |service, (key, value)| service.with_annotation(key, value))
}

/// The primary Service without its selector, which is the agents'.
pub fn primary(snapshot: &ClusterSnapshot, settings: &ServiceSettings) -> Object {
    let spec = ServiceSpec { publish_not_ready_addresses: Some(true), ..ServiceSpec::default() };
    service(snapshot, snapshot.name(), settings, spec)
}

/// The selector that the primary Service is created with. It matches no pod.
pub fn first_selector(snapshot: &ClusterSnapshot) -> Value {
    json!({CLUSTER_LABEL: snapshot.name(), POD_NAME_LABEL: NO_PRIMARY})
}

pub fn replica(snapshot: &ClusterSnapshot, settings: &ServiceSettings) -> Object {
    let labels = json!({CLUSTER_LABEL: snapshot.name(), ROLE_LABEL: ROLE_REPLICA});
    selecting(snapshot, &snapshot.names().replica_service(), settings, labels)
}

/// A Service that leads to the ready pods with these labels.
pub fn selecting(
    snapshot: &ClusterSnapshot,
    name: &str,
    settings: &ServiceSettings,
    labels: Value,
) -> Object {
    let mut service = service(snapshot, name, settings, ServiceSpec::default());
    service.body["spec"]["selector"] = labels;
    service
}

pub fn pods(snapshot: &ClusterSnapshot) -> Object {
    headless(snapshot, &snapshot.names().pods_service(), json!(selector(snapshot.name())), &[PROBE, PEER])
}

/// It declares every port of these pods, ready or not. A mesh passes no others.
pub fn headless(snapshot: &ClusterSnapshot, name: &str, labels: Value, more: &[AgentPort]) -> Object {
    let mut service = selecting(snapshot, name, &ServiceSettings::default(), labels);
    let spec = &mut service.body["spec"];
    let more = more.iter().map(|(name, port, protocol)| {
        json!({"name": name, "port": port, "targetPort": port, "protocol": "TCP", "appProtocol": protocol})
    });
    spec["ports"] = [spec["ports"][0].take()].into_iter().chain(more).collect();
    (spec["clusterIP"], spec["publishNotReadyAddresses"]) = ("None".into(), true.into());
    service
}

/// Every name under which a client may reach an instance or a pooler. `localhost` is for port forwarding.
pub fn dns_names(snapshot: &ClusterSnapshot, has_pooler: bool, cluster_domain: &str) -> Vec<String> {
    let (names, namespace) = (snapshot.names(), snapshot.namespace());
    [snapshot.name().to_owned(), names.replica_service(), format!("*.{}", names.pods_service())]
        .into_iter()
        .chain(has_pooler.then(|| names.pooler()))
        .flat_map(|host| {
            let within = format!("{host}.{namespace}");
            [host.clone(), within.clone(), format!("{within}.svc"), format!("{within}.svc.{cluster_domain}")]
        })
        .chain(["localhost".to_owned()])
        .collect()
}

/// The leader record's ConfigMap without its data, which is the agents'.
pub fn leader_record(snapshot: &ClusterSnapshot) -> Object {
    Object::unowned(snapshot, Kind::ConfigMap, &snapshot.names().leader_record(), json!({}))
}

pub fn disruption_budget(snapshot: &ClusterSnapshot) -> Object {
    disruption_budget_of(snapshot, snapshot.name(), json!(selector(snapshot.name())))
}

/// One pod may always go, even the only one, and so may any that is not ready: a drain must end.
pub fn disruption_budget_of(snapshot: &ClusterSnapshot, name: &str, labels: Value) -> Object {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        ..PodDisruptionBudgetSpec::default()
    };
    let budget = PodDisruptionBudget { spec: Some(spec), ..PodDisruptionBudget::default() };
    let mut budget = Object::owned(snapshot, Kind::PodDisruptionBudget, name, budget);
    budget.body["spec"]["selector"] = json!({"matchLabels": labels});
    budget
}
