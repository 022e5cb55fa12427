//! What a database pod's token may do. A superuser can read that token, so everything is by name.
//! The chart's admission policies narrow the writes to single fields.

use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use pgkeel_common::api::{MAX_REPLICAS, PgClusterSpec};
use pgkeel_protocol::Ordinal;
use serde_json::json;

use super::Object;
use crate::kind::Kind;
use crate::snapshot::{ClusterSnapshot, Found};

pub fn service_account(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Object {
    let fields = json!({"metadata": {"annotations": spec.pod.service_account_annotations}});
    Object::owned(snapshot, Kind::ServiceAccount, &snapshot.names().agent(), fields)
}

pub fn role(snapshot: &ClusterSnapshot) -> Object {
    const READ: &[&str] = &["get", "list", "watch"];
    const WRITE: &[&str] = &["get", "list", "watch", "patch"];
    let names = snapshot.names();
    let ordinals = || (0..).map(Ordinal).take(MAX_REPLICAS.unsigned_abs() as usize);
    let rules = [
        (Kind::Secret, vec![names.agent()], READ),
        (Kind::ConfigMap, vec![names.leader_record()], WRITE),
        (Kind::Service, vec![snapshot.name().to_owned()], WRITE),
        (Kind::Pod, ordinals().map(|ordinal| names.pod(ordinal)).collect(), WRITE),
        (Kind::PersistentVolumeClaim, ordinals().map(|ordinal| names.pvc(ordinal)).collect(), &["get"]),
    ];
    let mut rules: Vec<_> = rules
        .into_iter()
        .filter(|(kind, names, _)| {
            !names.iter().any(|name| matches!(snapshot.find(*kind, name), Found::Foreign))
        })
        .map(|(kind, names, verbs)| rule("", &kind.resource().plural, names, verbs))
        .collect();
    // Grants nothing. The admission policies know an agent by it.
    rules.push(rule("pgkeel.dev", "pgclusters/agent", vec![snapshot.name().to_owned()], &["use"]));
    Object::owned(snapshot, Kind::Role, &names.agent(), Role { rules: Some(rules), ..Role::default() })
}

fn rule(group: &str, resource: &str, names: Vec<String>, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        resource_names: Some(names),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        non_resource_urls: None,
    }
}

pub fn role_binding(snapshot: &ClusterSnapshot) -> Object {
    let name = snapshot.names().agent();
    let namespace = Some(snapshot.namespace().to_owned());
    let account = Subject { kind: "ServiceAccount".into(), name: name.clone(), namespace, api_group: None };
    let role_ref =
        RoleRef { api_group: "rbac.authorization.k8s.io".into(), kind: "Role".into(), name: name.clone() };
    let fields = RoleBinding { role_ref, subjects: Some(vec![account]), ..RoleBinding::default() };
    Object::owned(snapshot, Kind::RoleBinding, &name, fields)
}
