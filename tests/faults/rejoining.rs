//! Instances that cannot simply stream again.

use pgkeel_tests::{
    failover::Roles,
    ledger::Ledger,
    outage::Outage,
    prelude::*,
    process::{Process, Signal},
};

#[test]
fn a_primary_that_diverged_under_heavy_writes_is_rewound_after_several_checkpoints() {
    Test::new("diverged").elections(2).restarts(1).run(async |t| {
        // Crash recovery needs a name for the uid, and this one has none.
        let nameless = json!({"pod": {"securityContext": {"runAsUser": 1_000_620_000}}});
        let (shop, before, ledger) = t.cluster("shop").spread(3).spec(nameless).under_ledger().await?;
        let app = shop.app().await?;
        app.query("create table bulk (id serial primary key, body text); create table unsent (id int)")
            .await?;
        let bulk = "insert into bulk (body) select repeat(md5(n::text), 8) from generate_series(1, 10000) n";
        let writers = [(); 3].map(|()| Ledger::join(app.clone()));
        let (local, outage) = (app.connect().await?, Outage::prepare(&shop, &before.primary).await?);
        local.query("set synchronous_commit = local").await?;
        let container = shop.container(&before.primary).await?;
        // A clone would make this file anew, and a rewind leaves it alone.
        let file = format!(
            "/pgdata/{}/{}",
            settings()?.major,
            app.value("select pg_relation_filepath('unsent')").await?
        );
        let identity = async || shop.exec(&before.primary, &["stat", "--format=%i %w", &file]).await;
        let (original, id) = (identity().await?, shop.report(&before.primary).await?.id);

        let crash = async {
            app.query(bulk).await?;
            // With its senders frozen, the primary gets a commit that no standby has.
            container.freeze_wal_senders()?;
            local.query("insert into unsent values (1)").await?;
            outage.begin()
        };
        let load = async { while app.query(bulk).await.is_ok() {} };
        tokio::select! {
            crashed = crash => crashed?,
            () = load => bail!("the load failed before the crash"),
        }
        shop.successor(before.term).await?;
        ledger.advances().await?;
        for _ in 0..3 {
            app.query(bulk).await?;
            shop.superuser().await?.query("select pg_switch_wal(); checkpoint").await?;
        }
        outage.end().await?;

        for writer in writers {
            writer.verify().await?;
        }
        let after = shop.recovers(ledger).await?;
        assert!(after.standbys.contains(&before.primary));
        assert_eq!(identity().await?, original, "it was cloned");
        assert_ne!(shop.report(&before.primary).await?.id, id, "it had not diverged");
        shop.event("Rewound", &[&before.primary, &after.primary]).await?;
        let returned = shop.direct("app", &before.primary).await?;
        assert_eq!(returned.value("select count(*) from unsent").await?, "0");
        assert_eq!(
            returned.value("select count(*) from bulk").await?,
            app.value("select count(*) from bulk").await?
        );
        shop.amcheck(&after).await?;

        // A rewound copy is as good as any: it restarts, and it leads.
        let ledger = shop.ledger().await?;
        t.kubectl(&["delete", "pod", &before.primary]).await?;
        shop.healthy().await?;
        shop.switch_to(&before.primary).await?;
        shop.recovers(ledger).await.map(drop)
    });
}

#[test]
#[ignore = "repeats a rewind"]
fn a_standby_that_has_not_replayed_its_diverged_wal_is_rewound_too() {
    Test::new("unreplayed").elections(1).restarts(1).run(async |t| {
        let (shop, before, ledger) = t.cluster("shop").replicas(4).under_ledger().await?;
        let ahead = before.standbys.iter().find(|pod| !before.voters.contains(pod)).context("all vote")?;
        let (id, admin) = (shop.report(ahead).await?.id, shop.superuser().await?.connect().await?);
        let (primary, lone) = (Outage::prepare(&shop, &before.primary).await?, shop.container(ahead).await?);
        shop.psql(ahead, "select pg_wal_replay_pause()").await?;
        for sender in shop.container(&before.primary).await?.postgres()? {
            if sender.title.contains("walsender") && !sender.title.contains(&format!(" {}(", lone.ip)) {
                sender.signal(Signal::STOP)?;
            }
        }
        admin.query("set synchronous_commit = local; create table unsent ()").await?;
        let end = admin.value("select pg_current_wal_flush_lsn()").await?;
        let has_it = format!("select 1 from pg_stat_replication where flush_lsn >= '{end}'");
        eventually("one standby has it", async || admin.value(&has_it).await).await?;

        let network = lone.network()?;
        network.isolate().await?;
        primary.begin()?;
        shop.successor(before.term).await?;
        network.heal().await?;
        shop.event("Rewound", &[ahead]).await?;
        primary.end().await?;
        shop.recovers(ledger).await?;
        assert_ne!(shop.report(ahead).await?.id, id);
        Ok(())
    });
}

