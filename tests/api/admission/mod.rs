//! Admission, through the real API server. Clusters are paused wherever no database is needed.

mod availability;
mod certificates;
mod mutation;
mod validation;

use kube::api::{Patch, PatchParams};
use pgkeel_tests::{
    admission::{dry_run, refused},
    cluster::Builder,
    prelude::*,
};

fn paused(t: &Namespace, name: &str) -> Builder {
    t.cluster(name).spec(json!({"paused": true}))
}

fn operation(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "pgkeel.dev/v1", "kind": "PgOperation", "metadata": {"name": name}, "spec": spec})
}

async fn scale(t: &Namespace, cluster: &str, replicas: i32) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
    t.api(Kind::CLUSTER).patch_scale(cluster, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// A PVC of `cluster` that has a volume.
pub async fn claim(t: &Namespace, cluster: &str, class: &str, size: &str) -> Result<()> {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": format!("data-{cluster}-0"), "labels": {"pgkeel.dev/cluster": cluster}},
        "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": class, "volumeName": "volume",
            "resources": {"requests": {"storage": size}}}});
    t.post(Kind::CLAIM, &claim).await.map(drop)
}

/// The claim of a protected cluster `shop` cannot be deleted.
async fn claim_is_guarded(t: &Namespace) -> Result<()> {
    let complaint =
        t.try_kubectl(&["delete", "pvc", "data-shop-0", "--dry-run=server"], "").await?.refused()?;
    let message =
        "spec.deletionProtection: is true on cluster shop, so its PVC data-shop-0 cannot be deleted";
    ensure!(complaint.contains(message), "{complaint}");
    Ok(())
}
