//! Replication slots are bounded, and follow the primary.

use pgkeel_tests::{consumer::Consumer, failover::Roles, prelude::*};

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
#[ignore = "takes over a minute: make soak-repeats"]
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

async fn logical_cluster(t: &Namespace, replicas: u32, mut spec: Value) -> Result<(Cluster, Roles)> {
    spec["parameters"]["wal_level"] = json!("logical");
    let shop = t.cluster("shop").spread(replicas).spec(spec).create().await?;
    let roles = shop.healthy().await?;
    Ok((shop, roles))
}

async fn every_instance_has(shop: &Cluster, names: &[&str]) -> Result<()> {
    let select = "select slot_name from pg_replication_slots where slot_name !~ '^pgkeel_[0-9]' order by 1";
    eventually(&format!("every instance has exactly the slots {names:?}"), async || {
        for pod in shop.uids().await?.keys() {
            let found = shop.direct("superuser", pod).await?.query(select).await?.concat();
            ensure!(found == names, "{pod} has {found:?}");
        }
        Ok(())
    })
    .await
}

#[test]
fn a_logical_consumer_misses_no_change_through_switchovers_a_deleted_pod_and_a_crash() {
    Test::new("logical-slot").elections(4).restarts(1).run(async |t| {
        // Copies need feedback, whatever the spec says.
        let (shop, first) = logical_cluster(
            t,
            3,
            json!({"durability": "Required", "parameters": {"hot_standby_feedback": "off"}}),
        )
        .await?;
        let admin = Endpoint { database: "app".into(), ..shop.superuser().await? };
        admin.query("revoke connect on database postgres from public").await?;
        let failover = if settings()?.major >= 17 { ", failover => true" } else { "" };
        admin
            .query(&format!("select pg_create_logical_replication_slot('old', 'test_decoding'{failover})"))
            .await?;
        shop.create_slot("feed").await?;
        let ledger = shop.ledger().await?;

        // The slots are seconds old, and have no consumer.
        shop.switch_to(&first.standbys[0]).await?;
        shop.protects(&["feed", "old"]).await?;
        let third = shop.switch_to(&first.primary).await?;
        let unread = "select count(*) > 0 from pg_logical_slot_peek_changes('old', null, null) \
            where data like '%ledger%number[bigint]:1'";
        assert_eq!(admin.value(unread).await?, "t");
        admin.query("grant connect on database postgres to public").await?;
        admin.query("select pg_drop_replication_slot('old')").await?;
        let consumer = Consumer::start(&shop, "feed").await?;
        consumer.has_every_row().await?;

        // No standby has the time to load this one.
        shop.create_slot("late").await?;
        t.delete(Kind::POD, &third.primary).await?;
        shop.successor(third.term).await?;
        shop.healthy().await?;
        shop.protects(&["feed", "late"]).await?;
        let fourth = shop.healthy().await?;
        consumer.has_every_row().await?;

        // The consumer reads WAL that no standby gets, so the old primary is rewound too.
        let mut networks = Vec::new();
        for pod in &fourth.standbys {
            let network = shop.container(pod).await?.network()?;
            network.block_replication().await?;
            networks.push(network);
        }
        let unreplicated = "insert into ledger select -1, generate_series(1, 2000)";
        admin.query(&format!("set synchronous_commit = local; {unreplicated}")).await?;
        consumer.has_every_row().await?;
        let outage = shop.take_down(&fourth.primary).await?;
        shop.successor(fourth.term).await?;
        for network in networks {
            network.heal().await?;
        }
        ledger.advances().await?;
        assert_eq!(admin.value("select count(*) from ledger where writer = -1").await?, "0");
        outage.end().await?;
        consumer.has_every_row().await?;
        shop.healthy().await?;
        shop.protects(&["feed", "late"]).await?;
        every_instance_has(&shop, &["feed", "late"]).await?;
        assert_eq!(shop.events("SlotLost").await?, [""; 0]);
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "repeats the test above: make soak-repeats"]
fn a_logical_slot_reaches_a_later_clone_survives_a_rollout_and_is_reported_when_it_is_lost() {
    Test::new("logical-clone").elections(2).run(async |t| {
        let (shop, first) = logical_cluster(t, 1, json!({})).await?;
        shop.create_slot("feed").await?;
        let ledger = shop.ledger().await?;
        shop.write_wal(2, &[""; 0]).await?;
        assert_eq!(shop.becomes("SlotsProtected", false).await?.reason, "NoStandby");

        // The clone lacks the slot's WAL, and the rollout makes it the primary.
        shop.edit(json!({"replicas": 2})).await?;
        shop.healthy().await?;
        let restart = shop.outcome(&shop.request(json!({"restart": {}})).await?).await?;
        assert!(restart.holds, "{restart:?}");
        assert_ne!(shop.healthy().await?.primary, first.primary);
        let consumer = Consumer::start(&shop, "feed").await?;
        consumer.has_every_row().await?;
        shop.protects(&["feed"]).await?;
        ledger.stop();
        t.rest().await?;
        t.stays_quiet(Duration::from_secs(5)).await?;

        // A slot that no standby can download, and a primary that must stop all the same.
        let roles = shop.healthy().await?;
        shop.exec(&roles.standbys[0], &["touch", "/pgdata/pgkeel/staged-slots"]).await?;
        shop.create_slot("doomed").await?;
        shop.blames("SlotsProtected", &[&format!("has not reached {}", roles.standbys[0])]).await?;
        let refused =
            shop.outcome(&shop.request(json!({"switchover": {}, "deadlineSeconds": 5})).await?).await?;
        assert!(!refused.holds && refused.message.contains("slot doomed"), "{refused:?}");
        t.delete(Kind::POD, &roles.primary).await?;
        shop.blames("SlotsProtected", &["slot doomed is lost"]).await?;
        eventually("the loss has an Event", async || {
            ensure!(shop.events("SlotLost").await?.concat().contains("doomed"), "there is none");
            Ok(())
        })
        .await?;
        shop.exec(&roles.standbys[0], &["rm", "/pgdata/pgkeel/staged-slots"]).await?;
        every_instance_has(&shop, &["feed"]).await?;
        shop.create_slot("doomed").await?;
        shop.protects(&["doomed", "feed"]).await
    });
}
