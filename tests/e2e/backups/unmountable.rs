//! A repository's volume that the kubelet cannot mount, as when its NFS server is down.

use super::*;

/// A local volume whose directory does not exist. It lies inside the toolbox's, which can therefore create it.
async fn missing_volume(t: &Namespace) -> Result<()> {
    let outer = t.get(Kind::CLAIM, "backups").await?;
    let volume = kubectl(&["get", "pv", text(&outer["spec"]["volumeName"]), "--output=json"]).await?;
    let mut spec = serde_json::from_str::<Value>(&volume)?["spec"].take();
    let changes = json!({"local": {"path": format!("{}/export", text(&spec["local"]["path"]))},
        "storageClassName": "", "persistentVolumeReclaimPolicy": "Retain", "claimRef": {"name": "nfs", "uid": null, "resourceVersion": null}});
    json_patch::merge(&mut spec, &changes);
    t.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": t.name()}, "spec": spec}),
    )
    .await?;
    let spec = json!({"accessModes": ["ReadWriteMany"], "storageClassName": "", "volumeName": t.name(),
        "resources": outer["spec"]["resources"]});
    t.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "nfs"}, "spec": spec})).await
}

#[test]
#[ignore = "waits for two minutes: make soak-repeats"]
fn the_database_starts_without_a_volume_that_cannot_be_mounted_and_archives_once_it_can() {
    Test::new("unmountable").elections(2).run(async |t| {
        let toolbox = Toolbox::start(t).await?;
        missing_volume(t).await?;
        let check = async {
            let shop =
                archiving(t, "shop", json!({"volume": {"claimName": "nfs"}})).replicas(2).create().await?;
            shop.healthy().await?;
            note(&shop, 1).await?;
            fails(&shop, "Archiving", "MountFailed", &["PVC nfs cannot be mounted", "does not exist"])
                .await?;

            toolbox.sh("mkdir -m 777 /backups/export").await?;
            shop.becomes("Archiving", true).await?;
            holds(&shop, "1").await?;
            shop.archives_all().await?;
            toolbox.sh("ls /backups/export/*/backups/*/backup.json").await?;
            ensure!(t.find(Kind::POD, "shop-mount-check").await?.is_none(), "the check's pod remains");
            Ok(())
        };
        let outcome = check.await;
        kubectl(&["delete", "pv", t.name(), "--wait=false"]).await?;
        outcome
    });
}
