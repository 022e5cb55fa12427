//! What a Kubegres resource says about its pods.

use pgkeel_common::names::CLUSTER_LABEL;
use serde_json::{Value, json};

use super::Fields;
use super::draft::Draft;
use super::passwords::{self, KnownPasswords};
use crate::kubegres::{Kubegres, NAME_LABEL, REPLICATION_PASSWORD, SUPERUSER_PASSWORD};

/// Read only by the stock image's entrypoint, when it makes a new database.
const FIRST_START: [&str; 5] = [
    "POSTGRES_USER",
    "POSTGRES_DB",
    "POSTGRES_INITDB_ARGS",
    "POSTGRES_INITDB_WALDIR",
    "POSTGRES_HOST_AUTH_METHOD",
];
/// Annotations with which tools track the old resource. kubectl's holds all of it, passwords included.
const TOOL_ANNOTATIONS: [&str; 5] =
    ["kubectl.kubernetes.io/", "helm.sh/", "argoproj.io/", "fluxcd.io/", "kapp.k14s.io/"];

pub fn copy_to(kubegres: &Kubegres, passwords: &KnownPasswords, fields: &mut Fields, draft: &mut Draft) {
    for side in ["limits", "requests"] {
        draft.set(&format!("spec.resources.{side}"), &["resources", side], fields.take(&["resources", side]));
    }
    draft.set("spec.imagePullSecrets", &["pod", "imagePullSecrets"], fields.take(&["imagePullSecrets"]));
    draft.set(
        "spec.scheduler.tolerations",
        &["pod", "tolerations"],
        fields.take(&["scheduler", "tolerations"]),
    );
    let mut affinity = fields.take(&["scheduler", "affinity"]);
    retarget(&mut affinity, kubegres.name(), draft.name());
    draft.set("spec.scheduler.affinity", &["pod", "affinity"], affinity);
    for context in ["securityContext", "containerSecurityContext"] {
        for (key, value) in fields.take(&[context]).as_object().into_iter().flatten() {
            draft.set(&format!("spec.{context}.{key}"), &["pod", context, key], value.clone());
        }
    }
    env(&fields.take(&["env"]), passwords, draft);
    volumes(fields, draft);
    metadata(&kubegres.0["metadata"], passwords, draft);
}

/// Terms about the old resource's own pods become terms about the new cluster's.
fn retarget(value: &mut Value, old: &str, new: &str) {
    if value["key"] == NAME_LABEL && value["values"] == json!([old]) {
        value["key"] = json!(CLUSTER_LABEL);
        value["values"] = json!([new]);
    }
    if let Some(labels) = value.get_mut("matchLabels").and_then(Value::as_object_mut)
        && labels.get(NAME_LABEL).is_some_and(|name| name == old)
    {
        labels.remove(NAME_LABEL);
        labels.insert(CLUSTER_LABEL.to_owned(), json!(new));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| retarget(item, old, new)),
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(key, _)| !matches!(key.as_str(), "nodeAffinity" | "namespaceSelector"))
            .for_each(|(_, field)| retarget(field, old, new)),
        _ => {}
    }
}

fn named(list: &Value) -> impl Iterator<Item = (&str, &Value)> {
    list.as_array().into_iter().flatten().map(|item| (item["name"].as_str().unwrap_or_default(), item))
}

fn env(variables: &Value, passwords: &KnownPasswords, draft: &mut Draft) {
    for (name, variable) in named(variables) {
        let about = format!("spec.env, {name}");
        let literal = &variable["value"];
        if [SUPERUSER_PASSWORD, REPLICATION_PASSWORD].contains(&name) {
            continue;
        } else if FIRST_START.contains(&name) {
            draft.note(
                about,
                "not needed, because it acts only at the first start. Its effect is in the copied data.",
            );
        } else if !literal.is_null()
            && (passwords::is_secret_name(name) || literal.as_str().is_none_or(|text| passwords.covers(text)))
        {
            draft.note(about, "left out, because it may hold a password. If PostgreSQL needs it, add it to spec.pod.env, from a Secret.");
        } else {
            draft.append(&about, &["pod", "env"], variable.clone());
        }
    }
}

fn volumes(fields: &mut Fields, draft: &mut Draft) {
    for (name, _) in named(&fields.take(&["volume", "volumeClaimTemplates"])) {
        draft.note(
            format!("spec.volume.volumeClaimTemplates, {name}"),
            "left out, because an instance has one PVC. Move any tablespace on it into the data volume first.",
        );
    }
    for (name, volume) in named(&fields.take(&["volume", "volumes"])) {
        let about = format!("spec.volume.volumes, {name}");
        if volume["persistentVolumeClaim"].is_null() {
            draft.append(&about, &["pod", "volumes"], volume.clone());
        } else {
            draft.note(about, "left out, because the old pods still use this PVC. Add it to spec.pod.volumes after the cutover.");
        }
    }
    for (name, mount) in named(&fields.take(&["volume", "volumeMounts"])) {
        draft.append(&format!("spec.volume.volumeMounts, {name}"), &["pod", "volumeMounts"], mount.clone());
    }
}

/// Kubegres copies its resource's annotations to the pods, and not its labels.
fn metadata(metadata: &Value, passwords: &KnownPasswords, draft: &mut Draft) {
    for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
        let about = format!("metadata.annotations, {key}");
        if TOOL_ANNOTATIONS.iter().any(|tool| key.contains(tool)) {
            continue;
        } else if passwords::is_secret_name(key) || value.as_str().is_none_or(|text| passwords.covers(text)) {
            draft.note(
                about,
                "left out, because it may hold a password. Add it to spec.pod.annotations by hand.",
            );
        } else {
            draft.set(&about, &["pod", "annotations", key], value.clone());
        }
    }
    if metadata["labels"].as_object().is_some_and(|labels| !labels.is_empty()) {
        draft.note(
            "metadata.labels",
            "left out, so that no tool takes the new cluster for its own. Add those that you need.",
        );
    }
}
