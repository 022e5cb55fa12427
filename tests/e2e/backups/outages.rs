//! A repository that goes away in the middle of long work.

use pgkeel_tests::link::{Link, LinkState};

use super::*;

const SLOW: LinkState = LinkState::Slow { bytes_per_second: 200_000 };

/// Cuts the link once `message` shows progress, and mends it when that names the outage.
async fn interrupt(link: &Link, progress: &str, message: impl AsyncFn() -> Result<String>) -> Result<()> {
    for (words, state) in [(progress, LinkState::Down), ("aiting for the repository", LinkState::Up)] {
        eventually(&format!("status says {words:?}"), async || {
            let said = message().await?;
            ensure!(said.contains(words), "it says {said}");
            Ok(())
        })
        .await?;
        link.set(state);
    }
    Ok(())
}

#[test]
#[ignore = "repeats the tests of the repository on the lab: make soak-repeats"]
fn a_backup_and_a_restore_go_on_after_an_outage_and_a_dump_with_a_tablespace_restores() {
    Test::new("outages").run(async |t| {
        let (bucket, link) = Bucket::over_link(t).await?;
        let shop = archiving(t, "shop", bucket.repository()).ready().await?;
        shop.scheduled("first", "Physical").await?.completes().await?;
        note(&shop, 1).await?;

        link.set(SLOW);
        let backup = shop.request_backup("base", "Physical").await?;
        interrupt(&link, "Copying: ", async || Ok(text(&backup.get().await?["status"]["message"]).into()))
            .await?;
        backup.completes().await?;
        let events = t.kubectl(&["get", "events"]).await?;
        assert!(!events.contains("AttemptInterrupted"), "{events}");

        link.set(SLOW);
        let nameless = json!({"pod": {"securityContext": {"runAsUser": 4242, "fsGroup": 4343}}});
        let copy =
            restoring(t, "copy", json!({"backupRef": {"name": "base"}})).spec(nameless).create().await?;
        interrupt(&link, "unpacking", async || Ok(copy.condition("Ready").await?.message)).await?;
        holds(&copy, "1").await?;
        let log = t.kubectl(&["logs", "copy-0", "--all-containers"]).await?;
        assert!(!log.contains("the restore has failed"), "{log}");

        let admin = shop.superuser().await?;
        admin.query("COPY (SELECT) TO PROGRAM 'mkdir /pgdata/fast'").await?;
        admin.query("CREATE TABLESPACE fast LOCATION '/pgdata/fast'").await?;
        admin.query("GRANT CREATE ON TABLESPACE fast TO app").await?;
        shop.app().await?.query("ALTER TABLE notes SET TABLESPACE fast").await?;
        shop.request_backup("dump", "Dump").await?.completes().await?;
        holds(&restoring(t, "loaded", json!({"backupRef": {"name": "dump"}})).create().await?, "1").await
    });
}
