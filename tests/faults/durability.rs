//! What each durability does with no standby, and on failover.

use std::time::Instant;

use pgkeel_tests::{failover::Roles, ledger::Ledger, outage::Outage, prelude::*};

#[test]
fn preferred_goes_on_without_standbys_and_says_so() {
    Test::new("preferred").restarts(2).run(async |t| {
        let (shop, before, ledger) = t.cluster("shop").spread(3).under_ledger().await?;
        let (one, other) = shop.take_down_both(&before.standbys[0], &before.standbys[1]).await?;
        ledger.advances().await?;
        shop.voters_become(&[]).await?;
        shop.becomes("Durable", false).await?;
        shop.becomes("Available", true).await?;
        one.end().await?;
        other.end().await?;
        assert_eq!(shop.recovers(ledger).await?.term, before.term);
        Ok(())
    });
}

#[test]
fn required_makes_commits_wait_for_a_standby_and_loses_none_on_failover() {
    Test::new("required").elections(1).restarts(3).run(async |t| {
        let required = t.cluster("shop").spread(3).spec(json!({"durability": "Required"}));
        let (shop, before, ledger) = required.under_ledger().await?;
        let (one, other) = shop.take_down_both(&before.standbys[0], &before.standbys[1]).await?;
        ledger.stalls_for(Duration::from_secs(12)).await?;
        one.end().await?;
        ledger.advances().await?;
        other.end().await?;

        let before = shop.healthy().await?;
        let outage = shop.take_down(&before.primary).await?;
        shop.successor(before.term).await?;
        ledger.verify().await?;
        outage.end().await?;
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "takes over a minute: make soak-repeats"]
fn an_asynchronous_primary_waits_for_nobody_and_stops_before_it_is_replaced() {
    Test::new("asynchronous").elections(2).restarts(1).run(async |t| {
        let asynchronous = t.cluster("shop").spread(3).spec(json!({"durability": "Asynchronous"}));
        let (shop, before, ledger) = asynchronous.under_ledger().await?;
        assert_eq!(shop.superuser().await?.value("show synchronous_standby_names").await?, "");
        assert!(!shop.condition("Durable").await?.holds);

        // Clients still reach it. Only its peers and the API server do not.
        let straight = Ledger::start(shop.direct("app", &before.primary).await?).await?;
        let api = Namespace::existing("default").await?.get(Kind::SERVICE, "kubernetes").await?;
        let mut unreachable = vec![text(&api["spec"]["clusterIP"]).parse()?];
        for standby in &before.standbys {
            unreachable.push(shop.container(standby).await?.ip);
        }
        let network = shop.container(&before.primary).await?.network()?;
        network.block(&unreachable).await?;
        straight.advances().await?;
        shop.successor(before.term).await?;
        straight.stalls_for(Duration::from_secs(5)).await?;
        ledger.advances().await?;
        drop((straight, ledger));
        network.heal().await?;
        let before = shop.agrees().await?;
        durable_means_that_commits_wait(&shop, &before).await
    });
}

/// From the moment that status says `Durable`, the promise holds.
async fn durable_means_that_commits_wait(shop: &Cluster, before: &Roles) -> Result<()> {
    let (ledger, outage) = (shop.ledger().await?, Outage::prepare(shop, &before.primary).await?);
    let container = shop.container(&before.primary).await?;
    let admin = shop.superuser().await?.connect().await?;
    shop.edit(json!({"durability": "Preferred"})).await?;
    shop.becomes("Durable", true).await?;

    // A primary that still waited for nobody would now acknowledge commits that die with it.
    container.freeze_wal_senders()?;
    let frozen = Instant::now();
    let waiting = "select from pg_stat_activity where wait_event = 'SyncRep' and usename = 'app'";
    eventually("a commit waits for a standby", async || {
        admin.value(&format!("select 1 where exists ({waiting})")).await
    })
    .await?;
    assert_eq!(ledger.acknowledged_since(frozen), 0);
    outage.begin()?;

    assert_ne!(shop.successor(before.term).await?, before.primary);
    ledger.verify().await?;
    outage.end().await?;
    shop.recovers(ledger).await.map(drop)
}
