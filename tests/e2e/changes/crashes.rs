//! The operator dies after each of its writes, and still finishes what it began.

use pgkeel_protocol::Cause;
use pgkeel_tests::{images, operator::LocalOperator};

use super::*;

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn own_operator_finishes_a_rollout_though_killed_after_every_write() {
    Test::new("crash-roll").elections(1).own_operator().run(async |t| {
        let operator = LocalOperator::new(t).await?;
        let minors = images::minors()?;
        let old = t.cluster("shop").replicas(2).spec(json!({"image": minors.older}));
        let (shop, before, ledger) = operator.until(old.under_slow_ledger()).await?;
        shop.edit(json!({"image": minors.newer})).await?;
        let ((after, _), deleted) =
            shop.witness(operator.harried_until(async || shop.healthy().await)).await?;
        rolled_in_order(&before, &deleted, &after)?;
        for pod in shop.pods().await? {
            assert_eq!(pod["spec"]["containers"][0]["image"], minors.newer);
        }
        assert_eq!(
            t.get(Kind::STATEFUL_SET, "shop").await?["spec"]["updateStrategy"]["type"],
            "RollingUpdate"
        );
        operator.until(shop.recovers(ledger)).await.map(drop)
    });
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn own_operator_finishes_a_scale_down_though_killed_after_every_write() {
    Test::new("crash-shrink").elections(2).own_operator().run(async |t| {
        let operator = LocalOperator::new(t).await?;
        let (shop, _, ledger) = operator.until(t.cluster("shop").replicas(3).under_slow_ledger()).await?;
        let before = operator.until(shop.switch_to("shop-2")).await?;
        shop.edit(json!({"replicas": 2})).await?;
        let ((after, _), deleted) =
            shop.witness(operator.harried_until(async || shop.healthy().await)).await?;
        assert_eq!((deleted, after.term), (vec!["shop-2".to_owned()], before.term.plus(1)));
        // A primary whose pod had been stopped first would have left with another cause.
        let elections = shop.report(&after.primary).await?.elections;
        assert_eq!(
            elections.last().map(|election| (election.term, election.cause)),
            Some((after.term, Cause::Switchover))
        );
        slots_match(&shop, &after).await?;
        operator.until(shop.recovers(ledger)).await.map(drop)
    });
}
