//! A rebuild of a standby: a sound one that is the only voter, and one that cannot start.

use pgkeel_common::agent::State;
use pgkeel_tests::process::Signal;

use super::*;

#[test]
fn a_rebuild_replaces_one_copy_of_the_data_once_and_never_the_primarys() {
    Test::new("rebuild").clones(2).run(async |t| {
        let (shop, roles, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
        let (standby, data) = (&roles.standbys[0], format!("/pgdata/{}", settings()?.major));
        let of_primary = shop.request(shop.rebuild_of(&roles.primary).await?).await?;
        fails(&shop, &of_primary, "InstanceIsPrimary", "spec.rebuild.instance: ").await?;

        shop.exec(standby, &["touch", &format!("{data}/old-copy")]).await?;
        let rebuild = shop.rebuild_of(standby).await?;
        let operation =
            serves_while_its_copy_is_made(&shop, &roles.primary, standby, rebuild.clone()).await?;
        let message = completes(&shop, &operation, "Rebuilt").await?;
        let files = shop.exec(standby, &["ls", &data]).await?;
        assert!(files.contains("PG_VERSION") && !files.contains("old-copy"), "{files}");
        assert_eq!(shop.healthy().await?.voters, [standby.as_str()]);
        // For the first clone, and for this one.
        let log = shop.log(&roles.primary).await?;
        assert!(log.matches("took a checkpoint for a standby's clone").count() >= 2, "{log}");

        let next = shop.rebuild_of(standby).await?;
        assert!(next != rebuild && message.contains(text(&next["rebuild"]["id"])), "{message}");
        fails(&shop, &shop.request(rebuild).await?, "IdChanged", "spec.rebuild.id: ").await?;

        shop.exec(standby, &["rm", &format!("{data}/global/pg_control")]).await?;
        t.delete(Kind::POD, standby).await?;
        eventually("status says that the data is damaged", async || {
            let ready = shop.condition("Ready").await?;
            ensure!(ready.message.contains("is damaged; rebuild it"), "{ready:?}");
            Ok(())
        })
        .await?;
        assert_eq!(shop.rebuild_of(standby).await?, next);
        completes(&shop, &shop.request(next).await?, "Rebuilt").await?;
        assert_eq!(shop.recovers(ledger).await?.term, roles.term);
        Ok(())
    });
}

/// The copy begins with a checkpoint, which is held up here. Returns the operation's name.
async fn serves_while_its_copy_is_made(
    shop: &Cluster,
    primary: &str,
    standby: &str,
    rebuild: Value,
) -> Result<String> {
    let mut processes = shop.container(primary).await?.processes()?.into_iter();
    let checkpointer = processes.find(|it| it.title.contains("checkpointer")).context("none runs")?;
    checkpointer.signal(Signal::STOP)?;
    let operation = shop.request(rebuild).await?;
    eventually("the copy waits for its checkpoint", async || {
        let waiting = "select count(*) from pg_stat_activity where wait_event like 'Checkpoint%' and backend_type = 'client backend'";
        ensure!(shop.psql(primary, waiting).await? != "0", "it does not");
        Ok(())
    })
    .await?;
    consistently(Duration::from_secs(2), "the standby streams", async || {
        let state = shop.report(standby).await?.state;
        ensure!(state == State::Streaming, "it is {state:?}");
        Ok(())
    })
    .await?;
    checkpointer.signal(Signal::CONT).map(|()| operation)
}
