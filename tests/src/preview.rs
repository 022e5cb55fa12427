//! `kubectl pgkeel check` and `diff`, held against the API server.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    namespace::{Kind, Namespace, text},
};

/// The exit code of the plugin for a manifest, and what it says of the first object.
pub async fn ask(t: &Namespace, args: &[&str], manifest: &str) -> Result<(i32, Value)> {
    let output = t.try_plugin(&[args, &["--output=json", "--filename=-"]].concat(), manifest).await?;
    let mut report: Value = serde_json::from_str(&output.stdout).with_context(|| format!("{output:?}"))?;
    Ok((output.code.context("a signal ended the plugin")?, report["objects"][0].take()))
}

/// `check` must agree with a dry run of `kubectl apply`. `fault` is the field that both must refuse.
pub async fn agrees(t: &Namespace, args: &[&str], manifest: &str, fault: Option<&str>) -> Result<()> {
    let server =
        t.try_kubectl(&["apply", "--dry-run=server", "--output=json", "--filename=-"], manifest).await?;
    let (code, ours) = ask(t, &[&["check"], args].concat(), manifest).await?;
    let both = format!("{manifest}\n{ours:#}\n{server:?}");
    ensure!(code == i32::from(fault.is_some()) && server.success == fault.is_none(), "{both}");
    let Some(field) = fault else {
        let stored: Value = serde_json::from_str(&server.stdout)?;
        ensure!(ours["object"]["spec"] == stored["spec"], "{both}");
        return Ok(());
    };
    let error = &ours["errors"][0];
    ensure!(error["field"] == field && server.stderr.contains(field), "{both}");
    // The schema's refusals are in our own words. The webhook's are in its own.
    let is_reworded = ["Schema", "UnknownField", "Metadata"].contains(&text(&error["rule"]));
    ensure!(is_reworded || server.stderr.contains(text(&error["message"])), "{both}");
    Ok(())
}

/// The manifest, with more fields merged into its spec.
pub fn with(manifest: &Value, spec: Value) -> Value {
    let mut edited = manifest.clone();
    json_patch::merge(&mut edited["spec"], &spec);
    edited
}

/// `diff` must give this exit code and impact.
pub async fn predicts(t: &Namespace, manifest: &Value, code: i32, impact: &str) -> Result<Value> {
    let (given, said) = ask(t, &["diff"], &manifest.to_string()).await?;
    ensure!(given == code && said["impact"] == impact, "{manifest} gives {given} and {said:#}");
    Ok(said)
}

/// Changes with any write to the PgCluster's spec or the StatefulSet's, or to the agents' Secret.
pub async fn marks(shop: &Cluster) -> Result<Value> {
    let set = shop.namespace.get(Kind::STATEFUL_SET, "shop").await?;
    let secret = shop.namespace.get(Kind::SECRET, "shop-agent").await?;
    let generation = shop.get().await?["metadata"]["generation"].take();
    Ok(json!([generation, set["metadata"]["generation"], secret["metadata"]["resourceVersion"]]))
}
