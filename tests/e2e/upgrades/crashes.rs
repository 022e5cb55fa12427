//! The operator dies after each of its writes, and the upgrade still ends.

use pgkeel_tests::operator::LocalOperator;

use super::*;

#[test]
fn own_operator_finishes_an_upgrade_though_killed_after_every_write() {
    Test::new("crash-upgrade").elections(1).own_operator().run(async |t| {
        let operator = LocalOperator::new(t).await?;
        let (shop, _, ledger) = operator.until(old_cluster(t)?.replicas(1).under_slow_ledger()).await?;
        shop.edit(forward()?).await?;
        operator.harried_until(async || shop.healthy().await).await?;
        operator.until(runs(&shop, new_major())).await?;
        operator.until(shop.recovers(ledger)).await.map(drop)
    });
}
