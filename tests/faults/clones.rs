//! A clone replaces a standby's copy only when it can, and outlasts a stall.

use pgkeel_tests::prelude::*;

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn a_rebuild_gives_up_no_copy_that_it_cannot_replace() {
    Test::new("clones").clones(2).elections(1).run(async |t| {
        let shop = t.cluster("shop").spread(2).spec(json!({"storage": {"size": "512Mi"}})).create().await?;
        scenarios!(
            shop,
            a_tablespace_on_the_volume_is_cloned_and_any_other_is_refused,
            a_damaged_primary_is_named_with_room_for_two_copies_and_without,
        )
    });
}

async fn rebuild(shop: &Cluster, pod: &str) -> Result<Condition> {
    shop.outcome(&shop.request(shop.rebuild_of(pod).await?).await?).await
}

async fn is_refused(shop: &Cluster, pod: &str, words: &[&str]) -> Result<()> {
    let id = shop.report(pod).await?.id;
    let outcome = rebuild(shop, pod).await?;
    assert_eq!((outcome.holds, &*outcome.reason), (false, "CloneFailed"), "{outcome:?}");
    let status = shop.not_ready_because("CloneFailed").await?;
    assert!(
        words.iter().all(|word| outcome.message.contains(word) && status.contains(word)),
        "{outcome:?} {status}"
    );
    assert_eq!(shop.report(pod).await?.id, id);
    shop.voters_become(&[pod]).await
}

async fn has_rows(shop: &Cluster, pod: &str, table: &str) -> Result<()> {
    eventually(&format!("{pod} has the rows of {table}"), async || {
        let count =
            shop.direct("superuser", pod).await?.value(&format!("select count(*) from {table}")).await?;
        ensure!(count == "1000", "it has {count}");
        Ok(())
    })
    .await
}

async fn a_tablespace_on_the_volume_is_cloned_and_any_other_is_refused(shop: &Cluster) -> Result<()> {
    let (roles, ledger) = shop.healthy_under_ledger().await?;
    let (admin, standby) = (shop.superuser().await?, &roles.standbys[0]);
    // The standby makes the first directory by itself.
    shop.exec(&roles.primary, &["mkdir", "/pgdata/a=b", "/tmp/elsewhere"]).await?;
    shop.exec(standby, &["mkdir", "/tmp/elsewhere"]).await?;
    admin.query("create tablespace elsewhere location '/tmp/elsewhere'").await?;
    admin.query("create tablespace near location '/pgdata/a=b'").await?;
    admin.query("create table near tablespace near as select generate_series(1, 1000)").await?;
    has_rows(shop, standby, "near").await?;
    shop.healthy().await?;
    is_refused(shop, standby, &["/tmp/elsewhere", "not on the data volume"]).await?;

    admin.query("drop tablespace elsewhere").await?;
    let outcome = rebuild(shop, standby).await?;
    assert!(outcome.holds, "{outcome:?}");
    has_rows(shop, standby, "near").await?;
    let location = "select pg_tablespace_location(oid) from pg_tablespace where spcname = 'near'";
    assert_eq!(shop.psql(standby, location).await?, "/pgdata/a=b");
    shop.recovers(ledger).await.map(drop)
}

async fn a_damaged_primary_is_named_with_room_for_two_copies_and_without(shop: &Cluster) -> Result<()> {
    let roles = shop.healthy().await?;
    let (admin, primary, standby) = (shop.superuser().await?, &roles.primary, &roles.standbys[0]);
    admin
        .query("create table kept with (autovacuum_enabled = off) as select generate_series(1, 1000)")
        .await?;
    admin.query("checkpoint").await?;
    let file = admin.value("select pg_relation_filepath('kept')").await?;
    let damage = format!("of=/pgdata/{}/{file}", settings()?.major);
    shop.exec(primary, &["dd", "if=/dev/urandom", &damage, "bs=64", "seek=100", "count=1", "conv=notrunc"])
        .await?;

    let checks = async |pod| anyhow::Ok(shop.log(pod).await?.matches("checking the primary first").count());
    let fill = "fallocate -l $(($(df -B1 --output=avail /pgdata | tail -1) - 120000000)) /pgdata/filler";
    for checked in [0, 1] {
        is_refused(shop, standby, &[&format!("the data of {primary} is damaged"), &file]).await?;
        assert_eq!(checks(standby).await?, checked);
        has_rows(shop, standby, "kept").await?;
        shop.exec(standby, &["sh", "-c", if checked == 0 { fill } else { "rm /pgdata/filler" }]).await?;
    }

    // As the message advises.
    shop.switch_to(standby).await?;
    shop.exec(primary, &["sh", "-c", fill]).await?;
    let outcome = rebuild(shop, primary).await?;
    assert!(outcome.holds, "{outcome:?}");
    assert_eq!(checks(primary).await?, 1);
    has_rows(shop, primary, "kept").await
}

#[test]
#[ignore = "takes minutes"]
fn a_slow_clone_tells_its_progress_and_outlasts_a_stalled_disk_and_a_silent_network() {
    Test::new("stalls").run(async |t| {
        let shop =
            t.cluster("shop").spread(1).on_disk().spec(json!({"storage": {"size": "2Gi"}})).ready().await?;
        let admin = shop.superuser().await?;
        admin.fill(390).await?;
        admin.query("checkpoint").await?;
        // Its files must come from the disk, whose limit then paces the clone.
        let uncache = "find /pgdata -type f -size +100M -exec dd if={} iflag=nocache count=0 status=none ;";
        shop.exec("shop-0", &uncache.split(' ').collect::<Vec<_>>()).await?;
        let source = shop.disk("shop-0").await?;
        source.throttle(15_000_000).await?;
        shop.edit(json!({"replicas": 2})).await?;
        let copy = "select pid from pg_stat_progress_basebackup";
        let first = eventually("the copy has begun", async || admin.value(copy).await).await?;
        let (disk, network) = (shop.disk("shop-1").await?, shop.container("shop-1").await?.network()?);
        let goes_on = async |seconds| {
            consistently(Duration::from_secs(seconds), "the same copy goes on", async || {
                ensure!(admin.value(copy).await? == first, "another has begun");
                Ok(())
            })
            .await
        };

        disk.freeze().await?;
        goes_on(30).await?;
        disk.thaw().await?;
        network.isolate().await?;
        goes_on(8).await?;
        network.heal().await?;
        eventually("status has an estimate", async || {
            let message = shop.not_ready_because("InstanceCloning").await?;
            ensure!(message.contains(" MiB, ") && message.contains(" left"), "{message}");
            Ok(())
        })
        .await?;
        shop.healthy().await?;
        let log = shop.log("shop-1").await?;
        assert!(!log.contains("pg_basebackup failed") && !log.contains("abandoned"), "{log}");
        Ok(())
    });
}
