//! Nobody can prove that it holds every commit, so nobody leads.

use pgkeel_common::names::Names;
use pgkeel_tests::{failover::Roles, ledger::Ledger, outage::Outage, prelude::*};

/// Long enough for several failure timeouts to pass.
const PATIENCE: Duration = Duration::from_secs(12);

/// Leaves only the second standby running, which lacks commits. Returns the outages of the primary and the voter.
async fn leave_only_a_stale_standby(
    shop: &Cluster,
    roles: &Roles,
    ledger: &Ledger,
) -> Result<(Outage, Outage)> {
    let (voter, stale) = (&roles.standbys[0], &roles.standbys[1]);
    let outage = shop.take_down(stale).await?;
    shop.voters_become(&[voter]).await?;
    ledger.advances().await?;
    let others = shop.take_down_both(&roles.primary, voter).await?;
    outage.end().await?;
    shop.container(stale).await?;
    Ok(others)
}

async fn nobody_takes_over(shop: &Cluster, before: &Roles, ledger: &Ledger) -> Result<()> {
    let no_winner = consistently(PATIENCE, "nobody wins", async || {
        let record = shop.record().await?;
        ensure!(record.term == before.term || record.primary().is_none(), "{record:?}");
        Ok(())
    });
    tokio::try_join!(no_winner, ledger.stalls_for(PATIENCE)).map(drop)
}

async fn a_stale_standby_leads_only_when_forced_and_the_operation_says_what_may_be_lost(
    shop: &Cluster,
) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let (primary, voter) = leave_only_a_stale_standby(shop, &before, &ledger).await?;
    nobody_takes_over(shop, &before, &ledger).await?;
    shop.blames("Available", &[&before.primary, &before.standbys[0]]).await?;

    let (stale, term) = (&before.standbys[1], shop.status().await?["term"].take());
    let force = json!({"failover": {"instance": stale, "term": term, "acceptDataLoss": true}});
    let outcome = shop.outcome(&shop.request(force.clone()).await?).await?;
    assert!(
        outcome.holds && ["lose", "lost", "loss"].iter().any(|word| outcome.message.contains(word)),
        "{outcome:?}"
    );
    assert_eq!(shop.successor(before.term).await?, *stale);
    assert!(!ledger.tally().await?.lost.is_empty(), "the standby was not stale");
    drop(ledger);

    primary.end().await?;
    voter.end().await?;
    let after = shop.agrees().await?;
    assert_eq!(after.primary, *stale);
    let again = shop.outcome(&shop.request(force).await?).await?;
    assert!(!again.holds && again.message.contains("term"), "{again:?}");
    assert_eq!(shop.record().await?.term, after.term);
    Ok(())
}

async fn a_primary_that_returns_with_an_empty_volume_waits_for_the_voter(shop: &Cluster) -> Result<()> {
    let t = &shop.namespace;
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let system = shop.record().await?.system;
    let (_replaced, voter) = leave_only_a_stale_standby(shop, &before, &ledger).await?;
    t.delete(Kind::CLAIM, &format!("data-{}", before.primary)).await?;
    t.kubectl(&["delete", "pod", &before.primary]).await?;
    shop.container(&before.primary).await?;

    nobody_takes_over(shop, &before, &ledger).await?;
    shop.blames("Available", &[&before.standbys[0]]).await?;
    voter.end().await?;
    shop.recovers(ledger).await?;
    assert_eq!(shop.record().await?.system, system);
    Ok(())
}

#[test]
fn nobody_leads_without_proof() {
    Test::new("waiting").elections(6).restarts(4).run(async |t| {
        let shop = t.cluster("shop").spread(3).create().await?;
        scenarios!(
            shop,
            a_deleted_record_is_rebuilt_once_the_instance_on_every_claim_has_reported,
            a_primary_that_returns_with_an_empty_volume_waits_for_the_voter,
            a_stale_standby_leads_only_when_forced_and_the_operation_says_what_may_be_lost,
        )
    });
}

async fn a_deleted_record_is_rebuilt_once_the_instance_on_every_claim_has_reported(
    shop: &Cluster,
) -> Result<()> {
    let t = &shop.namespace;
    let (first, ledger) = shop.healthy_under_ledger().await?;
    let (record, system) = (Names(&shop.name).leader_record(), shop.record().await?.system);
    t.delete(Kind::CONFIG_MAP, &record).await?;
    shop.successor(first.term).await?;
    let second = shop.healthy().await?;
    ledger.verify().await?;

    // This time the record goes while the primary and a voter are down, and the rest is stale.
    let (primary, voter) = leave_only_a_stale_standby(shop, &second, &ledger).await?;
    t.delete(Kind::CONFIG_MAP, &record).await?;
    voter.end().await?;
    shop.container(&second.standbys[0]).await?;
    ledger.stalls_for(PATIENCE).await?;
    shop.blames("Available", &[&second.primary]).await?;
    primary.end().await?;

    assert!(shop.recovers(ledger).await?.term > second.term);
    assert_eq!(shop.record().await?.system, system);
    Ok(())
}
