//! What a database pod's token may do. A superuser can read that token, so everything is by name.
//! The chart's admission policies narrow the writes to single fields.

use pgkeel_common::api::{MAX_REPLICAS, PgClusterSpec};
use pgkeel_protocol::Ordinal;
use serde_json::json;

use super::Object;
use crate::kind::Kind;
use crate::world::{Found, World};

pub fn service_account(world: &World, spec: &PgClusterSpec) -> Object {
    let fields = json!({"metadata": {"annotations": spec.pod.service_account_annotations}});
    Object::owned(world, Kind::ServiceAccount, &world.names().agent(), fields)
}

pub fn role(world: &World) -> Object {
    const READ: &[&str] = &["get", "list", "watch"];
    const WRITE: &[&str] = &["get", "list", "watch", "patch"];
    let names = world.names();
    let ordinals = || (0..).map(Ordinal).take(MAX_REPLICAS.unsigned_abs() as usize);
    let rules = [
        (Kind::Secret, vec![names.agent()], READ),
        (Kind::ConfigMap, vec![names.leader_record()], WRITE),
        (Kind::Service, vec![world.name().to_owned()], WRITE),
        (Kind::Pod, ordinals().map(|ordinal| names.pod(ordinal)).collect(), WRITE),
        (Kind::PersistentVolumeClaim, ordinals().map(|ordinal| names.claim(ordinal)).collect(), &["get"]),
    ];
    let mut rules: Vec<_> = rules
        .into_iter()
        .filter(|(kind, names, _)| !names.iter().any(|name| matches!(world.find(*kind, name), Found::Foreign)))
        .map(|(kind, names, verbs)| {
            json!({"apiGroups": [""], "resources": [kind.resource().plural], "resourceNames": names, "verbs": verbs})
        })
        .collect();
    // Grants nothing. The admission policies know an agent by it.
    rules.push(json!({
        "apiGroups": ["pgkeel.dev"], "resources": ["pgclusters/agent"], "resourceNames": [world.name()], "verbs": ["use"],
    }));
    Object::owned(world, Kind::Role, &names.agent(), json!({"rules": rules}))
}

pub fn role_binding(world: &World) -> Object {
    let name = world.names().agent();
    let fields = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": world.namespace()}],
    });
    Object::owned(world, Kind::RoleBinding, &name, fields)
}
