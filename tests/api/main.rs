//! Tests that need an API server, and no pod. See `docs/contributing/testing.md`.

mod admission;
mod chart;
mod check;
mod demo;
mod operator;
mod platforms;
mod release;

use pgkeel_tests::prelude::*;

/// Waits until a cluster of no instances is `Ready`. For that, the StatefulSet's controller must have seen it.
async fn hibernates(cluster: &Cluster) -> Result<()> {
    let (t, name) = (&cluster.namespace, &cluster.name);
    eventually(&format!("{name} has hibernated"), async || {
        let generation = t.get(Kind::STATEFUL_SET, name).await?["metadata"]["generation"].take();
        let status = json!({"observedGeneration": generation, "currentRevision": "1", "updateRevision": "1"});
        let seen = kube::api::Patch::Merge(json!({"status": status}));
        t.api(Kind::STATEFUL_SET).patch_status(name, &Default::default(), &seen).await?;
        let ready = cluster.condition("Ready").await?;
        ensure!(ready.holds && ready.reason == "Hibernated", "{ready:?}");
        Ok(())
    })
    .await
}
