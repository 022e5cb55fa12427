//! A pod that has the repository's PVC and no other volume, so that it starts exactly if that can be mounted.

use pgkeel_common::agent::pod as layout;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::names::{COMPONENT_LABEL, TASK_LABEL};
use serde_json::json;

use super::Object;
use super::mounts::Mounts;
use super::pod::{Release, template};
use super::task_pod::task_pod_spec;
use crate::kind::Kind;
use crate::settings::Settings;
use crate::snapshot::ClusterSnapshot;

pub fn name(snapshot: &ClusterSnapshot) -> String {
    format!("{}-mount-check", snapshot.name())
}

/// It lacks the cluster's label, or rules that keep the instances apart would keep it off their nodes.
pub fn pod(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    settings: &Settings,
    pvc: &str,
    node: Option<&str>,
) -> Object {
    let mounts = Mounts { repository: Some(pvc.to_owned()), restore: None };
    let mut fields = template(snapshot.name(), &task_pod_spec(spec.clone()), &Release::of(settings), &mounts);
    let mut container = fields["spec"]["initContainers"][0].take();
    container["name"] = layout::CONTAINER.into();
    container["command"] = json!([layout::IMAGE_BINARY, "--version"]);
    container["volumeMounts"] = mounts.volume_mounts().into();
    let changes = json!({
        "metadata": {"labels": null},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "initContainers": null,
            "containers": [container],
            "volumes": mounts.volumes(),
            "affinity": {"podAffinity": null, "podAntiAffinity": null},
            "topologySpreadConstraints": null,
        },
    });
    json_patch::merge(&mut fields, &changes);
    if let Some(node) = node {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        fields["spec"]["affinity"]["nodeAffinity"] =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    }
    let mut pod = Object::owned(snapshot, Kind::Pod, &name(snapshot), fields);
    pod.body["metadata"]["labels"] = json!(spec.pod.labels);
    pod.body["metadata"]["labels"][COMPONENT_LABEL] = "mount-check".into();
    pod.body["metadata"]["labels"][TASK_LABEL] = snapshot.name().into();
    pod
}
