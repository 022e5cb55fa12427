//! A switchover and a restart, under the longest names.

use pgkeel_common::names::MAX_NAME_LENGTH;
use pgkeel_tests::admission::refused;

use super::*;

#[test]
#[ignore = "repeats a restart: make soak-repeats"]
fn a_restart_that_is_created_again_from_a_dump_restarts_each_instance_once() {
    Test::new("restart").elections(3).run(async |t| {
        let (cluster, name) = ("c".repeat(MAX_NAME_LENGTH), "o".repeat(253));
        let (shop, roles, ledger) = t.cluster(&cluster).replicas(2).under_slow_ledger().await?;
        let dump = async || t.kubectl(&["get", "pgop", &name, "--output", "yaml"]).await;
        let hold = async |finalizers: Value| {
            t.patch(Kind::POD, &roles.standbys[0], json!({"metadata": {"finalizers": finalizers}})).await
        };

        // It is deleted while its first pod is on the way out, and goes no further.
        let before = shop.uids().await?;
        hold(json!(["example.com/hold"])).await?;
        let restart = json!({"apiVersion": "pgkeel.dev/v1", "kind": "PgOperation", "metadata": {"name": name},
            "spec": {"cluster": cluster, "restart": {}}});
        t.post(Kind::OPERATION, &restart).await?;
        let words = format!("Restarted 0 of 2 instances. {}", roles.standbys[0]);
        says(&shop, &name, "Running", &words).await?;
        let forged = json!({"phase": "Complete", "conditions": [{"type": "Complete", "status": "True",
            "reason": "Restarted", "message": "", "lastTransitionTime": "2026-01-02T03:04:05Z"}]});
        write_status(&shop, &name, forged).await?;
        says(&shop, &name, "Running", &words).await?;
        let mut manifest = dump().await?;
        t.delete(Kind::OPERATION, &name).await?;
        hold(Value::Null).await?;
        shop.healthy().await?;
        let after = shop.uids().await?;
        assert_eq!(after[&roles.primary], before[&roles.primary]);
        assert_ne!(after[&roles.standbys[0]], before[&roles.standbys[0]]);

        for phase in ["Running", "Complete"] {
            assert!(manifest.contains(&format!("phase: {phase}")), "{manifest}");
            let roles = shop.healthy().await?;
            let run = async {
                let created = t.try_kubectl(&["create", "--filename", "-"], &manifest).await?;
                ensure!(created.success && created.stderr.contains("status: dropped"), "{created:?}");
                says(&shop, &name, "Running", "Restarted 1 of 2").await?;
                write_status(&shop, &name, json!({})).await?;
                assert_eq!(completes(&shop, &name, "Restarted").await?, "Restarted 2 of 2 instances.");
                write_status(&shop, &name, json!({})).await?;
                completes(&shop, &name, "Restarted").await?;
                shop.healthy().await
            };
            let (after, deleted) = shop.witness(run).await?;
            assert_eq!(deleted, [roles.standbys[0].as_str(), &roles.primary]);
            assert_eq!(after.term, roles.term.plus(1));
            manifest = dump().await?;
            t.delete(Kind::OPERATION, &name).await?;
        }
        switches_over(&shop, &name).await?;
        shop.recovers(ledger).await.map(drop)
    });
}

async fn switches_over(shop: &Cluster, operation: &str) -> Result<()> {
    let standby = shop.healthy().await?.standbys.remove(0);
    let switchover = json!({"apiVersion": "pgkeel.dev/v1", "kind": "PgOperation", "metadata": {"name": operation},
        "spec": {"cluster": shop.name, "switchover": {"instance": standby}}});
    shop.namespace.post(Kind::OPERATION, &switchover).await?;
    completes(shop, operation, "SwitchedOver").await?;
    assert_eq!(shop.healthy().await?.primary, standby);
    for (endpoint, in_recovery) in [(shop.app().await?, "f"), (shop.replica().await?, "t")] {
        becomes(&endpoint, "SELECT pg_is_in_recovery()", in_recovery).await?;
    }

    // Here the rules meet a real StatefulSet and bound claims.
    let smaller = shop.edit(json!({"storage": {"size": "1G"}})).await;
    refused(smaller, &[("spec.storage.size", &format!("PVC data-{}-0 already holds 1Gi", shop.name))])
}
