//! A restart waits for the maintenance window, and the operator wakes for that by itself.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_tests::preview::{predicts, with};

use super::*;

const SETTINGS: &str =
    "SELECT concat_ws(' ', current_setting('work_mem'), current_setting('max_connections'))";

/// A daily window that opens in the minute of `time`, in a zone that is 5:45 ahead of UTC.
fn window(time: Timestamp) -> Value {
    let schedule = (time + SignedDuration::from_mins(345)).strftime("%M %H * * *").to_string();
    json!({"maintenance": {"schedule": schedule, "duration": "30m", "timeZone": "Asia/Kathmandu"}})
}

#[test]
fn restarts_wait_for_the_window_and_reloads_and_switchovers_do_not() {
    Test::new("window").elections(3).run(async |t| {
        let later = Timestamp::now() + SignedDuration::from_hours(6);
        let opens = later.strftime("%FT%H:%M:00Z").to_string();
        let shop = t.cluster("shop").replicas(2).spec(window(later));
        let manifest = shop.manifest()?;
        let (shop, roles, ledger) = shop.under_slow_ledger().await?;
        let pods = shop.uids().await?;

        // For a lower limit the primary's agent would restart PostgreSQL by itself.
        let edit =
            json!({"parameters": {"work_mem": "9MB", "max_connections": 60}, "pod": {"labels": {"a": "b"}}});
        let diff = predicts(t, &with(&manifest, edit.clone()), 1, "Restart").await?;
        assert!(items(&diff["effects"]).iter().any(|effect| effect["waitsUntil"] == opens), "{diff}");
        let lives = shop.lives().await?;
        shop.edit_and_wait(edit).await?;
        shop.becomes("ChangesPending", true).await?;
        assert_eq!(shop.status().await?["pendingChanges"]["until"], opens);
        let shown = t.plugin(&["status", "shop"]).await?;
        assert!(
            [&opens, "max_connections", "Replacing shop-0, shop-1"].iter().all(|it| shown.contains(it)),
            "{shown}"
        );
        t.rest().await?;
        t.stays_quiet(Duration::from_secs(5)).await?;
        assert_eq!(everywhere(&shop, SETTINGS).await?, ["9MB 100"; 2]);
        assert_eq!(shop.lives().await?, lives);
        shop.switch_to(&roles.standbys[0]).await?;

        // Nothing but the time then tells the operator to begin.
        let soon = Timestamp::now() + SignedDuration::from_secs(70);
        shop.edit_and_wait(window(soon)).await?;
        let opens: Timestamp = text(&shop.status().await?["pendingChanges"]["until"]).parse()?;
        assert_eq!(shop.uids().await?, pods);
        shop.becomes("ChangesPending", false).await?;
        shop.recovers(ledger).await?;
        assert_eq!(everywhere(&shop, SETTINGS).await?, ["9MB 60"; 2]);
        for pod in shop.pods().await? {
            let created: Timestamp = text(&pod["metadata"]["creationTimestamp"]).parse()?;
            assert!(created >= opens && pod["metadata"]["labels"]["a"] == "b", "{}", pod["metadata"]);
        }
        Ok(())
    });
}
