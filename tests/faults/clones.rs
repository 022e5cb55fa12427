//! A clone replaces a standby's copy only when it can, outlasts a stall, resumes, and spares the primary.

use pgkeel_tests::{
    bucket::Bucket,
    disk::Disk,
    lab::lab,
    link::LinkState,
    outage::Outage,
    prelude::*,
    process::{Container, Signal},
};

/// The primary logs this whenever a clone is about to read its data.
const READS_PRIMARY: &str = "took a checkpoint for a standby's clone";

#[test]
fn a_killed_clone_resumes_and_the_next_standby_comes_from_the_repository() {
    Test::new("resumed").elections(1).restarts(1).run(async |t| {
        let shop = filled(t, 1).await?;
        let slow = pace(&shop, "shop-0", 20_000_000).await?;
        shop.edit(json!({"replicas": 2})).await?;
        let container = eventually("the new pod runs", async || shop.container("shop-1").await).await?;
        reaches_last_tenth(&shop, &container).await?;
        container.signal_all(Signal::KILL)?;
        drop(slow);
        has_resumed(&shop, "shop-1 was cloned from shop-0").await?;
        shop.healthy().await?;

        let repository = Bucket::plain(t).await?.repository();
        shop.edit(json!({"backup": {"repository": repository, "archiveTimeoutSeconds": 3600}})).await?;
        let backup = shop.scheduled("first", "Physical").await?.completes().await?;
        let ledger = shop.ledger().await?;
        shop.switch_to("shop-1").await?;
        shop.edit(json!({"replicas": 3})).await?;
        let event = shop.event("Cloned", &["shop-2 was cloned"]).await?;
        assert!(event.contains(&format!("from backup {} in the repository", backup.id)), "{event}");
        shop.recovers(ledger).await?;
        assert!(!shop.log("shop-1").await?.contains(READS_PRIMARY));
        Ok(())
    });
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn a_rebuild_resumes_in_a_new_pod_and_from_a_new_primary() {
    Test::new("rebuilt").clones(1).elections(1).restarts(1).run(async |t| {
        let shop = filled(t, 3).await?;
        let (roles, ledger) = shop.healthy_under_ledger().await?;
        let (standby, successor) = (&roles.standbys[0], &roles.standbys[1]);
        let slow = pace(&shop, &roles.primary, 20_000_000).await?;
        let (container, outage) = (shop.container(standby).await?, Outage::prepare(&shop, standby).await?);
        let operation = shop.request(shop.rebuild_of(standby).await?).await?;
        reaches_last_tenth(&shop, &container).await?;
        outage.begin()?;
        drop(slow);
        shop.voters_become(&[successor]).await?;
        t.kubectl(&["delete", "pod", &roles.primary]).await?;
        shop.successor(roles.term).await?;
        t.kubectl(&["delete", "pod", standby]).await?;
        outage.end().await?;
        let outcome = shop.outcome(&operation).await?;
        assert!(outcome.holds, "{outcome:?}");
        has_resumed(&shop, &format!("{standby} was cloned from {successor}")).await?;
        shop.amcheck(&shop.recovers(ledger).await?).await
    });
}

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn a_rebuild_comes_from_the_repository_and_damage_or_an_outage_turns_a_clone_to_the_primary() {
    Test::new("fallback").clones(2).run(async |t| {
        let (shop, (bucket, link)) = (filled(t, 2).await?, Bucket::over_link(t).await?);
        shop.edit(json!({"backup": {"repository": bucket.repository(), "archiveTimeoutSeconds": 3600}}))
            .await?;
        let backup = shop.scheduled("first", "Physical").await?.completes().await?;
        let (roles, ledger) = shop.healthy_under_ledger().await?;
        let outcome = rebuild(&shop, &roles.standbys[0]).await?;
        assert!(outcome.holds, "{outcome:?}");
        shop.event("Cloned", &[&roles.standbys[0], &backup.id]).await?;

        for object in bucket.list().await?.iter().filter(|it| it.contains("/wal/")) {
            bucket.put(object, b"damage".to_vec()).await?;
        }
        shop.edit(json!({"replicas": 3})).await?;
        shop.event("CloneFellBack", &["shop-2", "cannot fetch WAL segment"]).await?;
        has_resumed(&shop, &format!("shop-2 was cloned from {}, because it cannot use", roles.primary))
            .await?;
        shop.healthy().await?;

        link.set(LinkState::Slow { bytes_per_second: 50_000 });
        let operation = shop.request(shop.rebuild_of("shop-2").await?).await?;
        eventually("status names the source", async || {
            let progress = shop.report("shop-2").await?.progress.unwrap_or_default();
            ensure!(progress.starts_with("unpacking the repository's "), "{progress}");
            Ok(())
        })
        .await?;
        link.set(LinkState::Down);
        eventually("it falls back again", async || {
            let events = shop.events("CloneFellBack").await?;
            ensure!(events.iter().any(|it| !it.contains("WAL segment")), "{events:?}");
            Ok(())
        })
        .await?;
        link.set(LinkState::Up);
        let outcome = shop.outcome(&operation).await?;
        assert!(outcome.holds, "{outcome:?}");
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "runs alone"]
fn alone_a_clone_resumes_after_a_power_cut() {
    Test::new("clone-power").node_faults().restarts(1).run(async |t| {
        let shop = filled(t, 1).await?;
        let slow = pace(&shop, "shop-0", 20_000_000).await?;
        shop.edit(json!({"replicas": 2})).await?;
        let container = eventually("the new pod runs", async || shop.container("shop-1").await).await?;
        reaches_last_tenth(&shop, &container).await?;
        slow.throttle(1_000_000).await?;
        // A long clone loses only its last half minute, which here would be all of it.
        shop.exec("shop-1", &["sync", "--file-system", "/pgdata"]).await?;
        let node = shop.node_of("shop-1").await?;
        lab(&["powercut", &node]).await?;
        drop(slow);
        lab(&["start", &node]).await?;
        has_resumed(&shop, "shop-1 was cloned from shop-0").await?;
        shop.amcheck(&shop.healthy().await?).await
    });
}

/// About 350 MiB, of which a clone comes to the table `last` last.
async fn filled(t: &Namespace, replicas: u32) -> Result<Cluster> {
    let storage = json!({"storage": {"size": "2Gi"}});
    let shop = t.cluster("shop").spread(replicas).on_disk().spec(storage).ready().await?;
    let app = shop.app().await?;
    for (table, pages) in [("first", 36_000), ("last", 4000)] {
        let create = "(id int, body char(900)) with (fillfactor = 10, autovacuum_enabled = off)";
        app.query(&format!("create table {table} {create}")).await?;
        app.query(&format!("insert into {table} select generate_series(1, {pages}), ''")).await?;
    }
    shop.superuser().await?.query("checkpoint").await?;
    Ok(shop)
}

/// Its files must come from the disk, whose limit then paces a clone until the result is dropped.
async fn pace(shop: &Cluster, pod: &str, bytes_per_second: u64) -> Result<Disk> {
    let uncache = "find /pgdata -type f -size +20M -exec dd if={} iflag=nocache count=0 status=none ;";
    shop.exec(pod, &uncache.split(' ').collect::<Vec<_>>()).await?;
    let disk = shop.disk(pod).await?;
    disk.throttle(bytes_per_second).await?;
    Ok(disk)
}

async fn reaches_last_tenth(shop: &Cluster, container: &Container) -> Result<()> {
    let file = shop.app().await?.value("select pg_relation_filepath('last')").await?;
    let path = format!("/pgdata/pgkeel/clone/data/{file}");
    eventually("the clone has come to the last table", async || {
        let agent = container.first()?;
        // More often than `eventually` would ask.
        while !agent.sees(&path) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    })
    .await
}

async fn has_resumed(shop: &Cluster, words: &str) -> Result<()> {
    let megabytes = |event: &str, after: &str| -> Option<u64> {
        event.split_once(after)?.1.split(' ').next()?.parse().ok()
    };
    eventually("an Event says that little was sent again", async || {
        let mut events = shop.events("Cloned").await?;
        let event = events.extract_if(.., |it| it.contains(words)).last().context("there is none")?;
        let (sent, kept) =
            megabytes(&event, "It sent ").zip(megabytes(&event, "WAL, and ")).context(event.clone())?;
        ensure!(sent < 64 && kept > 280, "{event}");
        Ok(())
    })
    .await
}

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
        let _slow = pace(&shop, "shop-0", 15_000_000).await?;
        shop.edit(json!({"replicas": 2})).await?;
        let begun = async || shop.exec("shop-1", &["ls", "/pgdata/pgkeel/clone/data/base"]).await;
        eventually("the copy has begun", begun).await?;
        let (disk, network) = (shop.disk("shop-1").await?, shop.container("shop-1").await?.network()?);
        let goes_on = async |seconds| {
            consistently(Duration::from_secs(seconds), "the same copy goes on", async || {
                ensure!(shop.log("shop-0").await?.matches(READS_PRIMARY).count() == 1, "another has begun");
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
        assert!(!log.contains("cloning the primary has failed") && !log.contains("abandoned"), "{log}");
        Ok(())
    });
}
