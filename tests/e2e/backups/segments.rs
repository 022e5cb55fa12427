//! Data whose WAL segments are not of the usual size.

use pgkeel_common::{api::Major, names::Names};
use pgkeel_protocol::Ordinal;

use super::*;

async fn works_with_segments_of(t: &Namespace, megabytes: u32) -> Result<()> {
    let (bucket, new) = (Bucket::plain(t).await?, Major::NEWEST.get());
    let old = settings()?.major.min(new - 1);
    let spec =
        json!({"image": settings()?.image(old), "storage": {"size": format!("{}Mi", 1024 + 12 * megabytes)}});
    let shop = t.cluster("shop").spec(spec.clone()).ready().await?;
    note(&shop, 1).await?;

    t.plugin(&["hibernate", "shop"]).await?;
    let claim = format!("claimName: {}", Names("shop").pvc(Ordinal(0)));
    let pod = include_str!("toolbox.yaml").split("---\n").last().unwrap_or_default();
    t.apply(pod.replace("IMAGE", &settings()?.image(old)).replace("claimName: backups", &claim)).await?;
    let toolbox = Toolbox(t.clone());
    eventually("the toolbox runs", async || toolbox.sh("true").await).await?;
    toolbox
        .sh(&format!("chmod 700 /backups/{old}; pg_resetwal --wal-segsize={megabytes} /backups/{old}"))
        .await?;
    t.delete(Kind::POD, "toolbox").await?;
    t.plugin(&["wake", "shop"]).await?;

    shop.edit(json!({"backup": {"repository": bucket.repository(), "archiveTimeoutSeconds": 2}})).await?;
    shop.scheduled("first", "Physical").await?.is_found("Sound", "pg_amcheck").await?;
    note(&shop, 2).await?;
    shop.archives_all().await?;
    let copy = restoring(t, "copy", json!({"repository": bucket.repository()})).spec(spec).create().await?;
    holds(&copy, "1 2").await?;

    copy.edit(json!({"image": settings()?.image(new), "upgrade": {"toVersion": new}})).await?;
    for (step, words) in [("Upgrading", "The expected downtime is about"), ("Upgraded", "")] {
        eventually(&format!("the upgrade announces {step}"), async || {
            let events = copy.events(step).await?;
            ensure!(!events.is_empty(), "{:?}", copy.condition("Ready").await);
            ensure!(format!("{events:?}").contains(words), "{events:?}");
            Ok(())
        })
        .await?;
    }
    holds(&copy, "1 2").await?;
    let size = copy
        .superuser()
        .await?
        .value("SELECT pg_size_bytes(current_setting('wal_segment_size')) >> 20")
        .await?;
    ensure!(size == megabytes.to_string(), "its segments have {size} MB");
    Ok(())
}

#[test]
#[ignore = "repeats other tests with larger segments: make soak-repeats"]
fn large_wal_segments_are_archived_verified_restored_and_upgraded() {
    Test::new("segments-64").elections(2).run(async |t| works_with_segments_of(t, 64).await);
}

#[test]
#[ignore = "repeats other tests with larger segments: make soak-repeats"]
fn the_largest_wal_segments_are_archived_verified_restored_and_upgraded() {
    Test::new("segments-1024").elections(2).run(async |t| works_with_segments_of(t, 1024).await);
}
