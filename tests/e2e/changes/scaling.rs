//! Scaling through the PgCluster and through its StatefulSet.

use std::collections::BTreeSet;

use super::*;

#[test]
fn kubectl_scales_up_across_nodes_and_down_past_the_primary_and_a_returning_claim_is_used_again() {
    Test::new("scale").elections(2).clones(1).run(async |t| {
        let scale =
            async |object, count: u32| t.kubectl(&["scale", object, &format!("--replicas={count}")]).await;
        let (shop, _, ledger) = t.cluster("shop").under_slow_ledger().await?;
        scale("pgc/shop", 3).await?;
        shop.healthy().await?;
        assert!(shop.condition("Durable").await?.holds);
        let nodes: BTreeSet<_> =
            shop.pods().await?.iter().map(|pod| pod["spec"]["nodeName"].to_string()).collect();
        assert_eq!(nodes.len(), kubectl(&["get", "nodes", "--output=name"]).await?.lines().count().min(3));
        let replica = shop.replica().await?;
        let standby = async || replica.value("SELECT pg_is_in_recovery()").await;
        assert_eq!(eventually("a standby answers", standby).await?, "t");

        // The claim that stays behind is a former primary's, and falls behind.
        let before = shop.switch_to("shop-2").await?;
        let claim = t.get(Kind::CLAIM, "data-shop-2").await?["metadata"]["uid"].take();
        scale("pgc/shop", 2).await?;
        let after = shop.healthy().await?;
        assert_eq!(after.term, before.term.plus(1));
        slots_match(&shop, &after).await?;
        shop.write_wal(2, &after.standbys).await?;
        shop.superuser().await?.query("CHECKPOINT").await?;
        ledger.verify().await?;

        scale("statefulset/shop", 3).await?;
        counts_become(&shop, 3).await?;
        announced(&shop, "Normal", "StatefulSet").await?;
        assert_eq!(shop.healthy().await?.term, after.term);
        assert_eq!(t.get(Kind::CLAIM, "data-shop-2").await?["metadata"]["uid"], claim);

        shop.edit_and_wait(json!({"durability": "Required"})).await?;
        scale("statefulset/shop", 1).await?;
        announced(&shop, "Warning", "needs a standby").await?;
        counts_become(&shop, 3).await?;
        shop.recovers(ledger).await.map(drop)
    });
}
