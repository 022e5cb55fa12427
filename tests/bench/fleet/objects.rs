//! What Kubernetes and the agents would write for a cluster, at its real size. No I/O.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use pgkeel_common::{
    agent::{
        REPORT_ANNOTATION, TERM_ANNOTATION,
        pod::{CONTAINER, POD_NAME_LABEL},
        record,
    },
    names::{DATA_VOLUME, Names, ROLE_LABEL, ROLE_PRIMARY, ROLE_REPLICA},
};
use pgkeel_protocol::Ordinal;
use pgkeel_tests::prelude::*;

pub const INSTANCES: [Ordinal; 3] = [Ordinal(0), Ordinal(1), Ordinal(2)];
const PRIMARY: Ordinal = INSTANCES[0];
const CLASS: &str = "simulated";
const UNRELATED_BYTES: usize = 64 << 10;

pub fn storage_class() -> Value {
    json!({
        "metadata": {"name": CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "pgkeel.dev/simulated",
        "allowVolumeExpansion": true,
    })
}

/// Each ordinal has a node, in a zone of its own.
pub fn node(ordinal: Ordinal) -> Value {
    let labels = json!({"topology.kubernetes.io/zone": format!("zone-{ordinal}")});
    json!({"metadata": {"name": format!("node-{ordinal}"), "labels": labels}})
}

pub fn cluster(name: &str) -> Value {
    as_applied(json!({
        "apiVersion": "pgkeel.dev/v1",
        "kind": "PgCluster",
        "metadata": {"name": name},
        "spec": {
            "replicas": INSTANCES.len(),
            "image": "postgres:17",
            "storage": {"size": "10Gi"},
            "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}},
            "parameters": {"max_connections": 200},
        },
    }))
}

/// A large Secret and a large ConfigMap that are none of ours.
pub fn unrelated(name: &str) -> (Value, Value) {
    let text: String = name.chars().cycle().take(UNRELATED_BYTES).collect();
    let holding =
        |content: Value| as_applied(json!({"metadata": {"name": name}, "data": {"content": content}}));
    (holding(json!(ByteString(text.clone().into_bytes()))), holding(json!(text)))
}

/// `kubectl apply` keeps a copy of the whole object in its metadata.
fn as_applied(mut object: Value) -> Value {
    let copy = object.to_string();
    object["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": copy});
    object
}

fn names(set: &Value) -> Names<'_> {
    Names(text(&set["metadata"]["name"]))
}

fn revision(set: &Value) -> String {
    format!("{}-6d5f8c7b9d", names(set).0)
}

fn now() -> Time {
    Time(Timestamp::now())
}

fn merged(mut base: Value, fields: Value) -> Value {
    json_patch::merge(&mut base, &fields);
    base
}

pub fn claim(set: &Value, ordinal: Ordinal) -> Value {
    let template = &set["spec"]["volumeClaimTemplates"][0];
    let annotations = json!({
        "pv.kubernetes.io/bind-completed": "yes",
        "pv.kubernetes.io/bound-by-controller": "yes",
        "volume.kubernetes.io/selected-node": format!("node-{ordinal}"),
        "volume.kubernetes.io/storage-provisioner": "pgkeel.dev/simulated",
    });
    let labels = &set["spec"]["selector"]["matchLabels"];
    let fields = json!({
        "metadata": {"name": names(set).pvc(ordinal), "labels": labels, "annotations": annotations},
        "spec": {"volumeName": format!("pvc-{}-{ordinal}", text(&set["metadata"]["uid"]))},
    });
    merged(template.clone(), fields)
}

pub fn bound(claim: &Value) -> Value {
    let spec = &claim["spec"];
    json!({"status": {"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"]}})
}

pub fn pod(set: &Value, ordinal: Ordinal) -> Value {
    let (names, template) = (names(set), &set["spec"]["template"]);
    let name = names.pod(ordinal);
    let data = json!({"name": DATA_VOLUME, "persistentVolumeClaim": {"claimName": names.pvc(ordinal)}});
    let volumes: Vec<_> = items(&template["spec"]["volumes"]).iter().cloned().chain([data]).collect();
    let fields = json!({
        "metadata": {
            "name": name,
            "labels": {
                POD_NAME_LABEL: name,
                "apps.kubernetes.io/pod-index": ordinal.to_string(),
                "controller-revision-hash": revision(set),
            },
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "StatefulSet", "name": names.0, "uid": set["metadata"]["uid"],
                "controller": true, "blockOwnerDeletion": true,
            }],
        },
        "spec": {
            "hostname": name,
            "subdomain": names.pods_service(),
            "nodeName": format!("node-{ordinal}"),
            "volumes": volumes,
        },
    });
    merged(template.clone(), fields)
}

