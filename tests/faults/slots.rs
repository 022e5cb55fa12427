//! Replication slots are bounded, and follow the primary.

use pgkeel_tests::{failover::Roles, prelude::*};

/// Every instance keeps one slot for each of the others, and none of them holds old WAL.
async fn no_slot_is_orphaned(shop: &Cluster, roles: &Roles) -> Result<()> {
    let admin = shop.superuser().await?;
    let mark = admin.value("select pg_current_wal_lsn()").await?;
    let select = format!("select slot_name, restart_lsn > '{mark}' from pg_replication_slots order by 1");
    let mut pods: Vec<_> = roles.standbys.iter().chain([&roles.primary]).collect();
    pods.sort();
    eventually("each instance has a slot for each other one, and all have advanced", async || {
        admin.query("select pg_logical_emit_message(true, 'test', 'filler')").await?;
        admin.query("checkpoint").await?;
        for pod in &pods {
            // A standby's slot for the primary moves with its restartpoints, since a rewind starts at one.
            shop.direct("superuser", pod).await?.query("checkpoint").await?;
            let others = pods.iter().filter(|other| *other != pod);
            let due: Vec<_> = others.map(|other| [other.replace("shop-", "pgkeel_"), "t".into()]).collect();
            let slots = shop.direct("superuser", pod).await?.query(&select).await?;
            ensure!(slots == due, "{pod} has {slots:?}");
        }
        Ok(())
    })
    .await
}

#[test]
fn a_stopped_standby_cannot_fill_the_primarys_volume_and_no_slot_is_orphaned() {
    const VOLUME_MIB: u32 = 512;
    Test::new("slot-cap").elections(1).clones(1).restarts(1).run(async |t| {
        let small = t.cluster("shop").spread(3).spec(json!({"storage": {"size": format!("{VOLUME_MIB}Mi")}}));
        let (shop, before, ledger) = small.under_ledger().await?;
        let cap = "select setting from pg_settings where name = 'max_slot_wal_keep_size'";
        let cap: i64 = shop.superuser().await?.value(cap).await?.parse()?;
        assert!((1..VOLUME_MIB.into()).contains(&cap), "slots may keep {cap} MiB");

        let outage = shop.take_down(&before.standbys[0]).await?;
        shop.write_wal(VOLUME_MIB / 16 + 4, &before.standbys[1..]).await?;
        ledger.verify().await?;
        assert_eq!(shop.record().await?.term, before.term);
        outage.end().await?;
        no_slot_is_orphaned(&shop, &shop.healthy().await?).await?;

        shop.switch_to(&before.standbys[0]).await?;
        no_slot_is_orphaned(&shop, &shop.recovers(ledger).await?).await
    });
}

#[test]
fn a_logical_failover_slot_survives_a_failover_with_its_unread_changes() {
    Test::new("logical-slot").elections(1).restarts(1).run(async |t| {
        // Failover slots came with PostgreSQL 17.
        let image = settings()?.image(settings()?.major.max(17));
        let logical =
            t.cluster("shop").spread(2).spec(json!({"image": image, "parameters": {"wal_level": "logical"}}));
        let (shop, before, ledger) = logical.under_ledger().await?;
        let admin = Endpoint { database: "app".into(), ..shop.superuser().await? };
        admin.query("create table orders (item text)").await?;
        admin
            .query("select pg_create_logical_replication_slot('feed', 'test_decoding', failover => true)")
            .await?;

        let standby = shop.direct("superuser", &before.standbys[0]).await?;
        eventually("the standby has a lasting copy of the slot", async || {
            // A copy lasts only once the slot's consumer has passed the point at which it was made.
            admin.query("select pg_log_standby_snapshot()").await?;
            admin.query("select count(*) from pg_logical_slot_get_changes('feed', null, null)").await?;
            standby.value("select slot_name from pg_replication_slots where synced and not temporary").await
        })
        .await?;
        admin.connect().await?.commit("insert into orders values ('unread')").await?;

        let outage = shop.take_down(&before.primary).await?;
        shop.successor(before.term).await?;
        ledger.advances().await?;
        outage.end().await?;
        shop.recovers(ledger).await?;
        let changes =
            "select data from pg_logical_slot_peek_changes('feed', null, null) where data like '%orders%'";
        assert_eq!(admin.value(changes).await?, "table public.orders: INSERT: item[text]:'unread'");
        Ok(())
    });
}
