//! `parameters`, `hba` and `paused` on a running cluster.

use super::*;

async fn shown(shop: &Cluster, setting: &str) -> Result<[String; 2]> {
    let show = format!("SHOW {setting}");
    Ok([shop.psql("shop-0", &show).await?, shop.psql("shop-1", &show).await?])
}

#[test]
fn settings_reload_and_one_that_stops_postgresql_never_takes_the_primary_down() {
    Test::new("settings").elections(1).run(async |t| {
        let (shop, roles, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
        let (started, app) = (shop.lives().await?, shop.app().await?);
        let plain = Endpoint { tls: None, ..app.clone() };
        let hba = ["host postgres app all reject", "host all all all scram-sha-256"];
        shop.edit(json!({"parameters": {"work_mem": "7MB", "jit": false}, "hba": hba})).await?;
        shop.ready().await?;
        assert_eq!(shown(&shop, "work_mem").await?, ["7MB", "7MB"]);
        assert_eq!(plain.value("SHOW jit").await?, "off");
        let rejected = refusal(&Endpoint { database: "postgres".into(), ..app.clone() }).await?;
        assert!(rejected.contains("pg_hba.conf rejects connection"), "{rejected}");
        shop.edit(json!({"parameters": null, "hba": null})).await?;
        shop.ready().await?;
        assert_eq!(shown(&shop, "work_mem").await?, ["4MB", "4MB"]);
        assert!(refusal(&plain).await?.contains("no encryption"));

        // PostgreSQL would take this one at a reload, and then refuse every login.
        shop.edit(json!({"parameters": {"session_preload_libraries": "no such"}})).await?;
        says(&shop, "Ready", &["spec.parameters.session_preload_libraries"]).await?;
        lets_in(&app).await?;
        assert_eq!(shop.lives().await?, started);

        let primary_started = async || shop.psql(&roles.primary, "SELECT pg_postmaster_start_time()").await;
        let before = primary_started().await?;
        let bad = json!({"session_preload_libraries": null, "shared_preload_libraries": "nosuch", "work_mem": "8MB"});
        shop.edit(json!({"parameters": bad})).await?;
        says(&shop, "Ready", &[&roles.standbys[0], "spec.parameters.shared_preload_libraries"]).await?;
        shop.voters_become(&[&roles.standbys[0]]).await?;
        assert_eq!(shown(&shop, "work_mem").await?, ["8MB", "8MB"]);
        consistently(Duration::from_secs(5), "the primary is left alone", async || {
            ensure!(primary_started().await? == before && shop.record().await?.term == roles.term);
            ledger.advances().await
        })
        .await?;

        shop.edit(json!({"parameters": {"shared_preload_libraries": null}})).await?;
        assert_eq!((shop.healthy().await?.term, primary_started().await?), (roles.term, before));

        // While the operator is paused, no edit arrives and failover goes on.
        shop.edit(json!({"paused": true, "parameters": {"work_mem": "9MB"}})).await?;
        says(&shop, "Ready", &["spec.paused"]).await?;
        t.delete(Kind::POD, &roles.primary).await?;
        assert_eq!(shop.successor(roles.term).await?, roles.standbys[0]);
        shop.voters_become(&[&roles.primary]).await?;
        ledger.advances().await?;
        let on_both = eventually("both answer", async || shown(&shop, "work_mem").await).await?;
        assert_eq!(on_both, ["8MB", "8MB"]);
        shop.edit(json!({"paused": false})).await?;
        shop.healthy().await?;
        assert_eq!(shown(&shop, "work_mem").await?, ["9MB", "9MB"]);
        ledger.verify().await.map(drop)
    });
}
