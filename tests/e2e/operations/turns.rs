//! Operations beside each other, and beside a rollout.

use super::*;

#[test]
fn operations_and_a_rollout_take_turns_and_a_stuck_one_does_not_block_a_failover() {
    Test::new("turns").elections(3).run(async |t| {
        let shop = t.cluster("shop").replicas(2).create().await?;
        let roles = shop.healthy().await?;
        let failover =
            json!({"failover": {"instance": roles.standbys[0], "term": roles.term, "acceptDataLoss": true}});
        let session = shop.app().await?.connect().await?;
        session.query(TABLE).await?;
        session.query("BEGIN; LOCK t IN ACCESS SHARE MODE").await?;
        let vacuum = shop.request(json!({"vacuum": {"database": "app", "full": true}})).await?;
        says(&shop, &vacuum, "Running", "waiting for a lock").await?;

        let before = shop.uids().await?;
        let switchover = shop.request(json!({"switchover": {}})).await?;
        shop.edit(json!({"pod": {"env": [{"name": "CHANGED", "value": "yes"}]}})).await?;
        says(&shop, &switchover, "Pending", &format!("PgOperation {vacuum} goes first.")).await?;
        shop.blames("Ready", &[&vacuum]).await?;

        // One that cannot work does not wait for its turn to say so.
        let beyond = shop.request(json!({"switchover": {"instance": "shop-7"}})).await?;
        fails(&shop, &beyond, "InstanceNotFound", "spec.switchover.instance: there is no instance shop-7")
            .await?;
        let astray = Cluster::named(t, "nowhere").request(json!({"restart": {}})).await?;
        fails(&shop, &astray, "ClusterNotFound", "spec.cluster: this namespace has no PgCluster nowhere")
            .await?;
        assert_eq!(shop.uids().await?, before);

        let the_rest = async {
            completes(&shop, &shop.request(failover.clone()).await?, "FailedOver").await?;
            fails(&shop, &vacuum, "Interrupted", &roles.primary).await?;
            let message = completes(&shop, &switchover, "SwitchedOver").await?;
            Ok((message, shop.healthy().await?))
        };
        let ((message, after), deleted) = shop.witness(the_rest).await?;
        assert_eq!(deleted, [roles.primary.as_str(), &roles.standbys[0]]);
        assert!(message.starts_with(&format!("{} took over", after.primary)), "{message}");

        // One term each for the failover, the rollout and the switchover, and none for a copy.
        fails(&shop, &shop.request(failover).await?, "TermChanged", "spec.failover.term: ").await?;
        assert_eq!(shop.healthy().await?.term, roles.term.plus(3));
        assert_eq!(shop.app().await?.value("SELECT count(*) FROM t").await?, "100");
        Ok(())
    });
}
