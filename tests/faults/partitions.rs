//! Pods lose each other, and all still reach the API server.

use pgkeel_tests::{ledger::Ledger, prelude::*};

#[test]
fn a_primary_is_deposed_only_when_every_voter_has_lost_it() {
    Test::new("partition").elections(1).run(async |t| {
        let (shop, before, ledger) = t.cluster("shop").spread(3).under_ledger().await?;
        let straight = Ledger::start(shop.direct("app", &before.primary).await?).await?;
        let network = shop.container(&before.primary).await?.network()?;
        let (one, other) = (&before.standbys[0], &before.standbys[1]);
        let peers = [shop.container(one).await?.ip, shop.container(other).await?.ip];

        network.block(&peers[..1]).await?;
        shop.voters_become(&[other]).await?;
        ledger.advances().await?;
        network.heal().await?;
        // Heartbeats return before WAL does, and a voter that is heard but gets no WAL is dropped, not waited for.
        let admin = shop.superuser().await?;
        let end = admin.value("select pg_current_wal_flush_lsn()").await?;
        let both_have_it =
            format!("select 1 from pg_stat_replication where flush_lsn >= '{end}' having count(*) = 2");
        eventually("both standbys get WAL again", async || admin.value(&both_have_it).await).await?;
        assert_eq!(shop.healthy().await?.term, before.term);

        network.block(&peers).await?;
        assert_ne!(shop.successor(before.term).await?, before.primary);
        straight.stalls_for(Duration::from_secs(3)).await?;
        ledger.verify().await?;
        network.heal().await?;

        shop.healthy().await?;
        straight.stop();
        straight.tally_at(&shop.app().await?).await?.whole()?;
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "a variant of the other partitions: make soak-repeats"]
fn a_primary_that_lost_its_standbys_does_not_win_their_election_while_they_are_slow() {
    Test::new("partition-slow").elections(1).run(async |t| {
        let required = t.cluster("shop").spread(3).spec(json!({"durability": "Required"}));
        let (shop, before, ledger) = required.under_ledger().await?;
        let (behind, voter) = (&before.standbys[0], &before.standbys[1]);
        let (slow, voting) = (shop.container(behind).await?, shop.container(voter).await?);
        let (network, slow_network) = (shop.container(&before.primary).await?.network()?, slow.network()?);

        // The voter will wait a whole timeout for this standby to catch up with it.
        slow_network.block_replication().await?;
        shop.voters_become(&[voter]).await?;
        network.block(&[slow.ip, voting.ip]).await?;
        assert_eq!(shop.successor(before.term).await?, *voter);

        // The old primary could not have taken these commits, with no standby in reach.
        slow_network.heal().await?;
        ledger.verify().await?;
        network.heal().await?;
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
fn when_two_instances_lose_each_other_only_one_goes_on() {
    Test::new("partition-two").elections(1).run(async |t| {
        let (shop, before, ledger) = t.cluster("shop").spread(2).under_ledger().await?;
        let (primary, standby) = (&before.primary, &before.standbys[0]);
        let straight =
            [shop.direct("app", primary).await?, shop.direct("app", standby).await?].map(Ledger::join);
        let network = shop.container(primary).await?.network()?;
        network.block(&[shop.container(standby).await?.ip]).await?;

        let survivor = eventually("one side goes on alone", async || {
            let record = shop.record().await?;
            record.primary().filter(|_| record.voters.is_empty()).with_context(|| format!("{record:?}"))
        })
        .await?;
        let survivor = usize::from(shop.pod_of(survivor) != *primary);
        straight[survivor].advances().await?;
        straight[1 - survivor].stalls_for(Duration::from_secs(8)).await?;
        ledger.advances().await?;
        network.heal().await?;

        shop.healthy().await?;
        for writer in straight {
            writer.stop();
            writer.tally_at(&shop.app().await?).await?.whole()?;
        }
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "a variant of the other partitions: make soak-repeats"]
fn a_primary_that_its_standbys_still_hear_is_replaced_if_others_cannot_reach_it() {
    Test::new("one-way").elections(2).run(async |t| {
        let shop = t.cluster("shop").spread(3).create().await?;
        scenarios!(shop, it_alone_has_lost_the_api_server, nobody_can_connect_to_it,)
    });
}

async fn it_alone_has_lost_the_api_server(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let (id, network) =
        (shop.report(&before.primary).await?.id, shop.container(&before.primary).await?.network()?);
    network.block_port(443).await?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    ledger.verify().await?;
    network.heal().await?;
    shop.recovers(ledger).await?;
    assert_eq!(shop.report(&before.primary).await?.id, id, "it did not stop cleanly");
    Ok(())
}

async fn nobody_can_connect_to_it(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let network = shop.container(&before.primary).await?.network()?;
    network.block_ingress().await?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    ledger.verify().await?;
    network.heal().await?;
    shop.recovers(ledger).await.map(drop)
}
