//! What `kubectl apply` would make of a manifest. Every request here is a read or a dry run.

use anyhow::{Context, Result, ensure};
use http::{Request, header::CONTENT_TYPE};
use kube::Client;
use serde_json::{Map, Value, json};

use super::{API_VERSION, Document};
use crate::connection::{Connection, is_name};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const DRY_RUN: &str = "dryRun=All&fieldValidation=Strict";

#[derive(Debug, clap::Args)]
pub struct Mode {
    /// Merge as `kubectl apply --server-side` would
    #[arg(long)]
    server_side: bool,
    /// The field manager that would apply it
    #[arg(long, value_name = "NAME", default_value = "kubectl", requires = "server_side")]
    field_manager: String,
    /// Take over the fields of other managers
    #[arg(long, requires = "server_side")]
    force_conflicts: bool,
}

/// The object that a document stands for.
pub struct Target {
    pub namespace: String,
    /// The document, in its namespace.
    pub sent: Value,
    /// Without status and managed fields.
    pub live: Option<Value>,
    client: Client,
    collection: String,
    /// None, if no object can have that name.
    path: Option<String>,
}

impl Target {
    /// The document's kind must be one of [`super::KINDS`].
    pub async fn find(document: &Document, connection: &Connection) -> Result<Self> {
        let place = format!("{}:{}", document.source.name(), document.line("metadata.namespace"));
        let namespace = document.namespace().unwrap_or(&connection.namespace).to_owned();
        ensure!(
            is_name(&namespace),
            "{place}: metadata.namespace: {namespace:?} cannot be a namespace's name"
        );
        ensure!(
            connection.global.namespace.as_ref().is_none_or(|named| named.is_empty() || *named == namespace),
            "{place}: metadata.namespace: is {namespace}, and --namespace names another. Drop one of them"
        );
        let mut sent = document.value.clone();
        if let Some(Value::Object(metadata)) = sent.get_mut("metadata") {
            metadata.insert("namespace".to_owned(), namespace.as_str().into());
            // kubectl always sends its own, so it never removes them all.
            if metadata.get("annotations").is_none_or(Value::is_null) {
                metadata.insert("annotations".to_owned(), json!({}));
            }
        }
        let (kind, name) = (document.kind(), document.name());
        let collection = format!("/apis/{API_VERSION}/namespaces/{namespace}/{}s", kind.to_lowercase());
        let path = is_name(name).then(|| format!("{collection}/{name}"));
        let mut target =
            Self { namespace, sent, live: None, client: connection.client.clone(), collection, path };
        if let Some(path) = &target.path {
            target.live = match target.send(Request::get(path.as_str()), Vec::new()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => None,
                found => Some(found.with_context(|| format!("cannot read {kind} {name}"))?),
            };
        }
        Ok(target)
    }

    /// What admission would be asked about.
    pub fn merged(&self) -> Value {
        let Some(live) = &self.live else { return self.sent.clone() };
        let mut merged = live.clone();
        json_patch::merge(&mut merged, &patch(live, &self.sent));
        merged
    }

    /// What the API server would store.
    pub async fn dry_run(&self, mode: &Mode) -> kube::Result<Value> {
        let (request, media, body) = match (&self.path, &self.live) {
            (Some(path), _) if mode.server_side => {
                let manager: String = mode.field_manager.bytes().map(|byte| format!("%{byte:02X}")).collect();
                let query = format!("{DRY_RUN}&fieldManager={manager}&force={}", mode.force_conflicts);
                (Request::patch(format!("{path}?{query}")), "apply-patch+yaml", self.sent.clone())
            }
            (Some(path), Some(live)) => {
                (Request::patch(format!("{path}?{DRY_RUN}")), "merge-patch+json", patch(live, &self.sent))
            }
            _ => (Request::post(format!("{}?{DRY_RUN}", self.collection)), "json", self.sent.clone()),
        };
        self.send(request.header(CONTENT_TYPE, format!("application/{media}")), body.to_string().into()).await
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> kube::Result<Value> {
        let request = request.body(body).map_err(kube::Error::HttpError)?;
        let mut object: Map<String, Value> = self.client.request(request).await?;
        object.remove("status");
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        Ok(object.into())
    }
}

/// Sets what the manifest has, and removes what it had when it was last applied and has no longer.
fn patch(live: &Value, sent: &Value) -> Value {
    let last = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last: Value = last.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut patch = sent.clone();
    mark_removals(&last, &mut patch);
    patch
}

fn mark_removals(last: &Value, patch: &mut Value) {
    if let (Value::Object(last), Value::Object(patch)) = (last, patch) {
        for (key, old) in last {
            mark_removals(old, patch.entry(key.as_str()).or_insert(Value::Null));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_applied_before_is_removed() {
        let last = json!({"spec": {"hba": ["a"], "parameters": {"jit": false, "work_mem": "8MB"}}});
        let live =
            json!({"metadata": {"annotations": {LAST_APPLIED: last.to_string()}}, "spec": {"replicas": 5}});
        let sent = json!({"spec": {"parameters": {"jit": true}}});
        let expected = json!({"spec": {"hba": null, "parameters": {"jit": true, "work_mem": null}}});
        assert_eq!(patch(&live, &sent), expected);
        assert_eq!(patch(&json!({"spec": {"replicas": 5}}), &sent), sent);
    }
}
