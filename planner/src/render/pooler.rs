//! The pooler's objects. Its StatefulSet owns the others, so deleting that removes them all.

use k8s_openapi::api::rbac::v1::Role;
use pgkeel_admission::validate::pooler_rules;
use pgkeel_common::agent::pod::{self as layout, env};
use pgkeel_common::agent::pooler::{self, Config};
use pgkeel_common::agent::{FORMAT, keys};
use pgkeel_common::annotations::POOLER_SPEC_DIGEST;
use pgkeel_common::api::{Image, PgClusterSpec, PodSettings, Pooler};
use pgkeel_common::names::{
    CLUSTER_LABEL, COMPONENT_LABEL, COMPONENT_POOLER, Names, ROLE_LABEL, ROLE_POOLER, ROLE_PRIMARY,
};
use pgkeel_common::parameters::pgbouncer;
use pgkeel_pki::Identity;
use serde_json::{Value, json};

use super::pod::{affinity, container_security, downward, over, pod_security, spread};
use super::{Object, access, digest, services, string_map};
use crate::certificates::Certificates;
use crate::kind::Kind;
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;

/// No image needs a user of its own.
const UID: u32 = 65_532;

fn selector(cluster: &str) -> Value {
    json!({CLUSTER_LABEL: cluster, COMPONENT_LABEL: COMPONENT_POOLER})
}

fn pod_settings(spec: &PgClusterSpec, pooler: &Pooler) -> PodSettings {
    let mut pod = PodSettings::from(pooler.pod.clone());
    if pod.image_pull_secrets.is_empty() {
        pod.image_pull_secrets.clone_from(&spec.pod.image_pull_secrets);
    }
    pod
}

/// A digest of all in the spec that needs new pods. No release of pgkeel changes it, so an upgrade restarts none.
pub fn spec_digest(spec: &PgClusterSpec, pooler: &Pooler) -> String {
    let at_start = pgbouncer::AT_START.map(|name| pgbouncer::read(name, pooler.parameters.get(name)?).ok());
    digest(&json!([pooler.mode, pooler.image(), pooler.resources, pod_settings(spec, pooler), at_start]))
}

