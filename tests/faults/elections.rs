//! The primary fails, and a standby takes over.

use pgkeel_protocol::Cause;
use pgkeel_tests::{ledger::Ledger, outage::Outage, prelude::*, process::Signal};

#[test]
fn a_failed_primary_is_replaced() {
    Test::new("elections").elections(6).restarts(3).run(async |t| {
        let shop = t.cluster("shop").spread(3).create().await?;
        scenarios!(
            shop,
            a_killed_postgres_is_replaced_and_the_election_leaves_an_event,
            a_frozen_postgres_is_replaced_and_returns_without_being_thawed,
            a_primary_whose_agent_is_frozen_acknowledges_nothing_that_its_successor_lacks,
            when_the_winner_dies_while_it_is_promoted_another_takes_over_or_status_says_why_not,
        )
    });
}

async fn a_killed_postgres_is_replaced_and_the_election_leaves_an_event(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    shop.container(&before.primary).await?.signal_postgres(Signal::KILL)?;
    assert_ne!(shop.successor(before.term).await?, before.primary);

    let after = shop.recovers(ledger).await?;
    let (election, event) = shop.election(&after.primary, after.term).await?;
    assert_eq!((election.cause, election.proven), (Cause::PostgresFailed, true));
    assert_eq!(election.last_primary, Some(before.primary));
    assert!(event.contains("PostgreSQL"), "the Event gives no cause: {event}");
    assert!(
        event.contains(&format!("{} ms", election.total_millis())),
        "the Event gives no duration: {event}"
    );
    Ok(())
}

async fn a_primary_whose_agent_is_frozen_acknowledges_nothing_that_its_successor_lacks(
    shop: &Cluster,
) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let straight = Ledger::start(shop.direct("app", &before.primary).await?).await?;
    let container = shop.container(&before.primary).await?;
    container.first()?.signal(Signal::STOP)?;

    // Its PostgreSQL still runs, and believes that it leads.
    assert_ne!(shop.successor(before.term).await?, before.primary);
    straight.stalls_for(Duration::from_secs(3)).await?;
    ledger.advances().await?;
    container.signal_all(Signal::CONT)?;

    shop.healthy().await?;
    straight.stop();
    straight.tally_at(&shop.app().await?).await?.whole()?;
    shop.recovers(ledger).await.map(drop)
}

async fn a_frozen_postgres_is_replaced_and_returns_without_being_thawed(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    shop.container(&before.primary).await?.signal_postgres(Signal::STOP)?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    shop.recovers(ledger).await.map(drop)
}

async fn when_the_winner_dies_while_it_is_promoted_another_takes_over_or_status_says_why_not(
    shop: &Cluster,
) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let mut prepared = Vec::new();
    for standby in &before.standbys {
        prepared.push((standby, Outage::prepare(shop, standby).await?));
    }
    let first = shop.take_down(&before.primary).await?;

    // No pause between reads: a promotion takes a fraction of a second.
    let won = eventually("a standby wins", async || {
        loop {
            let record = shop.record().await?;
            if record.term > before.term && record.primary().is_some() {
                return Ok(record);
            }
        }
    })
    .await?;
    let winner = shop.pod_of(won.primary().context("no winner")?);
    let second =
        prepared.remove(prepared.iter().position(|(pod, _)| **pod == winner).context("no standby")?).1;
    second.begin()?;
    prepared.remove(0).1.end().await?;

    // One instance of three hears nobody, so it may not stand.
    shop.blames("Available", &[&winner, &before.primary]).await?;
    first.end().await?;
    if won.voters.is_empty() {
        shop.blames("Available", &[&winner]).await?;
    } else {
        assert_ne!(shop.successor(won.term).await?, winner);
        ledger.verify().await?;
    }
    second.end().await?;
    shop.recovers(ledger).await.map(drop)
}
