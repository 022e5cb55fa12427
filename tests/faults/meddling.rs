//! People change things behind the agents' backs.

use pgkeel_tests::{prelude::*, process::Signal};

#[test]
fn meddling_is_undone() {
    Test::new("meddling").elections(1).run(async |t| {
        let shop = t.cluster("shop").spread(2).create().await?;
        scenarios!(
            shop,
            settings_and_a_selector_that_were_changed_by_hand_are_put_back,
            a_primary_stuck_in_a_smart_shutdown_is_replaced_and_starts_again_despite_a_bad_setting,
        )
    });
}

async fn settings_and_a_selector_that_were_changed_by_hand_are_put_back(shop: &Cluster) -> Result<()> {
    let t = &shop.namespace;
    let (before, ledger) = shop.healthy_under_ledger().await?;
    let list = async || shop.psql(&before.primary, "show synchronous_standby_names").await;
    let voters = list().await?;

    // What `ALTER SYSTEM` does, also on the majors that refuse it.
    let alter = r#"echo "synchronous_standby_names = ''" >>"$PGDATA/postgresql.auto.conf""#;
    shop.exec(&before.primary, &["sh", "-c", &format!("{alter} && pg_ctl reload")]).await?;
    eventually("the agent's list is in force again", async || {
        let file = shop.exec(&before.primary, &["sh", "-c", r#"cat "$PGDATA/postgresql.auto.conf""#]).await?;
        ensure!(file.is_empty() && list().await? == voters, "the file holds {file:?}");
        Ok(())
    })
    .await?;

    let selector = async || anyhow::Ok(t.get(Kind::SERVICE, "shop").await?["spec"]["selector"].clone());
    let ours = selector().await?;
    t.patch(Kind::SERVICE, "shop", json!({"spec": {"selector": {"tier": "none"}}})).await?;
    eventually("the selector is the primary's again", async || {
        ensure!(selector().await? == ours, "it is {}", selector().await?);
        Ok(())
    })
    .await?;
    assert_eq!(shop.recovers(ledger).await?.term, before.term);
    Ok(())
}

async fn a_primary_stuck_in_a_smart_shutdown_is_replaced_and_starts_again_despite_a_bad_setting(
    shop: &Cluster,
) -> Result<()> {
    let (before, ledger) = shop.healthy_under_ledger().await?;
    shop.edit(json!({"parameters": {"timezone": "Europe/Nowhere"}})).await?;
    shop.blames("Ready", &["spec.parameters.timezone"]).await?;

    // It turns new clients away, and waits for ever for the ledger's session.
    let container = shop.container(&before.primary).await?;
    let processes = container.postgres()?;
    let postmaster = processes.iter().find(|process| process.title.contains("--config-file"));
    postmaster.context("no postmaster")?.signal(Signal::TERM)?;
    assert_eq!(shop.successor(before.term).await?, before.standbys[0]);
    shop.voters_become(&[&before.primary]).await?;

    shop.edit(json!({"parameters": {"timezone": null}})).await?;
    shop.recovers(ledger).await.map(drop)
}
