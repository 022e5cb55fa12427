//! A driver that grows a file system only when it is mounted. The test plays its part in the PVC's status.

use super::*;

#[test]
#[ignore = "repeats a rollout: make soak-repeats"]
fn a_file_system_that_grows_only_offline_has_its_pod_replaced_once() {
    Test::new("offline").run(async |t| {
        let (shop, roles, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
        let (standby, pods) = (&roles.standbys[0], shop.uids().await?);
        let pvc = format!("data-{standby}");
        let set_status = async |status: Value| {
            let patch = json!({"status": status}).to_string();
            t.kubectl(&["patch", "pvc", &pvc, "--subresource=status", "--type=merge", "--patch", &patch])
                .await
        };
        let since = k8s_openapi::jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let pending =
            json!({"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": since});
        let replaced = async {
            set_status(json!({"capacity": {"storage": "512Mi"}, "conditions": [pending]})).await?;
            let said = shop.not_ready_because("GrowingVolumes").await?;
            assert!(said.contains(&format!("`kubectl delete pod -n {} {standby}`", t.name())), "{said}");
            shop.event("Replacing", &[standby, "grows only when it is mounted again"]).await?;
            eventually("its new pod streams", async || {
                ensure!(
                    shop.uids().await?.get(standby).is_some_and(|uid| *uid != pods[standby]),
                    "it is the old one"
                );
                ensure!(shop.status().await?["readyReplicas"] == 2, "it is not ready");
                Ok(())
            })
            .await?;
            set_status(json!({"capacity": {"storage": "1Gi"}, "conditions": null})).await?;
            shop.recovers(ledger).await
        };
        assert_eq!(shop.witness(replaced).await?.1, [standby.as_str()]);
        Ok(())
    });
}