pub fn template(cluster: &str, spec: &PgClusterSpec, pooler: &Pooler, settings: &Settings) -> Value {
    let pod = &pod_settings(spec, pooler);
    let binary = json!({"name": "pgkeel-bin", "mountPath": layout::BINARY_DIR});
    let get = |path: &str| json!({"path": path, "port": layout::PROBE_PORT});
    let common = json!({
        "resources": pooler.resources,
        "securityContext": container_security(pod),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let installer = json!({
        "name": layout::INIT_CONTAINER,
        "image": settings.agent_image,
        "command": [layout::IMAGE_BINARY, "install", layout::BINARY],
        "volumeMounts": [binary],
    });
    let container = json!({
        "name": pooler::CONTAINER,
        "image": pooler.image().map_or(settings.pooler_image.as_str(), Image::as_str),
        "command": [layout::BINARY, "pooler"],
        "env": [
            {"name": env::CLUSTER, "value": cluster},
            {"name": pooler::MODE_VARIABLE, "value": pooler.mode},
            downward(env::NAMESPACE, "metadata.namespace"),
            downward(env::POD, "metadata.name"),
        ],
        "ports": [
            {"name": services::PORT_NAME, "containerPort": layout::POSTGRES_PORT, "protocol": "TCP"},
            {"name": "pgkeel-probe", "containerPort": layout::PROBE_PORT, "protocol": "TCP"},
        ],
        "volumeMounts": [binary, {"name": "pgkeel-run", "mountPath": pooler::RUN_DIR}],
        "readinessProbe": {
            "httpGet": get(layout::READINESS_PATH), "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 2,
        },
        "livenessProbe": {
            "httpGet": get(layout::LIVENESS_PATH), "periodSeconds": 2, "timeoutSeconds": 3, "failureThreshold": 5,
            "terminationGracePeriodSeconds": 1,
        },
    });
    let annotations = json!({
        "kubectl.kubernetes.io/default-container": pooler::CONTAINER,
        POOLER_SPEC_DIGEST.key: spec_digest(spec, pooler),
    });
    // A drain of the primary's node would end the sessions of a pooler beside it.
    let avoided = [selector(cluster), json!({CLUSTER_LABEL: cluster, ROLE_LABEL: ROLE_PRIMARY})];
    let template = json!({
        "metadata": {
            "labels": over(json!(pod.labels), selector(cluster)),
            "annotations": over(annotations, json!(pod.annotations)),
        },
        "spec": {
            "serviceAccountName": Names(cluster).pooler(),
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": pooler::GRACE_SECONDS,
            "securityContext": pod_security(pod, (!settings.omits_ids).then_some(UID)),
            "initContainers": [over(over(json!({}), common.clone()), installer)],
            "containers": [over(over(json!({}), common), container)],
            "volumes": [
                {"name": "pgkeel-bin", "emptyDir": {}},
                {"name": "pgkeel-run", "emptyDir": {"medium": "Memory"}},
            ],
            "affinity": affinity(pod, &avoided),
            "topologySpreadConstraints": spread(pod, &selector(cluster)),
            "nodeSelector": pod.node_selector,
            "tolerations": pod.tolerations,
            "priorityClassName": pod.priority_class_name,
            "imagePullSecrets": pod.image_pull_secrets,
        },
    });
    over(json!({}), template)
}

/// Kubernetes replaces its pods one at a time, each after the last is ready.
pub fn stateful_set(snapshot: &ClusterSnapshot, count: u16, template: Value) -> Object {
    let name = snapshot.names().pooler();
    let spec = json!({
        "replicas": count,
        "serviceName": name,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector(snapshot.name())},
        "template": template,
    });
    Object::owned(snapshot, Kind::StatefulSet, &name, json!({"spec": spec}))
}

/// All but the StatefulSet and the Secret.
pub fn objects(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> [Object; 5] {
    let (name, labels) = (snapshot.names().pooler(), selector(snapshot.name()));
    let routed = over(labels.clone(), json!({ROLE_LABEL: ROLE_POOLER}));
    let role = Role { rules: Some(access::pooler_rules(snapshot)), ..Role::default() };
    [
        Object::owned(snapshot, Kind::ServiceAccount, &name, json!({})),
        Object::owned(snapshot, Kind::Role, &name, role),
        access::role_binding(snapshot, &name),
        services::selecting(snapshot, &name, &spec.services.pooler, routed),
        services::disruption_budget_of(snapshot, &name, labels),
    ]
    .map(|object| dependent(snapshot, object))
}

/// It declares the port of the metrics, which the pooler's own Service must not put behind a load balancer.
pub fn pods_service(snapshot: &ClusterSnapshot) -> Object {
    let (name, labels) = (snapshot.names().pooler_pods_service(), selector(snapshot.name()));
    dependent(snapshot, services::headless(snapshot, &name, labels, &[services::PROBE]))
}

/// It holds no password, and no key that an agent or a standby has.
pub fn secret(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    pooler: &Pooler,
    instances: u16,
    certificates: &Certificates,
    provided: Option<&pgkeel_common::agent::ServerCertificate>,
) -> Option<Object> {
    let config = Config {
        version: FORMAT,
        hold_seconds: pooler.hold_seconds(),
        instances,
        connections: pgbouncer::total_connections(spec, pooler),
        parameters: pgbouncer::effective(spec, pooler),
        hba: pooler_rules(spec),
    };
    let theirs = provided.map(|it| Identity { certificate: it.chain.clone(), key: it.key.clone() });
    let (server, client) = (theirs.or(certificates.server.clone())?, certificates.pooler.as_ref()?);
    let data = string_map([
        (keys::CONFIG, &json!(config).to_string()),
        (keys::CA, &certificates.bundle()),
        (keys::SERVER_CERT, &server.certificate),
        (keys::SERVER_KEY, &server.key),
        (pooler::keys::SERVER_CA, &(certificates.bundle() + provided.map_or("", |it| &it.authorities))),
        (pooler::keys::CLIENT_CERT, &client.certificate),
        (pooler::keys::CLIENT_KEY, &client.key),
    ]);
    let secret = Object::unowned(snapshot, Kind::Secret, &snapshot.names().pooler(), json!({}));
    Some(dependent(snapshot, secret.with_data(data)))
}

/// With no controller, it is ours by its label.
fn dependent(snapshot: &ClusterSnapshot, mut object: Object) -> Object {
    let (name, set) = (snapshot.names().pooler(), Kind::StatefulSet);
    let uid = snapshot.object(set, &name).and_then(|set| set.metadata.uid.clone()).unwrap_or_default();
    object.body["metadata"]["ownerReferences"] = json!([{"apiVersion": set.resource().api_version, "kind": set.to_string(), "name": name, "uid": uid}]);
    object
}
