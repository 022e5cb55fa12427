//! The template of a database pod.
//!
//! Raise [`VERSION`] with any change to what this renders for an existing spec. A cluster whose template has another
//! version keeps it until its spec needs a new one, so upgrading pgkeel restarts no database.

use kube::api::ObjectMeta;
use pgkeel_common::agent::pod::env;
use pgkeel_common::agent::{SUPERUSER, pod as layout};
use pgkeel_common::annotations::{AGENT_IMAGE, IDENTITY_DIGEST, OMITS_IDS, TEMPLATE_VERSION};
use pgkeel_common::api::{Flavor, PgClusterSpec, PodSettings};
use pgkeel_common::names::{CLUSTER_LABEL, COMPONENT_LABEL, COMPONENT_POOLER, DATA_VOLUME, Names};
use serde_json::{Value, json};

use super::mounts::Mounts;
use super::{digest, major, selector};
use crate::settings::Settings;

pub const VERSION: u32 = 2;

pub const DEFAULT_CONTAINER_ANNOTATION: &str = "kubectl.kubernetes.io/default-container";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// What a template takes from the release of pgkeel that rendered it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub agent_image: String,
    pub version: u32,
    /// The platform assigns the uid and the groups.
    pub omits_ids: bool,
}

impl Release {
    /// The one that is running.
    pub fn of(settings: &Settings) -> Self {
        Self { agent_image: settings.agent_image.clone(), version: VERSION, omits_ids: settings.omits_ids }
    }

    pub fn recorded_on(stored: &ObjectMeta) -> Option<Self> {
        Some(Self {
            agent_image: AGENT_IMAGE.get(stored)?,
            version: TEMPLATE_VERSION.get(stored)?,
            omits_ids: OMITS_IDS.get(stored).unwrap_or_default(),
        })
    }
}

pub fn template(cluster: &str, spec: &PgClusterSpec, release: &Release, mounts: &Mounts) -> Value {
    let pod = &spec.pod;
    let sidecars = pod.sidecars.iter().map(|sidecar| {
        let privileged =
            sidecar.security_context.as_ref().is_some_and(|context| context.privileged == Some(true));
        over(if privileged { json!({}) } else { json!({"securityContext": restricted()}) }, json!(sidecar))
    });
    let volumes = scratch(spec).map(|(name, _, source)| json!({"name": name, "emptyDir": source}));
    let uid = if spec.image.flavor() == Some(Flavor::Alpine) { 70 } else { 999 };
    let mut template = json!({
        "metadata": {
            "labels": over(json!(pod.labels), json!(selector(cluster))),
            "annotations": over(
                json!({DEFAULT_CONTAINER_ANNOTATION: layout::CONTAINER}),
                json!(pod.annotations),
            ),
        },
        "spec": {
            "serviceAccountName": Names(cluster).agent(),
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": layout::GRACE_SECONDS,
            "securityContext": pod_security(pod, (!release.omits_ids).then_some(uid)),
            "initContainers": [installer(spec, release)],
            "containers": join([database(cluster, spec, mounts)], sidecars),
            "volumes": join(volumes.chain(mounts.volumes()), pod.volumes.iter().map(|volume| json!(volume))),
            "affinity": affinity(pod, &[json!(selector(cluster))]),
            "topologySpreadConstraints": spread(pod, &json!(selector(cluster))),
            "nodeSelector": pod.node_selector,
            "tolerations": pod.tolerations,
            "priorityClassName": pod.priority_class_name,
            "imagePullSecrets": pod.image_pull_secrets,
        },
    });
    // A cloud's webhook gives an identity only to a pod that is being created.
    if release.version > 1 && !pod.service_account_annotations.is_empty() {
        let identity = digest(&json!(pod.service_account_annotations));
        template["metadata"]["annotations"][IDENTITY_DIGEST.key] = identity.into();
    }
    if spec.pooler.is_some() {
        exempt_poolers(&mut template["spec"]);
    }
    over(json!({}), template)
}

/// A hard rule about "the cluster's pods" means its instances. If it counted poolers, one could take an instance's node.
fn exempt_poolers(spec: &mut Value) {
    for list in [
        "/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        "/topologySpreadConstraints",
    ] {
        for rule in spec.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let names = |label: &str| rule["labelSelector"].to_string().contains(&json!(label).to_string());
            if names(CLUSTER_LABEL)
                && !names(COMPONENT_LABEL)
                && rule["whenUnsatisfiable"] != "ScheduleAnyway"
            {
                let expressions = &mut rule["labelSelector"]["matchExpressions"];
                let exemption =
                    json!({"key": COMPONENT_LABEL, "operator": "NotIn", "values": [COMPONENT_POOLER]});
                *expressions =
                    join(expressions.as_array().cloned().unwrap_or_default(), [exemption].into_iter());
            }
        }
    }
}

