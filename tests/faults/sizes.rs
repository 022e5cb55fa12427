//! Clusters of two and of five.

use pgkeel_tests::prelude::*;

#[test]
fn a_cluster_of_two_fails_over_and_then_waits_for_the_instance_that_went_on_alone() {
    Test::new("two").elections(2).restarts(2).run(async |t| {
        let (shop, before, ledger) = t.cluster("shop").spread(2).under_ledger().await?;
        let first = shop.take_down(&before.primary).await?;
        let survivor = shop.successor(before.term).await?;
        assert_eq!(survivor, before.standbys[0]);
        ledger.verify().await?;
        shop.becomes("Durable", false).await?;

        // Its last commits are nowhere else.
        let second = shop.take_down(&survivor).await?;
        first.end().await?;
        shop.container(&before.primary).await?;
        ledger.stalls_for(Duration::from_secs(10)).await?;
        shop.blames("Available", &[&survivor]).await?;
        second.end().await?;
        shop.recovers(ledger).await?;
        shop.becomes("Durable", true).await.map(drop)
    });
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn a_cluster_of_five_keeps_its_voters_off_the_primarys_node_and_survives_losing_two() {
    Test::new("five").elections(1).restarts(3).run(async |t| {
        let (shop, before, ledger) = t.cluster("shop").replicas(5).under_ledger().await?;
        assert_eq!(before.voters.len(), 2);
        for voter in &before.voters {
            assert_ne!(shop.node_of(voter).await?, shop.node_of(&before.primary).await?);
        }
        let bystander =
            before.standbys.iter().find(|pod| !before.voters.contains(pod)).context("all vote")?;
        let (primary, other) = shop.take_down_both(&before.primary, bystander).await?;
        shop.successor(before.term).await?;
        ledger.verify().await?;
        primary.end().await?;
        other.end().await?;

        // A lost voter is replaced by a standby that had no vote.
        let lost = shop.healthy().await?.voters.remove(0);
        let outage = shop.take_down(&lost).await?;
        eventually("two others vote", async || {
            let voters = shop.record().await?.voters;
            ensure!(
                voters.len() == 2 && voters.iter().all(|voter| shop.pod_of(*voter) != lost),
                "{voters:?}"
            );
            Ok(())
        })
        .await?;
        outage.end().await?;
        shop.recovers(ledger).await.map(drop)
    });
}
