//! A pod that dies in the middle of a backup or a dump.

use pgkeel_tests::{backup::Backup, process::Signal};

use super::*;

const CHECKPOINTING: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE wait_event IN ('CheckpointStart', 'CheckpointDone')";
const LOCKED_OUT: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgkeel-backup' AND wait_event_type = 'Lock'";

async fn counts(cluster: &Cluster, query: &str, expected: &str) -> Result<()> {
    eventually(&format!("`{query}` gives {expected}"), async || {
        let found = cluster.superuser().await?.value(query).await?;
        ensure!(found == expected, "it gives {found}");
        Ok(())
    })
    .await
}

/// The id of the attempt that is under way.
async fn attempt(backup: &Backup) -> Result<String> {
    eventually("it runs", async || {
        let status = backup.get().await?["status"].take();
        ensure!(status["phase"] == "Running" && status["id"].is_string(), "{status}");
        Ok(text(&status["id"]).to_owned())
    })
    .await
}

/// Another attempt succeeds, and the one that died is never marked as finished.
async fn is_retried(backup: &Backup, dead: &str, bucket: &Bucket) -> Result<()> {
    let (stored, objects) = (backup.completes().await?, bucket.list().await?);
    ensure!(stored.id != dead, "the attempt that died has succeeded");
    ensure!(objects.contains(&stored.file("backup.json")), "{objects:#?}");
    ensure!(!objects.contains(&format!("{}/backups/{dead}/backup.json", stored.archive)), "{objects:#?}");
    Ok(())
}

#[test]
#[ignore = "takes over a minute: make soak-repeats"]
fn a_backup_and_a_dump_whose_pod_dies_are_taken_again_and_the_schedule_goes_on() {
    Test::new("interrupted").restarts(1).run(async |t| {
        let bucket = Bucket::plain(t).await?;
        let shop = archiving(t, "shop", bucket.repository()).ready().await?;
        note(&shop, 1).await?;
        // Without its PgBackup, the schedule that is set below begins with another at once.
        shop.becomes("Archiving", true).await?;
        let base = shop.scheduled("first", "Physical").await?;
        base.completes().await?;
        t.delete(Kind::BACKUP, &base.name).await?;

        let lock = shop.app().await?.connect().await?;
        lock.query("BEGIN; LOCK notes").await?;
        let dump = shop.request_backup("dump", "Dump").await?;
        counts(&shop, LOCKED_OUT, "1").await?;
        let dead = attempt(&dump).await?;
        shop.container("shop-0").await?.signal_all(Signal::KILL)?;
        is_retried(&dump, &dead, &bucket).await?;
        shop.healthy().await?;

        // The checkpoint holds the backup until the repository is cut off, so that it can begin and cannot end.
        let container = shop.container("shop-0").await?;
        let checkpointer = container.postgres()?.into_iter().find(|it| it.title.contains("checkpointer"));
        let checkpointer = checkpointer.context("there is no checkpointer")?;
        checkpointer.signal(Signal::STOP)?;
        shop.edit(json!({"backup": {"schedule": "* * * * *"}})).await?;
        let first = shop.scheduled("first", "Physical").await?;
        counts(&shop, CHECKPOINTING, "1").await?;
        container.network()?.block_port(bucket.server.http.port()).await?;
        checkpointer.signal(Signal::CONT)?;
        counts(&shop, CHECKPOINTING, "0").await?;
        let dead = attempt(&first).await?;
        t.delete(Kind::POD, "shop-0").await?;
        let stored = first.completes().await?;
        let info: Value = serde_json::from_slice(&bucket.get(&stored.file("backup.json")).await?)?;
        assert!(stored.id == dead && info["packs"]["attempt"] == 2, "{info}");

        note(&shop, 2).await?;
        let turn = shop.scheduled("turn", "Physical").await?.completes().await?;
        shop.edit(json!({"backup": {"schedule": null}})).await?;
        shop.archives_all().await?;

        // What a writer would leave that died later than any backup was finished.
        let mut half = bucket.get(&turn.file("base.tar.zst.000000")).await?;
        half.truncate(half.len() / 2);
        bucket.put(&format!("{}/backups/99991231T000000Z-00000000/base.tar.zst", turn.archive), half).await?;
        let copy = restoring(t, "copy", json!({"repository": bucket.repository()})).create().await?;
        holds(&copy, "1 2").await
    });
}
