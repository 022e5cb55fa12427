//! A setting that the data needs.

use super::*;

const SHOW: &str = "SHOW max_prepared_transactions";

#[test]
fn a_setting_that_a_prepared_transaction_needs_stays_until_that_is_committed() {
    Test::new("prepared").elections(1).run(async |t| {
        let spec = json!({"parameters": {"max_prepared_transactions": 5}});
        let (shop, before, ledger) = t.cluster("shop").replicas(2).spec(spec).under_slow_ledger().await?;
        let (app, lives) = (shop.app().await?, shop.lives().await?);
        app.query("BEGIN; CREATE TABLE paid AS SELECT 7; PREPARE TRANSACTION 'order'").await?;

        shop.edit(json!({"parameters": null})).await?;
        let stalled = shop.becomes("Stalled", true).await?;
        assert_eq!(stalled.reason, "SettingInUse");
        assert!(stalled.message.contains("max_prepared_transactions stays at 5"), "{stalled:?}");
        assert_eq!(shop.lives().await?, lives);

        // A new primary, and a new pod, find the same need.
        t.delete(Kind::POD, &before.primary).await?;
        let primary = shop.successor(before.term).await?;
        shop.voters_become(&[&before.primary]).await?;
        eventually("the new primary names the need", async || {
            let message = shop.not_ready_because("SettingInUse").await?;
            ensure!(message.starts_with(&primary), "{message}");
            Ok(())
        })
        .await?;
        assert_eq!(everywhere(&shop, SHOW).await?, ["5", "5"]);

        app.query("COMMIT PREPARED 'order'").await?;
        eventually("the setting is lowered", async || {
            ensure!(everywhere(&shop, SHOW).await? == ["0", "0"], "it is not");
            Ok(())
        })
        .await?;
        assert_eq!(shop.healthy().await?.primary, primary);
        assert_eq!(app.value("TABLE paid").await?, "7");

        // That restarted the primary in place, which takes a commit that waits before any client.
        let log = t.kubectl(&["logs", &primary, "--container", "postgres"]).await?;
        let (_, restart) = log.rsplit_once("ready to accept connections").context("it never started")?;
        let (held, _) =
            restart.split_once("a commit was seen to wait").context("no commit was seen to wait")?;
        assert!(!held.contains("is now a candidate for quorum synchronous standby"), "{held}");
        ledger.verify().await.map(drop)
    });
}
