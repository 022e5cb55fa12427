//! A pod that is like an instance, and runs one command with the cluster's repository at hand. Pure.

use kube::ResourceExt;
use pgkeel_common::api::{PgCluster, PgClusterSpec, Repository};
use pgkeel_common::names::{COMPONENT_LABEL, DATA_VOLUME};
use serde_json::{Value, json};

use crate::kind::Kind;
use crate::render::mounts::Mounts;
use crate::render::pod::{Release, node_preference, template};
use crate::render::selector;
use crate::render::task_pod::{self, task_pod_spec};

/// For how long a listing's pod waits to be used, should nobody delete it.
const LISTING_SECONDS: u32 = 900;

/// It still needs the data volume.
pub(super) fn with_repository(
    cluster: &str,
    spec: PgClusterSpec,
    repository: &Repository,
    release: &Release,
    labels: Value,
    command: Value,
) -> Option<Value> {
    let pvc = repository.pvc().map(str::to_owned);
    // A PVC that only one node can attach is where the instances are.
    let near = pvc.as_ref().map(|_| node_preference(&[json!(selector(cluster))]));
    let mounts = Mounts { repository: pvc, ..Mounts::default() };
    let labels = task_pod::labels(cluster, &spec, labels);
    let mut fields = template(cluster, &task_pod_spec(spec), release, &mounts);
    fields["metadata"]["labels"] = labels;
    let changes = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "affinity": {"podAffinity": null, "podAntiAffinity": null},
        "topologySpreadConstraints": null,
        "priorityClassName": null,
    });
    let pod = &mut fields["spec"];
    json_patch::merge(pod, &changes);
    json_patch::merge(pod, &json!({"affinity": {"podAffinity": near}}));
    let changes = json!({"command": command, "args": null, "ports": null, "readinessProbe": null, "livenessProbe": null});
    json_patch::merge(pod["containers"].get_mut(0)?, &changes);
    Some(fields)
}

/// An idle pod in which the plugin lists the backups of a cluster that has no running instance.
pub fn for_listing(cluster: &PgCluster, release: &Release) -> Option<Value> {
    let (name, repository) = (cluster.name_any(), &cluster.spec.backup.as_ref()?.repository);
    let command = json!(["sleep", LISTING_SECONDS.to_string()]);
    let labels = json!({COMPONENT_LABEL: "listing"});
    let mut fields = with_repository(&name, cluster.spec.clone(), repository, release, labels, command)?;
    let owner = json!({"apiVersion": Kind::PgCluster.resource().api_version, "kind": Kind::PgCluster.to_string(),
        "name": name, "uid": cluster.uid()});
    let metadata = &mut fields["metadata"];
    metadata["generateName"] = json!(format!("{name}-backups-"));
    metadata["ownerReferences"] = json!([owner]);
    let changes = json!({"activeDeadlineSeconds": LISTING_SECONDS, "terminationGracePeriodSeconds": 1});
    json_patch::merge(&mut fields["spec"], &changes);
    fields["spec"]["volumes"].as_array_mut()?.push(json!({"name": DATA_VOLUME, "emptyDir": {}}));
    Some(fields)
}
