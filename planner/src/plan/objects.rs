//! Plans the write for one object, if it differs from what is wanted.

use kube::api::DynamicObject;
use pgkeel_common::annotations::APPLIED;
use pgkeel_common::api::PgClusterSpec;
use serde_json::{Value, json};

use super::{Action, Plan, Wait};
use crate::event::Event;
use crate::kind::Kind;
use crate::render::{Object, access, digest};
use crate::snapshot::{ClusterSnapshot, Found};

/// Lists and maps that are replaced whole, so that anything extra in them is drift too.
const EXACT: [&str; 7] = ["rules", "subjects", "selector", "podSelector", "policyTypes", "ingress", "egress"];
/// Kubernetes and other webhooks fill these in, and nobody else may change them.
const NOT_COMPARED: [&str; 2] = ["template", "volumeClaimTemplates"];

pub fn ensure(snapshot: &ClusterSnapshot, wanted: Object, plan: &mut Plan) {
    if let Some(action) = write(snapshot, wanted, plan) {
        plan.push(action, None);
    }
}

/// The write that `wanted` needs, if it needs one and may have it.
pub fn write(snapshot: &ClusterSnapshot, mut wanted: Object, plan: &mut Plan) -> Option<Action> {
    // A digest of a Secret would let those who can read only its metadata test guesses at a password.
    if !matches!(wanted.kind, Kind::Secret | Kind::ConfigMap) {
        let applied = digest(&wanted.body);
        wanted = wanted.annotated(&APPLIED, &applied);
    }
    match writable(snapshot, &wanted, plan)? {
        None if matches!(wanted.kind, Kind::Secret | Kind::ConfigMap) => Some(Action::Create(wanted)),
        None => Some(Action::Apply(wanted)),
        Some(live) if satisfies(&json!(live), &wanted.body) => None,
        Some(live) => Some(Action::Apply(wanted.at_version(live.metadata.resource_version.as_deref()))),
    }
}

/// What is there now, if the name is ours to write. If not, the plan says why.
pub fn writable<'a>(
    snapshot: &'a ClusterSnapshot,
    wanted: &Object,
    plan: &mut Plan,
) -> Option<Option<&'a DynamicObject>> {
    let (kind, name) = (wanted.kind, wanted.name.clone());
    plan.waits.push(match snapshot.find(kind, &name) {
        Found::Nothing => return Some(None),
        Found::Ours(live) if live.metadata.deletion_timestamp.is_none() => return Some(Some(live)),
        Found::Ours(_) => Wait::Terminating { kind, name },
        Found::Foreign => Wait::NameTaken { kind, name },
    });
    None
}

/// The binding is withheld if either end of it is someone else's.
pub fn access(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, plan: &mut Plan) {
    let account = access::service_account(snapshot, spec);
    let foreign = [Kind::ServiceAccount, Kind::Role]
        .map(|kind| matches!(snapshot.find(kind, &account.name), Found::Foreign));
    ensure(snapshot, account, plan);
    ensure(snapshot, access::role(snapshot, spec), plan);
    if foreign == [false, false] {
        ensure(snapshot, access::role_binding(snapshot, &snapshot.names().agent()), plan);
    }
}

/// An Event about this generation of the cluster.
pub fn note(snapshot: &ClusterSnapshot, reason: &str, message: String) -> Option<Event> {
    Some(Event::normal(reason, message, snapshot.generation()))
}

/// Whether `live` has every field of `wanted`. What others added is theirs.
fn satisfies(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| match key.as_str() {
            // A list leaves these out of its items.
            "apiVersion" | "kind" if live.get(key).is_none() => true,
            key if NOT_COMPARED.contains(&key) => true,
            key if EXACT.contains(&key) => live[key] == *wanted,
            key => satisfies(&live[key], wanted),
        }),
        Value::Array(items) => items
            .iter()
            .all(|wanted| live.as_array().into_iter().flatten().any(|live| satisfies(live, wanted))),
        _ => live == wanted,
    }
}
