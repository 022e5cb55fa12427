//! The primary hands over on purpose.

use pgkeel_protocol::Cause;
use pgkeel_tests::{prelude::*, process::Signal};

#[test]
fn a_planned_change_of_primary_loses_nothing() {
    Test::new("planned").elections(4).restarts(1).run(async |t| {
        let shop = t.cluster("shop").spread(3).create().await?;
        scenarios!(
            shop,
            a_switchover_and_the_deletion_of_the_primarys_pod_lose_nothing_and_rewind_nobody,
            a_switchover_to_a_standby_that_stalls_loses_nothing,
        )
    });
}

async fn a_switchover_and_the_deletion_of_the_primarys_pod_lose_nothing_and_rewind_nobody(
    shop: &Cluster,
) -> Result<()> {
    let t = &shop.namespace;
    let (first, ledger) = shop.healthy_under_ledger().await?;
    let id = shop.report(&first.primary).await?.id.context("it has no id")?;
    let second = shop.switch_to(&first.standbys[1]).await?;
    assert_eq!(shop.election(&second.primary, second.term).await?.0.cause, Cause::Switchover);
    assert_eq!(shop.report(&first.primary).await?.id, Some(id), "the old primary was rebuilt");
    ledger.verify().await?;

    let id = shop.report(&second.primary).await?.id.context("it has no id")?;
    t.delete(Kind::POD, &second.primary).await?;
    assert_ne!(shop.successor(second.term).await?, second.primary);
    let third = shop.recovers(ledger).await?;
    assert_eq!(shop.election(&third.primary, third.term).await?.0.cause, Cause::PrimaryStopped);
    assert_eq!(shop.report(&second.primary).await?.id, Some(id), "the old primary was rebuilt");
    Ok(())
}

async fn a_switchover_to_a_standby_that_stalls_loses_nothing(shop: &Cluster) -> Result<()> {
    let (_, ledger) = shop.healthy_under_ledger().await?;
    for agent_too in [false, true] {
        let target = shop.healthy().await?.standbys.remove(0);
        let container = shop.container(&target).await?;
        // It falls behind while it still seems to stream.
        container.signal_postgres(Signal::STOP)?;
        if agent_too {
            container.signal_all(Signal::STOP)?;
        }
        ledger.advances().await?;
        let operation = shop.request(json!({"switchover": {"instance": target}})).await?;

        // Nobody thaws it: its agent or the kubelet must restart it.
        let outcome = shop.outcome(&operation).await?;
        let after = shop.healthy().await?;
        ledger.verify().await?;
        assert!(!outcome.holds || after.primary == target, "{outcome:?}, but {} leads", after.primary);
        assert!(outcome.holds || outcome.message.contains(&target), "{outcome:?} does not name {target}");
    }
    shop.recovers(ledger).await.map(drop)
}

#[test]
fn with_failover_disabled_a_dead_primary_is_awaited_and_a_switchover_still_works() {
    Test::new("no-failover").elections(1).restarts(1).run(async |t| {
        let manual = t.cluster("shop").spread(2).spec(json!({"failover": {"enabled": false}}));
        let (shop, before, ledger) = manual.under_ledger().await?;
        let outage = shop.take_down(&before.primary).await?;
        ledger.stalls_for(Duration::from_secs(10)).await?;
        shop.blames("Available", &[&before.primary]).await?;
        outage.end().await?;
        assert_eq!(shop.healthy().await?.primary, before.primary);

        shop.switch_to(&before.standbys[0]).await?;
        shop.recovers(ledger).await.map(drop)
    });
}
