//! A primary whose disk or memory fails it is replaced, and status says why. One that is only slow is not.

use pgkeel_tests::{prelude::*, process::Signal};

#[test]
#[ignore = "takes minutes: make soak-repeats"]
fn a_sick_primary_is_replaced_and_its_fault_is_named() {
    Test::new("sick").elections(3).run(async |t| {
        let spec = json!({"storage": {"storageClassName": "disk-ext4"}, "resources": {"limits": {"memory": "512Mi"}},
            "parameters": {"autovacuum": "off"}});
        let shop = t.cluster("shop").spread(3).spec(spec).create().await?;
        scenarios!(
            shop,
            a_query_is_killed_for_lack_of_memory,
            its_disk_freezes_under_writes,
            its_disk_turns_read_only_while_nobody_writes,
        )
    });
}

async fn a_query_is_killed_for_lack_of_memory(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    shop.app()
        .await?
        .query("select length(repeat(md5(now()::text), 30000000))")
        .await
        .err()
        .context("it ran")?;
    shop.event("PostgresFailed", &[&before.primary, "signal 9", "out of memory"]).await?;
    shop.recovers(ledger).await.map(drop)
}

async fn its_disk_freezes_under_writes(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let disk = shop.disk(&before.primary).await?;
    disk.freeze().await?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    let message = shop.not_ready_because("DiskStalled").await?;
    assert!(message.contains(&format!("PVC data-{} completes no write", before.primary)), "{message}");
    disk.thaw().await?;
    shop.recovers(ledger).await.map(drop)
}

/// Only a power cut ends that, so it comes last.
async fn its_disk_turns_read_only_while_nobody_writes(shop: &Cluster) -> Result<()> {
    let before = shop.healthy().await?;
    // Up to 15 s after the last write, PostgreSQL logs a snapshot, and would meet the fault by itself.
    let admin = shop.superuser().await?.connect().await?;
    eventually("it is idle", async || {
        admin.query("checkpoint").await?;
        let position = async || admin.value("select pg_current_wal_insert_lsn()").await;
        let first = position().await?;
        consistently(Duration::from_secs(16), "it writes no WAL", async || {
            ensure!(position().await? == first, "it does");
            Ok(())
        })
        .await
    })
    .await?;
    shop.disk(&before.primary).await?.make_read_only().await?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    let message = shop.not_ready_because("DiskFailed").await?;
    assert!(message.contains(&format!("PVC data-{} cannot be written", before.primary)), "{message}");
    shop.ledger().await.map(drop)
}

#[test]
#[ignore = "takes minutes"]
fn a_primary_with_minutes_of_dirty_buffers_serves_until_it_can_stop_cleanly() {
    Test::new("dirty").elections(1).run(async |t| {
        let parameters = json!({"shared_buffers": "1GB", "max_wal_size": "1GB", "checkpoint_timeout": "1h"});
        let spec = json!({"parameters": parameters, "storage": {"size": "3Gi"}});
        let shop = t.cluster("shop").spread(2).on_disk().spec(spec).create().await?;
        let (admin, before) = (shop.healthy().await.and(shop.superuser().await)?, shop.healthy().await?);
        admin.fill(390).await?;
        admin.query("checkpoint").await?;
        admin.query("update pgbench_accounts set abalance = 1 where aid % 6 = 0").await?;
        let (disk, ledger) = (shop.disk(&before.primary).await?, shop.ledger().await?);
        disk.throttle(6_000_000).await?;

        shop.switch_to(&before.standbys[0]).await?;
        let log = shop.log(&before.primary).await?;
        assert!(!log.contains("immediate shutdown"), "{log}");
        assert!(log.matches("took a checkpoint for the handover").count() > 2, "{log}");
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "takes a minute"]
fn a_long_recovery_tells_its_progress() {
    Test::new("recovery").run(async |t| {
        let spec = json!({"parameters": {"max_wal_size": "1GB"}, "storage": {"size": "3Gi"}});
        let shop = t.cluster("shop").on_disk().spec(spec).ready().await?;
        let emit = "select count(pg_logical_emit_message(true, 'test', repeat('x', 1000000))) from generate_series(1, 300)";
        shop.superuser().await?.query(emit).await?;
        let uncache = "find /pgdata -type f -size +15M -exec dd if={} iflag=nocache count=0 status=none ;";
        shop.exec("shop-0", &uncache.split(' ').collect::<Vec<_>>()).await?;
        let disk = shop.disk("shop-0").await?;
        disk.throttle(10_000_000).await?;
        shop.container("shop-0").await?.signal_postgres(Signal::KILL)?;
        eventually("status has an estimate", async || {
            let message = shop.condition("Available").await?.message;
            ensure!(message.contains("replaying WAL") && message.contains(" left"), "{message}");
            Ok(())
        })
        .await?;
        shop.healthy().await.map(drop)
    });
}