#[test]
#[ignore = "repeats a rewind"]
fn a_rewind_that_is_cut_short_is_repeated_even_against_the_next_primary() {
    Test::new("mid-rewind").elections(3).restarts(3).run(async |t| {
        let (shop, first, ledger) = t.cluster("shop").spread(3).under_ledger().await?;
        let was_undone = async |pod: &str| {
            ensure!(shop.log(pod).await?.contains("undoing a rewind"), "{pod} undid nothing");
            Ok(())
        };
        let (source, backend) = stop_in_rewind(&shop, &first).await?;
        backend.signal(Signal::TERM)?;
        backend.signal(Signal::CONT)?;
        shop.event("Rewound", &[&first.primary, &source]).await?;
        was_undone(&first.primary).await?;
        let second = shop.healthy().await?;

        let (_, backend) = stop_in_rewind(&shop, &second).await?;
        let outage = shop.take_down(&second.primary).await?;
        backend.signal(Signal::CONT)?;
        let operation = shop.request(json!({"switchover": {}})).await?;
        assert!(shop.outcome(&operation).await?.holds);
        outage.end().await?;
        let after = shop.recovers(ledger).await?;
        was_undone(&second.primary).await?;
        assert_eq!(shop.events("RewindFailed").await?, [""; 0]);
        shop.amcheck(&after).await
    });
}

/// Lets the primary diverge and crash. Returns its successor, and the backend there that serves `pg_rewind`,
/// stopped while it sends files.
async fn stop_in_rewind(shop: &Cluster, before: &Roles) -> Result<(String, Process)> {
    let (admin, outage) =
        (shop.superuser().await?.connect().await?, Outage::prepare(shop, &before.primary).await?);
    shop.container(&before.primary).await?.freeze_wal_senders()?;
    admin.query(&format!("set synchronous_commit = local; create table unsent_{} ()", before.term)).await?;
    outage.begin()?;
    let successor = shop.successor(before.term).await?;
    let container = shop.container(&successor).await?;
    let admin = eventually("it takes writes", async || {
        let admin = shop.direct("superuser", &successor).await?.connect().await?;
        ensure!(admin.value("select pg_is_in_recovery()").await? == "f");
        Ok(admin)
    })
    .await?;
    // So much that the copy takes seconds.
    let bulk = "as select repeat('x', 1000) from generate_series(1, 60000)";
    admin.query(&format!("create table bulk_{} {bulk}", before.term)).await?;
    outage.end().await?;
    let sends_files = "select from pg_stat_activity where usename = 'pgkeel_replication' \
        and query like '%unnest%'";
    let backend = eventually("pg_rewind copies files", async || {
        // More often than `eventually` would ask.
        while admin.value(&format!("select exists ({sends_files})")).await? == "f" {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let serves_rewind = |it: &Process| it.title.contains("pgkeel_replication postgres");
        container.postgres()?.into_iter().find(serves_rewind).context("it has ended")
    })
    .await?;
    backend.signal(Signal::STOP)?;
    Ok((successor, backend))
}

#[test]
fn a_standby_whose_wal_is_gone_is_named_leaves_the_replica_service_and_is_rebuilt() {
    Test::new("left-behind").clones(1).run(async |t| {
        let small = t.cluster("shop").spread(2).spec(json!({"storage": {"size": "512Mi"}}));
        let (shop, before, ledger) = small.under_ledger().await?;
        let (standby, admin) = (&before.standbys[0], shop.superuser().await?);
        let id = shop.report(standby).await?.id;
        let network = shop.container(standby).await?.network()?;
        shop.in_service("replica", standby, true).await?;

        network.block_replication().await?;
        let needed = admin.value("select pg_walfile_name(pg_current_wal_lsn())").await?;
        ledger.advances().await?;
        eventually("the WAL that it needs is gone", async || {
            shop.write_wal(4, &[] as &[&str]).await?;
            admin.query("checkpoint").await?;
            let kept =
                admin.value(&format!("select count(*) from pg_ls_waldir() where name = '{needed}'")).await?;
            ensure!(kept == "0", "{needed} is still there");
            Ok(())
        })
        .await?;
        shop.blames("Ready", &[standby]).await?;
        shop.in_service("replica", standby, false).await?;

        network.heal().await?;
        assert_eq!(shop.recovers(ledger).await?.term, before.term);
        assert_ne!(shop.report(standby).await?.id, id, "it was not rebuilt");
        shop.in_service("replica", standby, true).await
    });
}
