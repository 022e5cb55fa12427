//! Nothing that clients do stretches a change of primary, and it leaves none of them worse off.

use pgkeel_tests::{consumer::Consumer, prelude::*, process::Signal};
use tokio_postgres::error::SqlState;

#[test]
fn no_client_holds_up_a_change_of_primary() {
    Test::new("pauses").elections(3).run(async |t| {
        // With no limit, replay would wait for a reader for ever.
        let parameters = json!({"max_standby_streaming_delay": -1, "max_standby_archive_delay": -1, "wal_level": "logical"});
        let shop = t.cluster("shop").spread(3).spec(json!({"parameters": parameters})).create().await?;
        scenarios!(
            shop,
            a_reader_in_the_way_loses_its_standby_the_election_and_is_ended,
            a_former_primary_turns_clients_away_as_a_restart_does_and_keeps_none,
            a_consumer_that_is_far_behind_is_ended_and_keeps_its_slot,
        )
    });
}

async fn a_reader_in_the_way_loses_its_standby_the_election_and_is_ended(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let (app, blocked) = (shop.app().await?, &before.standbys[0]);
    app.query("create table held ()").await?;
    let standby = shop.direct("app", blocked).await?;
    eventually("the table has arrived", async || standby.query("table held").await).await?;
    let (reader, bystander) = (standby.connect().await?, standby.connect().await?);
    reader.query("begin; table held").await?;
    app.query("alter table held add column n int").await?;
    ledger.advances().await?;
    ledger.stop();
    let waits = "select wait_event_type from pg_stat_activity where backend_type = 'startup'";
    consistently(Duration::from_secs(2), "the reader may go on", async || {
        reader.query("select").await.map(drop)
    })
    .await?;
    assert_eq!(shop.psql(blocked, waits).await?, "Lock");
    // More WAL counts before replay does, so both standbys must hold the same.
    let level = "select count(*) from pg_stat_replication where flush_lsn = pg_current_wal_flush_lsn()";
    let primary = shop.container(&before.primary).await?;
    let admin = shop.admin().await?.connect().await?;
    eventually("both standbys have all the WAL", async || {
        ensure!(admin.value(level).await? == "2", "one is behind");
        Ok(())
    })
    .await?;

    primary.signal_postgres(Signal::KILL)?;
    assert_eq!(shop.successor(before.term).await?, before.standbys[1]);
    reader.ends().await?;
    bystander.query("select").await?;
    let after = shop.agrees().await?;
    ledger.tally_at(&app).await?.whole()?;
    let (election, event) = shop.election(&after.primary, after.term).await?;
    assert!(event.contains(&format!("It took {} ms", election.total_millis())), "{event}");
    assert!(event.contains("to get a standby"), "{event}");
    Ok(())
}

/// A client that goes straight to the pod is one whose kube-proxy has not moved the Service yet.
async fn a_former_primary_turns_clients_away_as_a_restart_does_and_keeps_none(shop: &Cluster) -> Result<()> {
    let before = shop.healthy().await?;
    let (late, mut codes) = (shop.direct("app", &before.primary).await?, Vec::new());
    let reconnect = eventually("the former primary admits a client", async || {
        loop {
            let attempt = async {
                let session = late.connect().await?;
                anyhow::Ok((session.value("select pg_is_in_recovery()").await? == "t").then_some(session))
            };
            match attempt.await {
                Ok(Some(session)) => return Ok(session),
                Ok(None) => {}
                Err(error) => {
                    codes.extend(error.downcast_ref().and_then(tokio_postgres::Error::code).cloned())
                }
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    // A standby that is paused could never follow the new primary.
    shop.psql(&before.standbys[1], "select pg_wal_replay_pause()").await?;
    let app = shop.app().await?;
    let write = async {
        loop {
            let error = app.query("select pg_current_xact_id()").await.err();
            let code = error.as_ref().and_then(|it| it.downcast_ref()).and_then(tokio_postgres::Error::code);
            ensure!(
                code != Some(&SqlState::READ_ONLY_SQL_TRANSACTION),
                "a client of the Service could not write"
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let (kept, _) = tokio::select! {
        switched = async { tokio::try_join!(reconnect, shop.switch_to(&before.standbys[0])) } => switched?,
        failed = write => return failed,
    };
    let retried = [SqlState::ADMIN_SHUTDOWN, SqlState::CANNOT_CONNECT_NOW];
    assert!(codes.iter().all(|code| retried.contains(code)), "{codes:?}");
    assert!(codes.iter().filter(|code| **code == SqlState::ADMIN_SHUTDOWN).count() > 1, "{codes:?}");
    kept.ends().await
}

async fn a_consumer_that_is_far_behind_is_ended_and_keeps_its_slot(shop: &Cluster) -> Result<()> {
    shop.healthy().await?;
    shop.app().await?.query("drop table if exists ledger").await?;
    shop.create_slot("feed").await?;
    shop.protects(&["feed"]).await?;
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let consumer = Consumer::start(shop, "feed").await?;
    consumer.has_every_row().await?;
    consumer.signal(Signal::STOP)?;
    let admin = shop.admin().await?.connect().await?;
    for _ in 0..60 {
        admin.query("select pg_logical_emit_message(true, 'test', repeat('x', 1000000))").await?;
    }
    let blocked =
        "select 1 from pg_stat_activity where usename = 'consumer' and wait_event ilike 'WalSenderWriteData'";
    eventually("its WAL sender can write no more", async || admin.value(blocked).await).await?;

    let earlier = shop.log(&before.primary).await?.len();
    shop.switch_to(&before.standbys[0]).await?;
    let log = shop.log(&before.primary).await?.split_off(earlier);
    // After the checkpoint, the agent rightly cuts short a postmaster that is slow to exit.
    let clean = log.split("immediate shutdown request").next().unwrap_or_default();
    let (ending, checkpoint) = clean.split_once("checkpoint starting: shutdown").context(log.clone())?;
    assert!(ending.contains("consumer@app FATAL:  terminating connection"), "{log}");
    assert!(checkpoint.contains("checkpoint complete"), "{log}");
    consumer.signal(Signal::CONT)?;
    shop.recovers(ledger).await?;
    consumer.has_every_row().await
}
