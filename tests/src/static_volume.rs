//! A volume that the lab's provisioner leaves alone, so that a test can play its driver.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    command::kubectl,
    namespace::{Kind, Namespace, text},
    wait::eventually,
};

impl Namespace {
    /// Creates the PVC `name`, whose volume is a directory in that of the PVC `outer`. It need not exist.
    pub async fn static_volume(&self, name: &str, outer: &str, directory: &str) -> Result<()> {
        let bound = async || {
            let volume = self.get(Kind::CLAIM, outer).await?["spec"]["volumeName"].take();
            kubectl(&["get", "pv", volume.as_str().context("it is not")?, "--output=json"]).await
        };
        let mut spec =
            serde_json::from_str::<Value>(&eventually("the outer PVC is bound", bound).await?)?["spec"]
                .take();
        spec["local"]["path"] = format!("{}/{directory}", text(&spec["local"]["path"])).into();
        spec["claimRef"] = json!({"namespace": self.name(), "name": name});
        spec["persistentVolumeReclaimPolicy"] = "Retain".into();
        let uid = kubectl(&["get", "namespace", self.name(), "--output=jsonpath={.metadata.uid}"]).await?;
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": self.name(), "uid": uid});
        let volume = format!("{}-{name}", self.name());
        self.apply(json!({"apiVersion": "v1", "kind": "PersistentVolume",
            "metadata": {"name": volume, "ownerReferences": [owner]}, "spec": spec}))
            .await?;
        self.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"volumeName": volume, "accessModes": spec["accessModes"], "resources": {"requests": spec["capacity"]}}}))
        .await
    }
}
