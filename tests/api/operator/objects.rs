//! The objects that the operator makes, and those that it leaves alone.

use pgkeel_tests::prelude::*;

use crate::hibernates;

#[test]
fn someone_elses_object_under_our_name_is_reported_and_left_alone() {
    Test::new("taken").run(async |t| {
        t.kubectl(&["create", "service", "clusterip", "shop", "--tcp", "80"]).await?;
        let theirs = t.get(Kind::SERVICE, "shop").await?;
        let shop = t.cluster("shop").replicas(0).create().await?;
        hibernates(&t.cluster("other").replicas(0).create().await?).await?;

        let stalled = shop.becomes("Stalled", true).await?;
        assert!(
            stalled.reason == "NameTaken" && stalled.message.starts_with("Service shop exists"),
            "{stalled:?}"
        );
        assert_eq!(t.get(Kind::SERVICE, "shop").await?, theirs);
        assert_eq!(t.list(Kind::SECRET, "pgkeel.dev/cluster=shop").await?.len(), 0);

        t.delete(Kind::SERVICE, "shop").await?;
        hibernates(&shop).await
    });
}

#[test]
fn a_paused_cluster_gets_a_status_and_nothing_else() {
    Test::new("paused").run(async |t| {
        let shop = t.cluster("shop").replicas(0).create().await?;
        hibernates(&shop).await?;
        shop.edit(json!({"paused": true, "replicas": 1})).await?;
        shop.not_ready_because("Paused").await?;
        t.delete(Kind::SERVICE, "shop-replica").await?;
        eventually("status names the missing Service", async || {
            ensure!(shop.not_ready_because("Paused").await?.contains("Service shop-replica"));
            Ok(())
        })
        .await?;
        assert_eq!(t.find(Kind::SERVICE, "shop-replica").await?, None);
        assert_eq!(t.get(Kind::STATEFUL_SET, "shop").await?["spec"]["replicas"], 0);

        shop.edit(json!({"paused": false, "replicas": 0})).await?;
        hibernates(&shop).await?;
        t.get(Kind::SERVICE, "shop-replica").await.map(drop)
    });
}

#[test]
fn the_policies_leave_other_softwares_agents_alone() {
    Test::new("bystander").run(async |t| {
        t.kubectl(&["create", "serviceaccount", "monitor-agent"]).await?;
        t.kubectl(&["create", "configmap", "monitor-leader"]).await?;
        t.kubectl(&["create", "role", "all", "--verb=*", "--resource=configmaps"]).await?;
        let account = format!("--serviceaccount={}:monitor-agent", t.name());
        t.kubectl(&["create", "rolebinding", "all", "--role=all", &account]).await?;
        let monitor = format!("--as=system:serviceaccount:{}:monitor-agent", t.name());
        eventually("it may write its own ConfigMap", async || {
            t.kubectl(&["label", "configmap", "monitor-leader", "any=label", &monitor]).await.map(drop)
        })
        .await
    });
}
