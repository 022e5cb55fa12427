//! What others may add to the pods' template to ask for a restart. The policy `pgkeel-template` allows nothing else.
//!
//! The marks are kept in every later template. Dropping one would replace the pods again.

use k8s_openapi::api::core::v1::{Container, EnvVar};
use pgkeel_common::agent::pod::CONTAINER;
use pgkeel_common::annotations::{JOURNAL_VERSION, RESTART_MARKS, RestartMarks};
use serde_json::{Value, json};

use super::pod::DEFAULT_CONTAINER_ANNOTATION;
use crate::snapshot::ClusterSnapshot;

/// Reloader sets such a variable to a hash of the Secret or ConfigMap that has changed.
const RELOADER_PREFIX: &str = "STAKATER_";

pub fn find(snapshot: &ClusterSnapshot) -> Option<RestartMarks> {
    let Some(set) = &snapshot.stateful_set else { return RESTART_MARKS.get(snapshot.stored())? };
    let (template, pod) = (&set.spec.as_ref()?.template, snapshot.accepted_spec()?.pod);
    let mut annotations = template.metadata.as_ref()?.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| {
        !pod.annotations.contains_key(key)
            && key != DEFAULT_CONTAINER_ANNOTATION
            && !key.starts_with("pgkeel.dev/")
    });
    let variables = |container: &Container| {
        let sidecar = pod.sidecars.iter().find(|sidecar| sidecar.name == container.name);
        let given = if container.name == CONTAINER { Some(&pod.env) } else { sidecar?.env.as_ref() };
        let is_mark = |it: &&EnvVar| {
            it.name.starts_with(RELOADER_PREFIX) && given.into_iter().flatten().all(|own| own.name != it.name)
        };
        let marks: Vec<_> = container.env.iter().flatten().filter(is_mark).cloned().collect();
        (!marks.is_empty()).then(|| (container.name.clone(), marks))
    };
    let env = template.spec.as_ref()?.containers.iter().filter_map(variables).collect();
    Some(RestartMarks { version: JOURNAL_VERSION, annotations, env })
}

/// `template` with the StatefulSet's marks, where it has nothing of the same name.
pub fn added(snapshot: &ClusterSnapshot, mut template: Value) -> Value {
    let Some(RestartMarks { annotations, mut env, .. }) = find(snapshot) else { return template };
    for (key, value) in annotations {
        if template["metadata"]["annotations"].get(&key).is_none() {
            template["metadata"]["annotations"][key] = value.into();
        }
    }
    for container in template["spec"]["containers"].as_array_mut().into_iter().flatten() {
        let Some(mut marks) = container["name"].as_str().and_then(|name| env.remove(name)) else { continue };
        let own = container["env"].as_array().cloned().unwrap_or_default();
        marks.retain(|mark| own.iter().all(|it| it["name"] != *mark.name));
        container["env"] = own.into_iter().chain(marks.iter().map(|mark| json!(mark))).collect();
    }
    template
}
