//! A driver that grows a file system only when it is mounted. The test plays its part in the PVC's status.

use k8s_openapi::jiff::Timestamp;

use super::*;

#[test]
#[ignore = "waits for two minutes: make soak-repeats"]
fn a_file_system_that_grows_only_offline_has_its_pod_replaced_once() {
    Test::new("offline").elections(1).run(async |t| {
        let annotations = json!({"volume.kubernetes.io/selected-node": "n1"});
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        t.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"name": "outer", "annotations": annotations}, "spec": spec}))
            .await?;
        t.static_volume("data-shop-1", "outer", "").await?;
        t.kubectl(&["label", "pvc", "data-shop-1", "pgkeel.dev/cluster=shop"]).await?;
        let (shop, _, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
        let pods = shop.uids().await?;
        let set_status = async |status: Value| {
            let patch = json!({"status": status}).to_string();
            t.kubectl(&[
                "patch",
                "pvc/data-shop-1",
                "--subresource=status",
                "--type=merge",
                "--patch",
                &patch,
            ])
            .await
        };

        let grow = async {
            shop.edit(json!({"storage": {"size": "2Gi"}})).await?;
            shop.event("GrowingVolume", &["data-shop-1"]).await?;
            let since = Timestamp::now().strftime("%FT%TZ").to_string();
            let pending =
                json!({"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": since});
            set_status(json!({"conditions": [pending]})).await?;
            shop.blames("Ready", &[&format!("`kubectl delete pod -n {} shop-1`", t.name())]).await?;
            shop.event("Replacing", &["shop-1", "grows only when it is mounted again"]).await?;
            eventually("its new pod streams", async || {
                ensure!(
                    shop.uids().await?.get("shop-1").is_some_and(|uid| *uid != pods["shop-1"]),
                    "it is the old one"
                );
                ensure!(shop.status().await?["readyReplicas"] == 2, "it is not ready");
                Ok(())
            })
            .await?;
            set_status(json!({"capacity": {"storage": "2Gi"}, "conditions": null})).await?;
            shop.recovers(ledger).await
        };
        assert_eq!(shop.witness(grow).await?.1, ["shop-1"]);
        Ok(())
    });
}
