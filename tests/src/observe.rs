//! What the tests of changes look at: why a cluster waits, which pods stop, and whether all is at rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::runtime::watcher;
use serde_json::Value;

use crate::{
    audit::Quiet,
    cluster::Cluster,
    namespace::{Kind, Namespace, items, text},
    settings::settings,
    wait::{consistently, eventually},
};

impl Namespace {
    /// Waits until Kubernetes has finished with a cluster that has just become ready.
    pub async fn rest(&self) -> Result<()> {
        eventually("the namespace has come to rest", async || self.stays_quiet(Duration::from_secs(2)).await)
            .await
    }

    /// Fails if a pod is replaced, or anything is written, within `period`.
    pub async fn stays_quiet(&self, period: Duration) -> Result<()> {
        let quiet = Quiet::from_now(self).await?;
        consistently(period, "nothing is written", async || quiet.check().await).await
    }
}

impl Cluster {
    /// The UID of each pod.
    pub async fn uids(&self) -> Result<BTreeMap<String, String>> {
        let field = |pod: &Value, name| text(&pod["metadata"][name]).to_owned();
        Ok(self.pods().await?.iter().map(|pod| (field(pod, "name"), field(pod, "uid"))).collect())
    }

    /// Changes if a pod is replaced, or its container or its PostgreSQL restarts.
    pub async fn lives(&self) -> Result<Vec<String>> {
        let mut lives = Vec::new();
        for (pod, uid) in self.uids().await? {
            lives.push(format!("{uid} {}", self.psql(&pod, "SELECT pg_postmaster_start_time()").await?));
        }
        Ok(lives)
    }

    /// Waits until `Ready` is false for this reason, and returns the message.
    pub async fn not_ready_because(&self, reason: &str) -> Result<String> {
        eventually(&format!("Ready gives the reason {reason}"), async || {
            let ready = self.condition("Ready").await?;
            ensure!(!ready.holds && ready.reason == reason, "{ready:?}");
            Ok(ready.message)
        })
        .await
    }

    /// The messages of the cluster's Events with this reason, oldest first.
    pub async fn events(&self, reason: &str) -> Result<Vec<String>> {
        let all = self.namespace.events(&self.name).await?;
        let matching = all.iter().filter(|event| event["reason"] == reason);
        Ok(matching.map(|event| text(&event["message"]).to_owned()).collect())
    }

    /// Waits for an Event with this reason whose message has all these words, and returns the message.
    pub async fn event(&self, reason: &str, words: &[&str]) -> Result<String> {
        eventually(&format!("an Event {reason} says {words:?}"), async || {
            let all = self.events(reason).await?;
            let found = all.iter().rfind(|message| words.iter().all(|word| message.contains(word)));
            found.cloned().with_context(|| format!("{all:?}"))
        })
        .await
    }

    /// Waits until the Service `replica` or `pooler` leads to this pod, or does not.
    pub async fn in_service(&self, service: &str, pod: &str, wanted: bool) -> Result<()> {
        eventually(&format!("it is {wanted} that the {service} Service leads to {pod}"), async || {
            let selector = format!("kubernetes.io/service-name={}-{service}", self.name);
            let slices = self.namespace.list(Kind::ENDPOINT_SLICE, &selector).await?;
            let mut endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
            let found =
                endpoints.any(|at| at["targetRef"]["name"] == pod && at["conditions"]["ready"] == true);
            ensure!(found == wanted, "{slices:?}");
            Ok(())
        })
        .await
    }

    /// The log of an instance's database container.
    pub async fn log(&self, pod: &str) -> Result<String> {
        self.namespace.kubectl(&["logs", pod, "--container", "postgres"]).await
    }

    /// Edits the spec, and returns at the first `Ready` of the new generation, however brief that is.
    pub async fn edit_and_wait(&self, spec: Value) -> Result<()> {
        self.edit(spec).await?;
        let (object, limit) =
            (format!("pgc/{}", self.name), format!("--timeout={}s", settings()?.wait.as_secs()));
        self.namespace.kubectl(&["wait", &object, "--for=condition=Ready", &limit]).await.map(drop)
    }

    /// Does `work`, and returns the pods that were deleted meanwhile, in order.
    ///
    /// Fails if one is deleted while the successor of another is not ready yet.
    pub async fn witness<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Vec<String>)> {
        let ours = watcher::Config::default().labels(&format!("pgkeel.dev/cluster={}", self.name));
        let mut events = watcher(self.namespace.api(Kind::POD), ours).boxed();
        while !matches!(events.try_next().await?.context("the watch ended")?, watcher::Event::InitDone) {}
        let mut turns = Turns::default();
        let watch = async {
            while let Some(event) = events.try_next().await? {
                match event {
                    watcher::Event::Apply(pod) => turns.see(&serde_json::to_value(pod)?, false)?,
                    watcher::Event::Delete(pod) => turns.see(&serde_json::to_value(pod)?, true)?,
                    _ => bail!("the watch of the pods was interrupted"),
                }
            }
            bail!("the watch ended")
        };
        let done = tokio::select! {
            done = work => done?,
            failed = watch => return failed,
        };
        Ok((done, turns.order))
    }
}

#[derive(Default)]
struct Turns {
    order: Vec<String>,
    deleted_uids: BTreeSet<String>,
    /// The instance whose pod was deleted, until a new one is ready.
    away: Option<String>,
}

impl Turns {
    fn see(&mut self, pod: &Value, gone: bool) -> Result<()> {
        let (name, uid) = (text(&pod["metadata"]["name"]), text(&pod["metadata"]["uid"]));
        let ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        if !gone && pod["metadata"]["deletionTimestamp"].is_null() {
            self.away.take_if(|away| away == name && items(&pod["status"]["conditions"]).iter().any(ready));
        } else if self.deleted_uids.insert(uid.to_owned()) {
            self.order.push(name.to_owned());
            if let Some(other) = self.away.replace(name.to_owned()).filter(|away| away != name) {
                bail!("{name} was deleted before {other} was back");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, uid: &str, ready: &str) -> Value {
        json!({"metadata": {"name": name, "uid": uid}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
    }

    #[test]
    fn a_pod_may_go_only_once_the_last_one_is_ready_again() {
        let replace_two = |ready| {
            let mut turns = Turns::default();
            turns.see(&pod("shop-1", "a", "True"), true)?;
            turns.see(&pod("shop-1", "b", ready), false)?;
            turns.see(&pod("shop-0", "c", "True"), true).map(|()| turns.order)
        };
        assert_eq!(replace_two("True").unwrap(), ["shop-1", "shop-0"]);
        assert_eq!(
            replace_two("False").unwrap_err().to_string(),
            "shop-0 was deleted before shop-1 was back"
        );
    }
}