pub(super) fn pod_security(pod: &PodSettings, uid: Option<u32>) -> Value {
    let security = json!({
        "runAsNonRoot": true,
        "runAsUser": uid,
        "runAsGroup": uid,
        "fsGroup": uid,
        // Otherwise every mount walks the whole volume, and makes PGDATA group-writable.
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    over(security, json!(pod.security_context))
}

fn installer(spec: &PgClusterSpec, release: &Release) -> Value {
    json!({
        "name": layout::INIT_CONTAINER,
        "image": release.agent_image,
        "command": [layout::IMAGE_BINARY, "install", layout::BINARY],
        "volumeMounts": [{"name": "pgkeel-bin", "mountPath": layout::BINARY_DIR}],
        // The same as the database's, which keeps the pod's quality-of-service class and costs nothing more.
        "resources": spec.resources,
        "securityContext": container_security(&spec.pod),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

fn database(cluster: &str, spec: &PgClusterSpec, repositories: &Mounts) -> Value {
    let mut variables = vec![
        json!({"name": env::CLUSTER, "value": cluster}),
        downward(env::NAMESPACE, "metadata.namespace"),
        downward(env::POD, "metadata.name"),
        downward(env::NODE, "spec.nodeName"),
        json!({"name": "PGDATA", "value": format!("{}/{}", layout::DATA_DIR, major(spec))}),
        json!({"name": "PGHOST", "value": layout::RUN_DIR}),
        json!({"name": "PGUSER", "value": SUPERUSER}),
        json!({"name": "PSQL_HISTORY", "value": format!("{}/psql_history", layout::RUN_DIR)}),
    ];
    variables.retain(|ours| !spec.pod.env.iter().any(|theirs| ours["name"] == *theirs.name));
    let mounts = scratch(spec).map(|(name, path, _)| (name, path)).chain([(DATA_VOLUME, layout::DATA_DIR)]);
    let mounts = mounts
        .map(|(name, path)| json!({"name": name, "mountPath": path}))
        .chain(repositories.volume_mounts());
    let port = |name: &str, port: u16| json!({"name": name, "containerPort": port, "protocol": "TCP"});
    let get = |path: &str| json!({"path": path, "port": layout::PROBE_PORT});
    json!({
        "name": layout::CONTAINER,
        "image": spec.image,
        "command": [layout::BINARY, "run"],
        "env": join(variables, spec.pod.env.iter().map(|variable| json!(variable))),
        "ports": [
            port("postgres", layout::POSTGRES_PORT),
            port("pgkeel-probe", layout::PROBE_PORT),
            port("pgkeel-peer", layout::PEER_PORT),
        ],
        "volumeMounts": join(mounts, spec.pod.volume_mounts.iter().map(|mount| json!(mount))),
        "resources": spec.resources,
        "securityContext": container_security(&spec.pod),
        "readinessProbe": {
            "httpGet": get(layout::READINESS_PATH), "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 3,
        },
        "livenessProbe": {
            "httpGet": get(layout::LIVENESS_PATH), "periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": 6,
            "terminationGracePeriodSeconds": 1,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// A variable from one of the pod's own fields.
pub(super) fn downward(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Our `emptyDir` volumes: name, path and source. A user's mount at the same path takes the place of ours.
fn scratch(spec: &PgClusterSpec) -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    [
        ("pgkeel-bin", layout::BINARY_DIR, json!({})),
        ("pgkeel-run", layout::RUN_DIR, json!({})),
        ("pgkeel-tmp", "/tmp", json!({})),
        // The runtime's 64 MB is too little for parallel queries.
        ("pgkeel-shm", "/dev/shm", json!({"medium": "Memory"})),
    ]
    .into_iter()
    .filter(|(_, path, _)| {
        !spec.pod.volume_mounts.iter().any(|mount| mount.mount_path.trim_end_matches('/') == *path)
    })
}

fn restricted() -> Value {
    json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
}

pub(super) fn container_security(pod: &PodSettings) -> Value {
    let ours = over(restricted(), json!({"readOnlyRootFilesystem": true}));
    over(ours, json!(pod.container_security_context))
}

/// Preferences only, so that a cluster also runs on one node.
pub(super) fn spread(pod: &PodSettings, labels: &Value) -> Value {
    let across = |key| {
        json!({
            "maxSkew": 1,
            "topologyKey": key,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
        })
    };
    pod.topology_spread_constraints
        .as_ref()
        .map_or_else(|| json!([across(HOSTNAME_LABEL), across(ZONE_LABEL)]), |own| json!(own))
}

/// The scheduler ignores all spread preferences on nodes that have no zone. This holds there too.
pub(super) fn affinity(pod: &PodSettings, avoided: &[Value]) -> Value {
    let own = json!(pod.affinity);
    if pod.topology_spread_constraints.is_some() || own.get("podAntiAffinity").is_some() {
        return own;
    }
    over(json!({"podAntiAffinity": node_preference(avoided)}), own)
}

/// A preferred affinity, or anti-affinity, to the nodes of the pods with any of these sets of labels. Each weighs half as much
/// as the one before.
pub fn node_preference(labels: &[Value]) -> Value {
    let terms = labels.iter().enumerate().map(|(index, labels)| {
        let term = json!({"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": labels}});
        json!({"weight": 100 >> index, "podAffinityTerm": term})
    });
    json!({"preferredDuringSchedulingIgnoredDuringExecution": terms.collect::<Value>()})
}

/// `base` with each field that `fields` sets. Nulls are dropped.
pub(super) fn over(mut base: Value, fields: Value) -> Value {
    if !fields.is_null() {
        json_patch::merge(&mut base, &fields);
    }
    base
}

fn join(ours: impl IntoIterator<Item = Value>, theirs: impl Iterator<Item = Value>) -> Value {
    ours.into_iter().chain(theirs).collect()
}
