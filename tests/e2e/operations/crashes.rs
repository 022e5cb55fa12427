//! The operator dies after each of its writes, and every operation still does its work once.

use pgkeel_tests::operator::LocalOperator;

use super::*;

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn own_operator_runs_each_operation_once_though_killed_after_every_write() {
    Test::new("crash-operate").elections(2).own_operator().run(async |t| {
        let operator = LocalOperator::new(t).await?;
        let shop = t.cluster("shop").replicas(2).create().await?;
        let before = operator.until(shop.healthy()).await?;
        let app = shop.app().await?;
        app.query(TABLE).await?;

        let vacuum = json!({"vacuum": {"database": "app", "analyze": true}, "ttlSecondsAfterFinished": 0});
        let vacuum = shop.request(vacuum).await?;
        operator.harried_until(async || expires(&shop, &vacuum).await).await?;
        let events = t.events(&vacuum).await?;
        assert_eq!(
            events.iter().map(|event| text(&event["reason"])).collect::<Vec<_>>(),
            ["Started", "Vacuumed"]
        );
        becomes(&app, VACUUMS, "1 1").await?;

        // The operator finds both at once.
        let switchover = shop.request(json!({"switchover": {}})).await?;
        let restart = shop.request(json!({"restart": {}})).await?;
        let both = operator.harried_until(async || {
            completes(&shop, &switchover, "SwitchedOver").await?;
            completes(&shop, &restart, "Restarted").await?;
            shop.healthy().await
        });
        let ((after, _), mut deleted) = shop.witness(both).await?;
        deleted.sort();
        assert_eq!(deleted, ["shop-0", "shop-1"]);
        assert_eq!(after.term, before.term.plus(2));
        Ok(())
    });
}
