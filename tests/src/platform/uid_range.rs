//! OpenShift's rule for ids: a pod's must lie in its namespace's range, and a pod without any is given the first.

use std::sync::Arc;

use anyhow::Result;
use axum::{Json, Router, routing::post};
use k8s_openapi::ByteString;
use pgkeel_webhook::serve::{Limits, Phase, Server};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use super::{CLIENT, Undo, require_of_pods, selector};
use crate::{certificate::certificate, namespace::Namespace};

pub const FIRST: u32 = 1_000_620_000;
/// The message of a refusal.
pub const RULE: &str = "uid-range";

pub async fn require(t: &Namespace) -> Result<Undo> {
    let contexts =
        "([dyn(object.spec)] + dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])))";
    let ids =
        "[it.?securityContext.?runAsUser, it.?securityContext.?runAsGroup, it.?securityContext.?fsGroup]";
    let in_range = format!("id.orValue({FIRST}) >= {FIRST} && id.orValue({FIRST}) < {FIRST} + 10000");
    require_of_pods(t, RULE, &format!("{contexts}.all(it, {ids}.all(id, {in_range}))")).await
}

/// Requires the range, and assigns ids, while `work` runs. It needs the lab.
pub async fn assigned<T>(t: &Namespace, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (authority, identity) = certificate(CLIENT)?;
    let listener = TcpListener::bind((CLIENT, 0)).await?;
    let name = format!("assign-ids-{}", listener.local_addr()?.port());
    let webhook = json!({
        "name": "ids.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": format!("https://{}/", listener.local_addr()?), "caBundle": ByteString(authority.into())},
        "namespaceSelector": selector(t),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let _required = require(t).await?;
    let _registered = Undo::with("kubectl", &["delete", "mutatingwebhookconfiguration", &name])?;
    t.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name}, "webhooks": [webhook]}))
        .await?;

    let tls = Some(Arc::new(pgkeel_platform::tls::server(&identity)?).into());
    let (_serving, phase) = watch::channel(Phase::Serving);
    let server = Server { tls, limits: Limits::default(), phase };
    let server = tokio::spawn(server.run(listener, Router::new().route("/", post(assign))));
    let outcome = work.await;
    server.abort();
    outcome
}

/// It sets no `runAsGroup`, so the group is 0, as on OpenShift.
async fn assign(Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let mut context = json!({"runAsUser": FIRST, "fsGroup": FIRST});
    json_patch::merge(&mut context, &request["object"]["spec"]["securityContext"]);
    let patch = json!([{"op": "add", "path": "/spec/securityContext", "value": context}]);
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch",
        "patch": ByteString(patch.to_string().into())});
    Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}
