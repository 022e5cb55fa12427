//! Requests that show what admission does.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::namespace::{Kind, Namespace};

/// Creates an object in a dry run, and returns what would have been stored.
pub async fn dry_run(t: &Namespace, object: &Value) -> Result<Value> {
    let kind = if object["kind"] == "PgOperation" { Kind::OPERATION } else { Kind::CLUSTER };
    let params = PostParams { dry_run: true, ..PostParams::default() };
    Ok(serde_json::to_value(t.api(kind).create(&params, &serde_json::from_value(object.clone())?).await?)?)
}

/// The request got a 422 with exactly these causes: each a field, and words of its message.
pub fn refused<T: std::fmt::Debug>(outcome: Result<T>, expected: &[(&str, &str)]) -> Result<()> {
    let status = match outcome.map_err(anyhow::Error::downcast) {
        Err(Ok(kube::Error::Api(status))) if status.code == 422 => status,
        other => bail!("expected a 422 for {expected:?}, but got {other:?}"),
    };
    let causes = status.details.as_ref().map(|details| details.causes.as_slice()).unwrap_or_default();
    // The schema adds this to some of its own refusals.
    let causes: Vec<_> =
        causes.iter().filter(|cause| !cause.message.contains("rules were not checked")).collect();
    let is_given =
        |(field, words): &(&str, &str)| causes.iter().any(|c| c.field == *field && c.message.contains(words));
    ensure!(
        causes.len() == expected.len() && expected.iter().all(is_given),
        "expected {expected:?}, but got {causes:#?}"
    );
    Ok(())
}

/// Sends dry runs through both webhooks, without pause, for as long as `disturbance` lasts. None may fail.
pub async fn undisturbed_by(t: &Namespace, disturbance: impl Future<Output = Result<()>>) -> Result<()> {
    let manifest = t.cluster("dry-run").spec(json!({"storage": {"size": "1024Mi"}})).manifest()?;
    let sent = Cell::new(0);
    let requests = async {
        loop {
            let stored =
                dry_run(t, &manifest).await.with_context(|| format!("request {} failed", sent.get()))?;
            ensure!(stored["spec"]["storage"]["size"] == "1Gi", "the webhook was not called");
            sent.set(sent.get() + 1);
        }
    };
    tokio::select! {
        failure = requests => return failure,
        outcome = disturbance => outcome?,
    }
    eprintln!("{} dry runs passed", sent.get());
    ensure!(sent.get() > 0, "no request was answered");
    Ok(())
}
