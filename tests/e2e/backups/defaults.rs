//! What a cluster can restore when it is given a repository, and nobody asks for a backup.

use pgkeel_common::api::Major;

use super::*;

const NOW: &str = "SELECT clock_timestamp()";

async fn latest_restore_time(cluster: &Cluster, after: &str) -> Result<String> {
    eventually(&format!("latestRestoreTime passes {after}"), async || {
        let latest = text(&cluster.status().await?["backup"]["latestRestoreTime"]).to_owned();
        let passed = pgkeel_common::time::instant(&latest)? >= pgkeel_common::time::instant(after)?;
        ensure!(passed, "it is {latest}");
        Ok(latest)
    })
    .await
}

/// Returns the reason of `Archiving`, and the message of `Ready`.
async fn hibernate(cluster: &Cluster) -> Result<(String, String)> {
    cluster.namespace.plugin(&["hibernate", &cluster.name]).await?;
    Ok((cluster.condition("Archiving").await?.reason, cluster.condition("Ready").await?.message))
}

#[test]
fn a_repository_alone_restores_a_time_just_past_and_the_last_commit_before_hibernation() {
    Test::new("defaults").elections(3).run(async |t| {
        let (bucket, link) = Bucket::over_link(t).await?;
        let backup = json!({"repository": bucket.repository(), "verify": false, "archiveTimeoutSeconds": 20});
        let shop = t.cluster("shop").replicas(2).spec(json!({"backup": backup})).ready().await?;
        shop.becomes("Archiving", true).await?;
        assert!(shop.status().await?["backup"]["earliestRestoreTime"].is_string());
        shop.scheduled("first", "Physical").await?.completes().await?;

        note(&shop, 1).await?;
        let time = shop.app().await?.value(NOW).await?;
        shop.superuser().await?.query("SELECT pg_create_restore_point('kept')").await?;
        shop.app().await?.query("DROP TABLE notes").await?;
        // The plugin fails as soon as the copy stalls.
        let restores = async |name: &str, target: &str, notes: &str| {
            t.plugin(&["restore", name, "--from=shop", "--replicas=1", target]).await?;
            holds(&Cluster::named(t, name), notes).await
        };
        let by_time = format!("--target-time={time}");
        tokio::try_join!(restores("by-time", &by_time, "1"), restores("by-name", "--target-name=kept", "1"))?;
        latest_restore_time(&shop, &time).await?;

        note(&shop, 2).await?;
        let time = shop.app().await?.value(NOW).await?;
        let (reason, message) = hibernate(&shop).await?;
        assert_eq!(reason, "Hibernated", "{message}");
        let latest = latest_restore_time(&shop, &time).await?;
        restores("asleep", &format!("--target-time={latest}"), "2").await?;

        t.plugin(&["wake", "shop"]).await?;
        shop.becomes("Archiving", true).await?;
        link.set(pgkeel_tests::link::LinkState::Down);
        note(&shop, 3).await?;
        let (reason, message) = hibernate(&shop).await?;
        assert!(reason == "WalNotArchived" && message.contains("is not archived"), "{reason}: {message}");
        Ok(())
    });
}

#[test]
#[ignore = "repeats an upgrade and a restore: make soak-repeats"]
fn an_upgrade_has_a_base_backup_on_each_side_and_the_plugin_restores_a_time_before_it() {
    Test::new("way-back").elections(1).run(async |t| {
        let (bucket, new) = (Bucket::plain(t).await?, Major::NEWEST.get());
        let image = settings()?.image(settings()?.major.min(new - 1));
        // No timer archives the last commit.
        let spec = json!({"image": image, "backup": {"archiveTimeoutSeconds": 3600}});
        let shop = archiving(t, "shop", bucket.repository()).spec(spec).ready().await?;
        let old = shop.scheduled("first", "Physical").await?.completes().await?.archive;
        note(&shop, 1).await?;
        let time = shop.app().await?.value(NOW).await?;

        shop.edit(json!({"image": settings()?.image(new), "upgrade": {"toVersion": new}})).await?;
        // Each step runs `initdb`, so each gets a wait of its own.
        for step in ["Upgrading", "Upgraded"] {
            eventually(&format!("the upgrade announces {step}"), async || {
                ensure!(!shop.events(step).await?.is_empty(), "{:?}", shop.condition("Ready").await);
                Ok(())
            })
            .await?;
        }
        eventually("the new archive can be restored", async || {
            let status = shop.status().await?;
            let backup = &status["backup"];
            ensure!(backup["archive"] != old && backup["earliestRestoreTime"].is_string(), "{status}");
            Ok(())
        })
        .await?;
        let backups = t.list(Kind::BACKUP, "").await?;
        let found = backups.iter().map(|it| (text(&it["metadata"]["name"]), it["status"]["archive"] == old));
        let found: Vec<_> = found.map(|(name, is_old)| (name.split('-').nth(1), is_old)).collect();
        assert_eq!(found, [(Some("before"), true), (Some("first"), true), (Some("upgrade"), false)]);

        note(&shop, 2).await?;
        t.plugin(&["restore", "copy", "--from=shop", "--target-time", &time]).await?;
        let copy = Cluster::named(t, "copy");
        assert_eq!(copy.get().await?["spec"]["image"], image);
        holds(&copy, "1").await
    });
}
