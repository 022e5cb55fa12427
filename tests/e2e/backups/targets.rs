//! Restores to a time, an LSN and a named point.

use pgkeel_tests::process::{Container, Signal};
use tokio::time::{sleep, timeout};

use super::*;

/// Stops the server that replays WAL. It lives for only a moment, so `eventually` would miss it.
async fn freeze_recovery(container: &Container) -> Result<()> {
    let watch = async {
        while container.signal_postgres(Signal::STOP).is_err() {
            sleep(Duration::from_millis(30)).await;
        }
    };
    timeout(settings()?.wait, watch).await.context("recovery never began")
}

/// First asks for a time before any backup, then for `time`, and loses the pod in the middle of that.
async fn restore_against_the_odds(t: &Namespace, bucket: &Bucket, archive: &str, time: &str) -> Result<()> {
    bucket.grant(t).await?;
    let restore =
        json!({"repository": bucket.repository(), "archive": archive, "targetTime": "2020-01-02T03:04:05Z"});
    let copy = restoring(t, "by-time", restore).create().await?;
    let words = ["2020-01-02T03:04:05Z cannot be reached", archive, "reaches from 2", ") to 2"];
    fails(&copy, "Ready", "RestoreFailed", &words).await?;
    ensure!(copy.condition("Stalled").await?.holds && !copy.condition("Available").await?.holds);

    let container = copy.container("by-time-0").await?;
    let correction = copy.edit(json!({"bootstrap": {"restore": {"targetTime": time}}}));
    tokio::try_join!(correction, freeze_recovery(&container))?;
    fails(&copy, "Ready", "Restoring", &["by-time-0 is restoring"]).await?;
    // In the other order the kubelet may start the container again, which then finishes the restore.
    t.delete(Kind::POD, "by-time-0").await?;
    container.signal_all(Signal::KILL)?;
    holds(&copy, "1 2").await
}

#[test]
fn a_restore_stops_at_its_target_states_the_range_if_it_cannot_and_survives_its_pod() {
    Test::new("targets").run(async |t| {
        let bucket = Bucket::plain(t).await?;
        let shop = archiving(t, "shop", bucket.repository()).ready().await?;
        note(&shop, 1).await?;
        shop.back_up("early").await?;
        let admin = shop.superuser().await?;
        note(&shop, 2).await?;
        let time = admin.value("SELECT clock_timestamp()").await?;
        note(&shop, 3).await?;
        let lsn = admin.value("SELECT pg_current_wal_insert_lsn()").await?;
        note(&shop, 4).await?;
        admin.value("SELECT pg_create_restore_point('it''s 4')").await?;
        note(&shop, 5).await?;
        // The newest backup is past every target, and must be passed over.
        shop.back_up("late").await?;

        let by_lsn = json!({"repository": bucket.repository(), "targetLsn": lsn});
        let by_name = json!({"backupRef": {"name": "early"}, "targetName": "it's 4"});
        let archive = format!("{}.shop", t.name());
        let (by_time, by_lsn, by_name) = tokio::join!(
            Test::new("elsewhere")
                .restarts(1)
                .lane(async |other| restore_against_the_odds(other, &bucket, &archive, &time).await),
            async { holds(&restoring(t, "by-lsn", by_lsn).create().await?, "1 2 3").await },
            async { holds(&restoring(t, "by-name", by_name).create().await?, "1 2 3 4").await },
        );
        all([by_time, by_lsn, by_name])
    });
}
