//! Renders the verification pod and its Secret from an instance's pod template. Pure.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use pgkeel_common::agent::backup::Location;
use pgkeel_common::agent::pod as layout;
use pgkeel_common::api::{BackupSettings, PgBackup, PgClusterSpec, Storage};
use pgkeel_common::names::{COMPONENT_LABEL, DATA_VOLUME};
use serde_json::{Value, json};

use crate::backup::journal::{BackupOrigin, Journal};
use crate::backup::pod::with_repository;
use crate::backup::snapshot::BackupSnapshot;
use crate::backup::stored;
use crate::kind::Kind;
use crate::render::pod::{Release, VERSION};
use crate::render::task_pod::{escape_dollars, forms_of};
use crate::render::{Object, controller, short_digest};
use crate::task::Journal as _;

/// Names the cluster. With the usual label, people and tools would count the pod among its instances.
const VERIFIES_LABEL: &str = "pgkeel.dev/verifies";
const LOCATION_VOLUME: &str = "pgkeel-location";
const LOCATION_DIR: &str = "/pgkeel-location";
const LOCATION_KEY: &str = "location.json";

/// Each pod has a new name, so that none meets the Secret or the PVC of the last.
pub fn name(backup: &PgBackup, number: u32) -> String {
    let stem: String = backup.name_any().replace('.', "-").chars().take(47).collect();
    format!("{}-verify-{}", stem.trim_end_matches('-'), short_digest(json!([backup.uid(), number])))
}

/// The forms of its pod, from the first choice on. `None` unless the backup is complete.
pub fn pods(backup: &PgBackup, name: &str, snapshot: &BackupSnapshot) -> Option<Vec<Object>> {
    let (stored, origin, cluster) = (stored(backup).ok()?, Journal::of(backup).origin?, &backup.spec.cluster);
    let file = format!("{LOCATION_DIR}/{LOCATION_KEY}");
    let command = json!([
        layout::BINARY,
        "verify",
        "--location",
        file,
        "--archive",
        stored.archive,
        "--backup",
        stored.id
    ]);
    let spec = spec(snapshot.spec.as_ref(), &origin);
    let release = Release {
        agent_image: snapshot.agent_image.clone(),
        version: VERSION,
        omits_ids: snapshot.omits_ids,
    };
    let mut fields =
        with_repository(cluster, spec.clone(), &origin.repository, &release, labels(backup), command)?;

    fields["metadata"]["ownerReferences"] = controller(Kind::PgBackup, &backup.name_any(), backup.uid());
    let changes = json!({
        // The account is there for its cloud identity, which has a token of its own.
        "automountServiceAccountToken": false,
        "serviceAccountName": snapshot.spec.as_ref().map(|_| &fields["spec"]["serviceAccountName"]),
    });
    let pod = &mut fields["spec"];
    json_patch::merge(pod, &changes);
    pod["volumes"].as_array_mut()?.extend([
        json!({"name": LOCATION_VOLUME, "secret": {"secretName": name}}),
        scratch(backup, &origin.storage),
    ]);

    let container = pod["containers"].get_mut(0)?;
    let parameters = origin.parameters.iter().map(|(name, value)| format!("--parameter={name}={value}"));
    let workers = snapshot.settings().and_then(BackupSettings::parallelism);
    let workers = workers.into_iter().flat_map(|count| ["--parallelism".to_owned(), count.to_string()]);
    let args: Vec<_> = parameters.map(|argument| escape_dollars(&argument)).chain(workers).collect();
    container["args"] = json!(args);
    let mount = json!({"name": LOCATION_VOLUME, "mountPath": LOCATION_DIR, "readOnly": true});
    container["volumeMounts"].as_array_mut()?.push(mount);
    Some(forms_of(&Object::new(Kind::Pod, name, fields), &spec))
}

/// It is created just after the pod, so that it can belong to it.
pub fn secret(backup: &PgBackup, pod: &Pod, location: &Location) -> Object {
    let owner = controller(Kind::Pod, &pod.name_any(), pod.uid());
    let fields = json!({"metadata": {"labels": labels(backup), "ownerReferences": owner}});
    let data = [(LOCATION_KEY.to_owned(), json!(location).to_string())];
    Object::new(Kind::Secret, &pod.name_any(), fields).with_data(data.into())
}

/// The cluster's settings as they are now, as far as they suit the backup.
fn spec(cluster: Option<&PgClusterSpec>, origin: &BackupOrigin) -> PgClusterSpec {
    let mut spec = cluster.cloned().unwrap_or_default();
    if cluster.is_none() || spec.major().map(|major| major.get()) != origin.major {
        spec.image = origin.image.clone();
        spec.postgres_version = origin.major.and_then(|major| major.try_into().ok());
    }
    spec
}

fn scratch(backup: &PgBackup, storage: &Storage) -> Value {
    let mut pvc =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage.size}}});
    json_patch::merge(&mut pvc, &json!({"storageClassName": storage.storage_class_name}));
    let template = json!({"metadata": {"labels": labels(backup)}, "spec": pvc});
    json!({"name": DATA_VOLUME, "ephemeral": {"volumeClaimTemplate": template}})
}

fn labels(backup: &PgBackup) -> Value {
    json!({COMPONENT_LABEL: "verification", VERIFIES_LABEL: backup.spec.cluster})
}
