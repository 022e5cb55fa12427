//! Faults of whole hosts.

use std::time::Instant;

use futures::future::try_join_all;
use pgkeel_protocol::Cause;
use pgkeel_tests::{
    installation::{OPERATOR, WEBHOOK, scale},
    lab::{NODES, lab},
    ledger::Ledger,
    prelude::*,
};

async fn a_primary_that_is_cut_off_acknowledges_nothing_alone_ends_its_sessions_and_returns_as_a_standby(
    shop: &Cluster,
) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let (node, beside) = (shop.node_of(&before.primary).await?, shop.beside(&before.primary).await?);
    let (idle, writer) = (beside.connect().await?, Ledger::start(beside).await?);

    lab(&["cut", &node]).await?;
    let cut = Instant::now();
    assert_ne!(shop.successor(before.term).await?, before.primary);
    ledger.verify().await?;
    idle.ends().await?;
    assert_eq!(writer.acknowledged_since(cut), 0);

    lab(&["heal", &node]).await?;
    assert!(shop.recovers(ledger).await?.standbys.contains(&before.primary));
    writer.tally_at(&shop.app().await?).await?.whole().map(drop)
}

async fn a_dead_nodes_primary_is_replaced_with_no_operator_and_no_webhook(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let node = shop.node_of(&before.primary).await?;
    tokio::try_join!(scale(OPERATOR, 0), scale(WEBHOOK, 0))?;

    lab(&["kill", &node]).await?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    ledger.verify().await?;
    lab(&["start", &node]).await?;
    eventually("the old primary streams", async || {
        shop.replayed_by(&shop.superuser().await?.connect().await?, &[&before.primary]).await
    })
    .await?;

    // The operator records the election that it missed.
    tokio::try_join!(scale(OPERATOR, 2), scale(WEBHOOK, 2))?;
    let after = shop.recovers(ledger).await?;
    assert_eq!(shop.election(&after.primary, after.term).await?.0.cause, Cause::PrimaryUnreachable);
    Ok(())
}

async fn a_power_cut_of_every_node_at_once_loses_no_commit(shop: &Cluster) -> Result<()> {
    let (_, ledger) = shop.healthy_under_ledger().await?;
    let everywhere = async |verb| try_join_all(NODES.map(async |node| lab(&[verb, node]).await)).await;
    everywhere("powercut").await?;
    ledger.stalls_for(Duration::from_secs(1)).await?;
    everywhere("start").await?;
    shop.amcheck(&shop.recovers(ledger).await?).await
}

#[test]
fn alone_a_cluster_outlives_faults_of_hosts() {
    Test::new("hosts").node_faults().elections(4).restarts(3).run(async |t| {
        let shop = t.cluster("shop").spread(3).on_disk().create().await?;
        scenarios!(
            shop,
            without_the_api_server_open_sessions_go_on_and_a_standby_may_die,
            a_primary_that_is_cut_off_acknowledges_nothing_alone_ends_its_sessions_and_returns_as_a_standby,
            a_dead_nodes_primary_is_replaced_with_no_operator_and_no_webhook,
            a_power_cut_of_every_node_at_once_loses_no_commit,
            draining_the_primarys_node_ends_for_three_instances_and_for_one,
        )
    });
}

async fn without_the_api_server_open_sessions_go_on_and_a_standby_may_die(shop: &Cluster) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let (app, standby) = (shop.app().await?, shop.container(&before.standbys[0]).await?);
    let session = app.connect().await?;
    let serves = async || {
        consistently(Duration::from_secs(10), "old and new sessions commit", async || {
            session.commit("select pg_current_xact_id()").await?;
            app.value("select 1").await?;
            ledger.advances().await
        })
        .await
    };
    lab(&["cut", "cp"]).await?;
    serves().await?;
    standby.signal_all(pgkeel_tests::process::Signal::KILL)?;
    serves().await?;

    lab(&["heal", "cp"]).await?;
    assert_eq!(shop.recovers(ledger).await?.term, before.term);
    assert_eq!(session.value("select 1").await?, "1");
    Ok(())
}

async fn draining_the_primarys_node_ends_for_three_instances_and_for_one(shop: &Cluster) -> Result<()> {
    let t = &shop.namespace;
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let node = shop.node_of(&before.primary).await?;
    let pinned = t.cluster("solo").spec(json!({"pod": {"nodeSelector": {"kubernetes.io/hostname": node}}}));
    let (solo, _, solo_ledger) = pinned.under_ledger().await?;

    kubectl(&["drain", &node, "--delete-emptydir-data", "--timeout", "3m"]).await?;
    assert_ne!(shop.successor(before.term).await?, before.primary);
    ledger.verify().await?;
    solo_ledger.stalls_for(Duration::from_secs(1)).await?;

    kubectl(&["uncordon", &node]).await?;
    tokio::try_join!(shop.recovers(ledger), solo.recovers(solo_ledger)).map(drop)
}

#[test]
#[ignore = "runs alone"]
fn alone_a_standby_on_a_dead_node_leaves_the_replica_service_before_kubernetes_notices() {
    Test::new("dead-standby").node_faults().restarts(1).run(async |t| {
        let shop = t.cluster("shop").spread(3).on_disk().create().await?;
        let standby = shop.healthy().await?.standbys.remove(0);
        shop.in_service("replica", &standby, true).await?;
        lab(&["powercut", &shop.node_of(&standby).await?]).await?;
        shop.in_service("replica", &standby, false).await?;
        let pod = t.get(Kind::POD, &standby).await?;
        assert!(
            items(&pod["status"]["conditions"])
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        );
        Ok(())
    });
}

#[test]
#[ignore = "runs alone"]
fn alone_a_rollout_gets_past_a_node_that_never_returns_with_the_commands_in_status() {
    Test::new("lost-node").node_faults().elections(1).clones(1).run(async |t| {
        let (shop, roles, ledger) = t.cluster("shop").spread(2).under_slow_ledger().await?;
        let standby = &roles.standbys[0];
        lab(&["kill", &shop.node_of(standby).await?]).await?;
        // A replica of the webhook may have run there.
        let edit = async || shop.edit(json!({"pod": {"labels": {"a": "b"}}})).await;
        eventually("an edit is admitted", edit).await?;
        let said = shop.not_ready_because("NodeLost").await?;
        let commands: Vec<_> = said.split('`').skip(1).step_by(2).collect();
        ensure!(commands.len() == 2 && commands.iter().all(|it| it.contains(standby)), "{said}");
        // It says to delete the PVC first.
        for command in commands.into_iter().rev() {
            kubectl(&command.split(' ').skip(1).collect::<Vec<_>>()).await?;
        }
        shop.recovers(ledger).await?;
        assert!(shop.pods().await?.iter().all(|pod| pod["metadata"]["labels"]["a"] == "b"));
        Ok(())
    });
}