pub fn running(pod: &Value) -> Value {
    let digest = text(&pod["metadata"]["ownerReferences"][0]["uid"]).replace('-', "").repeat(2);
    let status = |container: &Value, state: Value| {
        let mounts = items(&container["volumeMounts"]);
        json!([{
            "name": container["name"],
            "image": container["image"],
            "imageID": format!("{}@sha256:{digest}", text(&container["image"])),
            "containerID": format!("containerd://{digest}"),
            "ready": true,
            "started": state.get("running").is_some(),
            "restartCount": 0,
            "state": state,
            "resources": container["resources"],
            "allocatedResources": container["resources"]["requests"],
            "user": {"linux": {"uid": 999, "gid": 999, "supplementalGroups": [999]}},
            "volumeMounts": mounts,
        }])
    };
    let ended = json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now(), "finishedAt": now()}});
    json!({"status": {
        "phase": "Running",
        "conditions": conditions(true),
        "hostIP": "192.0.2.1",
        "hostIPs": [{"ip": "192.0.2.1"}],
        "podIP": "198.51.100.1",
        "podIPs": [{"ip": "198.51.100.1"}],
        "startTime": now(),
        "initContainerStatuses": status(&pod["spec"]["initContainers"][0], ended),
        "containerStatuses": status(&pod["spec"]["containers"][0], json!({"running": {"startedAt": now()}})),
    }})
}

/// The cause alternates, so that each crash changes the cluster's status.
pub fn crashed(restarts: u32) -> Value {
    let reason = if restarts.is_multiple_of(2) { "Error" } else { "OOMKilled" };
    let container = json!({
        "name": CONTAINER,
        "image": "postgres:17",
        "imageID": "",
        "ready": false,
        "restartCount": restarts,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "reason": reason}},
    });
    json!({"status": {"conditions": conditions(false), "containerStatuses": [container]}})
}

fn conditions(ready: bool) -> [Value; 5] {
    let always = |type_| (type_, true);
    let all = [
        always("PodReadyToStartContainers"),
        always("Initialized"),
        ("Ready", ready),
        ("ContainersReady", ready),
        always("PodScheduled"),
    ];
    all.map(|(type_, holds)| {
        let status = if holds { "True" } else { "False" };
        json!({"type": type_, "status": status, "lastTransitionTime": now()})
    })
}

pub fn rolled_out(set: &Value) -> Value {
    let (count, revision) = (INSTANCES.len(), revision(set));
    json!({"status": {
        "observedGeneration": set["metadata"]["generation"],
        "replicas": count, "readyReplicas": count, "availableReplicas": count,
        "currentReplicas": count, "updatedReplicas": count,
        "currentRevision": revision, "updateRevision": revision,
    }})
}

fn id(ordinal: Ordinal) -> String {
    format!("{:016x}", 0x5eed_0000_0000_u64 + u64::from(ordinal.0))
}

pub fn leader_record() -> Value {
    let [primary, first, second] = INSTANCES.map(|ordinal| json!({"ordinal": ordinal, "id": id(ordinal)}));
    let content = json!({
        "version": 1, "system": "7451234567890123456", "serial": 4, "term": 1, "timeline": 1,
        "durability": "Preferred", "lead": {"primary": primary}, "voters": [first, second],
    });
    json!({"data": {record::KEY: content.to_string()}})
}

pub fn routed(names: Names) -> Value {
    json!({
        "metadata": {"annotations": {TERM_ANNOTATION: "1"}},
        "spec": {"selector": {POD_NAME_LABEL: names.pod(PRIMARY)}},
    })
}

/// What an agent says once this version of its Secret is in force.
pub fn reported(ordinal: Ordinal, applied: &str, elected: &Value) -> Value {
    let mut report = json!({
        "version": 1, "agentVersion": env!("CARGO_PKG_VERSION"), "id": id(ordinal),
        "state": "Streaming", "term": 1, "applied": applied,
    });
    let mut role = ROLE_REPLICA;
    if ordinal == PRIMARY {
        (role, report["state"]) = (ROLE_PRIMARY, json!("Primary"));
        report["elections"] = json!([{
            "term": 1, "cause": "NewCluster", "proven": true, "position": {"timeline": 1, "lsn": "0/1500000"},
            "detectMillis": 0, "electMillis": 100, "promoteMillis": 100, "endedAt": elected,
        }]);
    }
    json!({"metadata": {"labels": {ROLE_LABEL: role}, "annotations": {REPORT_ANNOTATION: report.to_string()}}})
}
