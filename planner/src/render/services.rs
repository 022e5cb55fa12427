//! How clients and Kubernetes reach the instances, and where the agents agree.

use pgkeel_common::agent::NO_PRIMARY;
use pgkeel_common::agent::pod::{POD_NAME_LABEL, POSTGRES_PORT};
use pgkeel_common::api::ServiceSettings;
use pgkeel_common::names::{CLUSTER_LABEL, ROLE_LABEL, ROLE_REPLICA};
use serde_json::{Value, json};

use super::{Object, selector};
use crate::kind::Kind;
use crate::world::World;

pub const PORT_NAME: &str = "postgres";

fn service(world: &World, name: &str, settings: &ServiceSettings, mut spec: Value) -> Object {
    spec["ports"] =
        json!([{"name": PORT_NAME, "port": settings.port(), "targetPort": POSTGRES_PORT, "protocol": "TCP"}]);
    if let Some(kind) = settings.kind {
        spec["type"] = json!(kind);
    }
    let service = Object::owned(world, Kind::Service, name, json!({"spec": spec}));
    settings.annotations.iter().fold(service, |service, (key, value)| service.with_annotation(key, value))
}

/// The primary Service without its selector, which is the agents'.
pub fn primary(world: &World, settings: &ServiceSettings) -> Object {
    service(world, world.name(), settings, json!({"publishNotReadyAddresses": true}))
}

/// The selector that the primary Service is created with. It matches no pod.
pub fn first_selector(world: &World) -> Value {
    json!({CLUSTER_LABEL: world.name(), POD_NAME_LABEL: NO_PRIMARY})
}

pub fn replica(world: &World, settings: &ServiceSettings) -> Object {
    let selector = json!({CLUSTER_LABEL: world.name(), ROLE_LABEL: ROLE_REPLICA});
    service(world, &world.names().replica_service(), settings, json!({"selector": selector}))
}

pub fn pods(world: &World) -> Object {
    let spec =
        json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector(world.name())});
    service(world, &world.names().pods_service(), &ServiceSettings::default(), spec)
}

/// Every name under which a client may reach an instance. `localhost` is for port forwarding.
pub fn dns_names(world: &World, cluster_domain: &str) -> Vec<String> {
    let (names, namespace) = (world.names(), world.namespace());
    [world.name().to_owned(), names.replica_service(), format!("*.{}", names.pods_service())]
        .iter()
        .flat_map(|host| {
            let within = format!("{host}.{namespace}");
            [host.clone(), within.clone(), format!("{within}.svc"), format!("{within}.svc.{cluster_domain}")]
        })
        .chain(["localhost".to_owned()])
        .collect()
}

/// The leader record's ConfigMap without its data, which is the agents'.
pub fn leader_record(world: &World) -> Object {
    Object::kept(world, Kind::ConfigMap, &world.names().leader_record(), json!({}))
}

/// One instance may always go, even the only one, and so may any that is not ready: a drain must end.
pub fn disruption_budget(world: &World) -> Object {
    let spec = json!({
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": selector(world.name())},
    });
    Object::owned(world, Kind::PodDisruptionBudget, world.name(), json!({"spec": spec}))
}
