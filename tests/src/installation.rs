//! The Helm release under test. Only a test that runs alone may change it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    command::{helm, kubectl},
    disruptions::restart_count,
    namespace::{Kind, Namespace, items, text},
    settings::settings,
    wait::{consistently, eventually},
};

pub const RELEASE: &str = "pgkeel";
pub const NAMESPACE: &str = "pgkeel-system";
pub const OPERATOR: &str = "pgkeel-operator";
pub const WEBHOOK: &str = "pgkeel-webhook";

pub async fn namespace() -> Result<Namespace> {
    Namespace::existing(NAMESPACE).await
}

/// `helm upgrade --install --wait` of the packaged chart, with more flags such as `--set`.
pub async fn install(flags: &[&str]) -> Result<String> {
    let (chart, values) = (settings()?.chart()?.to_string_lossy(), settings()?.values()?.to_string_lossy());
    let place = ["upgrade", "--install", RELEASE, &chart, "--namespace", NAMESPACE, "--create-namespace"];
    helm(&[&place, &["--wait", "--reset-values", "--values", &values][..], flags].concat()).await
}

pub async fn uninstall() -> Result<String> {
    helm(&["uninstall", RELEASE, "--namespace", NAMESPACE, "--wait", "--ignore-not-found"]).await
}

/// Scales a Deployment, and waits until it has exactly that many pods, all ready.
pub async fn scale(deployment: &str, replicas: u64) -> Result<()> {
    let patch = serde_json::json!({"spec": {"replicas": replicas}});
    namespace().await?.patch(Kind::DEPLOYMENT, deployment, patch).await?;
    settled(deployment).await
}

/// Starts the operator again, if tests that bring their own have stopped it.
pub(crate) async fn resume_operator() -> Result<()> {
    if namespace().await?.get(Kind::DEPLOYMENT, OPERATOR).await?["spec"]["replicas"] == 0 {
        scale(OPERATOR, 2).await?;
    }
    Ok(())
}

/// How often each of the release's pods has restarted.
pub(crate) async fn restarts() -> Result<BTreeMap<String, u64>> {
    let pods = namespace().await?.list(Kind::POD, "").await?;
    Ok(pods.iter().map(|pod| (text(&pod["metadata"]["name"]).to_owned(), restart_count(pod))).collect())
}

/// Replaces a Deployment's pods in turn, and waits until the old ones are gone.
pub async fn restart(deployment: &str) -> Result<()> {
    kubectl(&["rollout", "restart", "--namespace", NAMESPACE, &format!("deployment/{deployment}")]).await?;
    settled(deployment).await
}

/// Waits until a Deployment's pods are all current and ready, with none on its way out.
pub async fn settled(deployment: &str) -> Result<()> {
    let system = namespace().await?;
    eventually(&format!("{deployment} has settled"), async || {
        let object = system.get(Kind::DEPLOYMENT, deployment).await?;
        let (wanted, status) = (object["spec"]["replicas"].as_u64().unwrap_or(0), &object["status"]);
        ensure!(status["observedGeneration"] == object["metadata"]["generation"], "it is not observed yet");
        for count in ["updatedReplicas", "readyReplicas"] {
            ensure!(status[count].as_u64().unwrap_or(0) == wanted, "{count} is {}", status[count]);
        }
        let pods = system.list(Kind::POD, "").await?;
        let pods = pods.iter().filter(|pod| text(&pod["metadata"]["name"]).starts_with(deployment)).count();
        ensure!(pods as u64 == wanted, "it has {pods} pods, not {wanted}");
        Ok(())
    })
    .await
}

/// The state of the release before a test, to tell whether the test changed it.
pub(crate) struct Fingerprint {
    /// Which objects it has, and what its Deployments run.
    shape: Vec<String>,
    replicas: Vec<(String, u64)>,
}

pub(crate) async fn fingerprint() -> Result<Fingerprint> {
    let kinds = "deployments,validatingwebhookconfigurations,mutatingwebhookconfigurations,\
                 validatingadmissionpolicybindings";
    let list = kubectl(&["get", kinds, "--namespace", NAMESPACE, "--output", "json"]).await?;
    let list: serde_json::Value = serde_json::from_str(&list)?;
    let mut found = Fingerprint { shape: Vec::new(), replicas: Vec::new() };
    for object in items(&list["items"]) {
        let (meta, spec) = (&object["metadata"], &object["spec"]);
        if !text(&meta["name"]).contains(RELEASE) {
            continue;
        }
        match spec["replicas"].as_u64() {
            Some(replicas) => {
                found.shape.push(spec["template"]["spec"].to_string());
                found.replicas.push((text(&meta["name"]).to_owned(), replicas));
            }
            None => found.shape.push(format!("{} {}", object["kind"], meta["name"])),
        }
    }
    Ok(found)
}

/// Undoes what a test did to the release: by scaling if that is enough, and else by installing it anew.
pub(crate) async fn restore(before: &Fingerprint) -> Result<()> {
    if fingerprint().await?.shape != before.shape {
        uninstall().await?;
        install(&[]).await?;
    }
    let scaled = before.replicas.iter().map(|(deployment, replicas)| scale(deployment, *replicas));
    futures::future::try_join_all(scaled).await?;
    admits().await
}

/// After a node's power cut, the API server keeps using its dead connection to the webhook for a while.
async fn admits() -> Result<()> {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/shop.yaml");
    let create = async || {
        kubectl(&["create", "--dry-run=server", "--namespace", NAMESPACE, "-f", example]).await.map(drop)
    };
    eventually("the webhook answers", async || {
        consistently(Duration::from_secs(2), "it admits", create).await
    })
    .await
}
