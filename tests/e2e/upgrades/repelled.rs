//! An instance's anti-affinity keeps the converting pod off its node while it stops.

use super::*;

#[test]
#[ignore = "repeats an upgrade: make soak-repeats"]
fn the_conversion_starts_once_the_instance_that_repelled_it_has_gone() {
    Test::new("repelled").elections(1).run(async |t| {
        // As the first process, it ignores the signal to stop.
        let lingers = json!({"name": "side", "image": settings()?.image(old_major()?),
            "command": ["sh", "-c", "trap exit USR1; sleep infinity & wait"]});
        let shop = old_cluster(t)?.spread(1).spec(json!({"pod": {"sidecars": [lingers]}})).ready().await?;

        let mut edit = forward()?;
        edit["pod"] = json!({"sidecars": null});
        shop.edit(edit).await?;
        announces(&shop, "Upgrading").await?;
        eventually("the scheduler turns the conversion away", async || {
            let conditions = &t.get(Kind::POD, CONVERSION).await?["status"]["conditions"];
            let repelled = |it: &Value| text(&it["message"]).contains("existing pods anti-affinity");
            ensure!(items(conditions).iter().any(repelled), "{conditions}");
            Ok(())
        })
        .await?;

        // The command may end with its container.
        t.kubectl(&["exec", "shop-0", "--container", "side", "--", "sh", "-c", "kill -USR1 1"]).await.ok();
        announces(&shop, "UpgradeConverted").await?;
        runs(&shop, new_major()).await
    });
}
