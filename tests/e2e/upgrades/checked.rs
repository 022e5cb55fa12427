//! A check that fails, and the whole upgrade once that is mended.

use pgkeel_tests::{backup::Backup, bucket::Bucket, consumer::Consumer, ledger::Ledger};

use super::*;

const SCHEMA: &str = "create table odd (handler regproc); create extension pg_trgm version '1.5'; \
    create table numbers with (autovacuum_enabled = off) as select generate_series(1, 1000) as number";
/// `vacuumdb` has no `search_path`, so it stops at this table.
const UNANALYZABLE: &str = "create function same(int) returns int immutable language sql as 'select $1'; \
    create function alike(int) returns int immutable language plpgsql as 'begin return same($1); end'; \
    create table indexed (number int); create index on indexed (alike(number)); \
    insert into indexed select generate_series(1, 5000)";
const STARTED: &str = "select pg_postmaster_start_time()";

#[test]
fn a_failed_check_costs_no_downtime_and_once_mended_the_upgrade_loses_nothing() {
    Test::new("upgrade").elections(3).clones(1).run(async |t| {
        let bucket = Bucket::plain(t).await?;
        // These rules let the superuser into one database only, and the check needs them all.
        let hba =
            ["hostssl app app,consumer all scram-sha-256", "hostssl postgres postgres all scram-sha-256"];
        // With `Required`, the new primary can commit nothing until it has a standby again.
        let spec = json!({"hba": hba, "durability": "Required", "parameters": {"wal_level": "logical"},
            "backup": {"repository": bucket.repository(), "verify": false}});
        let shop = old_cluster(t)?.spread(2).spec(spec).create().await?;
        let before = shop.healthy().await?;
        // Only from 17 can a slot be carried over.
        let mut consumers = Vec::new();
        if old_major()? >= 17 {
            // The consumer of a failover slot waits for the voters, which stop too.
            let held = "select pg_create_logical_replication_slot('held', 'test_decoding', failover => true)";
            shop.consumer().await?.query(held).await?;
            shop.create_slot("feed").await?;
            consumers = vec![Consumer::start(&shop, "feed").await?, Consumer::start(&shop, "held").await?];
            shop.protects(&["feed", "held"]).await?;
        }
        let ledger = Ledger::start_slow(shop.app().await?).await?;
        let in_app =
            async |pod: &str, sql: &str| shop.exec(pod, &["psql", "-XAtq", "-d", "app", "-c", sql]).await;
        in_app(&before.primary, SCHEMA).await?;
        in_app(&before.primary, UNANALYZABLE).await?;
        let (pods, started) = (shop.uids().await?, shop.app().await?.value(STARTED).await?);

        shop.edit(forward()?).await?;
        let stalled = shop.becomes("Stalled", true).await?;
        assert_eq!(stalled.reason, "UpgradeCheckFailed");
        assert!(stalled.message.contains("public.odd.handler"), "{stalled:?}");
        assert_eq!((shop.uids().await?, shop.app().await?.value(STARTED).await?), (pods, started));
        ledger.verify().await?;

        in_app(&before.primary, "drop table odd").await?;
        t.kubectl(&["delete", "pod", CHECK, "--ignore-not-found", "--wait=false"]).await?;
        converts(&shop).await?;
        runs(&shop, new_major()).await?;
        for consumer in &consumers {
            shop.protects(&["feed", "held"]).await?;
            ledger.advances().await?;
            consumer.has_every_row().await?;
        }
        assert_eq!(shop.events("UpgradeReverted").await?, [""; 0]);
        let after = shop.recovers(ledger).await?;
        let statistics =
            in_app(&after.primary, "select count(*) from pg_stats where tablename = 'numbers'").await?;
        assert_eq!(statistics, "1");
        let told = shop.events("UpgradeConverted").await?.concat();
        assert!(told.contains(r#"ALTER EXTENSION "pg_trgm" UPDATE"#), "{told}");

        let mut backups = t.list(Kind::BACKUP, "").await?;
        backups.retain(|backup| text(&backup["metadata"]["name"]).starts_with("shop-upgrade-"));
        let [backup] = backups.as_slice() else { bail!("there are {} backups", backups.len()) };
        let stored = Backup::named(t, text(&backup["metadata"]["name"])).completes().await?;
        let info: Value = serde_json::from_slice(&bucket.get(&stored.file("backup.json")).await?)?;
        assert_eq!(info["major"], new_major());

        let refusal = format!("{:#}", shop.edit(back()?).await.err().context("the revert was accepted")?);
        assert!(refusal.contains("spec.image: cannot downgrade the major version"), "{refusal}");
        Ok(())
    });
}
