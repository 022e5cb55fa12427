//! The two pods of a major upgrade. Each has a container of the new image, and one of the old that it calls on.

use pgkeel_common::agent::pod as layout;
use pgkeel_common::agent::pod::POD_NAME_LABEL;
use pgkeel_common::agent::upgrade::{InitdbOptions, PASSWORD_VARIABLE, ServerConfig, UpgradeRequest};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::names::{CLUSTER_LABEL, COMPONENT_LABEL, DATA_VOLUME};
use pgkeel_common::parameters;
use pgkeel_protocol::{Member, Ordinal};
use serde_json::{Value, json};

use super::mounts::Mounts;
use super::pod::{Release, node_preference, template};
use super::task_pod::{self, escape_dollars, task_pod_spec};
use super::{Object, major};
use crate::kind::Kind;
use crate::snapshot::ClusterSnapshot;

const OLD_CONTAINER: &str = "postgres-old";
/// Names the cluster.
pub(super) const UPGRADES_LABEL: &str = "pgkeel.dev/upgrades";

pub fn check_name(snapshot: &ClusterSnapshot) -> String {
    format!("{}-upgrade-check", snapshot.name())
}

pub fn conversion_name(snapshot: &ClusterSnapshot) -> String {
    format!("{}-upgrade", snapshot.name())
}

pub struct PodRenderer<'a> {
    pub snapshot: &'a ClusterSnapshot,
    pub old: &'a PgClusterSpec,
    pub new: &'a PgClusterSpec,
    pub release: Release,
}

impl PodRenderer<'_> {
    pub fn check(&self, primary: Ordinal) -> Object {
        let names = self.snapshot.names();
        // The password proves the server too, whoever has signed its certificate.
        let source = format!(
            "host={}.{} sslmode=require channel_binding=require connect_timeout=5",
            names.pod(primary),
            names.pods_service()
        );
        let scratch = json!({"name": DATA_VOLUME, "emptyDir": {}});
        let mut pod =
            self.pod(&check_name(self.snapshot), "check", &[format!("--source={source}")], scratch, primary);
        let password = json!({"secretKeyRef": {"name": names.superuser_secret(), "key": "password"}});
        push(
            &mut pod.body["spec"]["containers"][0]["env"],
            json!({"name": PASSWORD_VARIABLE, "valueFrom": password}),
        );
        // With the cluster's label, rules that keep the instances apart could leave it no node.
        let changes =
            json!({"metadata": {"labels": {CLUSTER_LABEL: null}}, "spec": {"priorityClassName": null}});
        json_patch::merge(&mut pod.body, &changes);
        pod
    }

    /// It has the cluster's label, so that the operator hears of its end at once.
    pub fn conversion(&self, last: Member, shape: &InitdbOptions) -> Object {
        let pvc = self.snapshot.names().pvc(last.ordinal);
        let data = json!({"name": DATA_VOLUME, "persistentVolumeClaim": {"claimName": pvc}});
        let flags = [format!("--copy={}", last.id), format!("--shape={}", json!(shape))];
        self.pod(&conversion_name(self.snapshot), "convert", &flags, data, last.ordinal)
    }

    /// It prefers the node of the instance `near`, which then has the new image, and keeps the PVC attached.
    fn pod(&self, name: &str, task: &str, flags: &[String], data: Value, near: Ordinal) -> Object {
        let snapshot = self.snapshot;
        let mut fields =
            template(snapshot.name(), &task_pod_spec(self.new.clone()), &self.release, &Mounts::default());
        let labels = json!({COMPONENT_LABEL: "upgrade", UPGRADES_LABEL: snapshot.name()});
        fields["metadata"]["labels"] = task_pod::labels(snapshot.name(), self.new, labels);
        let changes = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "affinity": {"podAntiAffinity": null},
            "topologySpreadConstraints": null,
        });
        let pod = &mut fields["spec"];
        json_patch::merge(pod, &changes);
        pod["affinity"]["podAffinity"] =
            node_preference(&[json!({POD_NAME_LABEL: snapshot.names().pod(near)})]);
        push(&mut pod["volumes"], data);

        let side = |spec: &PgClusterSpec| ServerConfig {
            major: major(spec),
            parameters: parameters::canonical(spec),
        };
        let order = format!("--order={}", json!(UpgradeRequest { old: side(self.old), new: side(self.new) }));
        let mut new = pod["containers"][0].take();
        json_patch::merge(&mut new, &json!({"ports": null, "readinessProbe": null, "livenessProbe": null}));
        let mut old = new.clone();
        new["command"] = json!([layout::BINARY, "upgrade", task]);
        new["args"] = flags.iter().chain([&order]).map(|flag| escape_dollars(flag)).collect();
        let serves = json!({"name": OLD_CONTAINER, "image": self.old.image, "command": [layout::BINARY, "upgrade", "serve"]});
        json_patch::merge(&mut old, &serves);
        pod["containers"] = json!([new, old]);
        Object::owned(snapshot, Kind::Pod, name, fields)
    }
}

fn push(list: &mut Value, item: Value) {
    if let Some(list) = list.as_array_mut() {
        list.push(item);
    }
}
