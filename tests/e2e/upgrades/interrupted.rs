//! Going back from converted data, and crashes in the middle of `pg_upgrade`.

use pgkeel_tests::process::{Container, Process, Signal};

use super::*;

/// Waits until `pg_upgrade` runs in another pod than the one with the UID `not`.
async fn at_work(t: &Namespace, not: &str) -> Result<(String, Container, Process)> {
    eventually("pg_upgrade runs", async || {
        let uid = text(&t.get(Kind::POD, CONVERSION).await?["metadata"]["uid"]).to_owned();
        ensure!(uid != not, "the last pod is still there");
        let container = Container::of(t, CONVERSION).await?;
        let found = container.processes()?.into_iter().find(|it| it.title.contains("/pg_upgrade --link"));
        Ok((uid, container, found.context("it does not")?))
    })
    .await
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn converted_data_goes_back_until_the_commit_and_crashes_only_delay_the_upgrade() {
    Test::new("unupgrade").elections(1).run(async |t| {
        let (shop, _, ledger) = old_cluster(t)?.under_slow_ledger().await?;

        // The upgrade's own pods ask for little, so only the new primary finds no node.
        let mut stuck = forward()?;
        stuck["resources"] = json!({"requests": {"cpu": "1000"}});
        shop.edit(stuck).await?;
        converts(&shop).await?;
        shop.edit(back()?).await?;
        runs(&shop, old_major()?).await?;
        ledger.verify().await?;

        shop.edit(forward()?).await?;
        let (first, _, pg_upgrade) = at_work(t, "").await?;
        pg_upgrade.signal(Signal::KILL)?;
        let (_, container, _) = at_work(t, &first).await?;
        container.signal_all(Signal::KILL)?;
        eventually("the new image is in use", async || {
            let pod = t.get(Kind::POD, "shop-0").await?;
            let image = &pod["spec"]["containers"][0]["image"];
            ensure!(*image == forward()?["image"], "shop-0 has {image}");
            Ok(())
        })
        .await?;
        runs(&shop, new_major()).await?;
        shop.recovers(ledger).await.map(drop)
    });
}
