//! Vacuums and benchmarks, which the primary's agent runs.

use super::*;

/// A client program would take it for a connection string.
const DATABASE: &str = r#"host=x dbname='y' "é\; --"#;
const SESSIONS: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgkeel-job'";
const SCRATCH: &str = "SELECT count(*) FROM pg_database WHERE datname ~ '^pgkeel_benchmark'";

async fn with_no_local_logins(t: &Namespace, more: Value) -> Result<Cluster> {
    let hba = json!({"hba": ["local all all reject", "hostssl all all all scram-sha-256"]});
    let shop = t.cluster("shop").spec(hba).spec(more).create().await?;
    shop.healthy().await?;
    Ok(shop)
}

#[test]
fn a_vacuum_runs_once_in_any_database_and_stops_at_its_deadline_or_deletion() {
    Test::new("vacuum").run(async |t| {
        let latin = json!({"bootstrap": {"initdb": {"encoding": "LATIN1", "locale": "C"}},
            "databases": [{"name": DATABASE}]});
        let shop = with_no_local_logins(t, latin).await?;
        let admin = shop.superuser().await?;
        let inside = Endpoint { database: DATABASE.into(), ..shop.superuser().await? };
        let session = inside.connect().await?;
        session.query(TABLE).await?;
        for setting in ["default_transaction_read_only = on", "lock_timeout = 100", "role = app"] {
            let alter = format!("format('ALTER DATABASE %I SET {setting}', current_database())");
            session.query(&format!("DO $$ BEGIN EXECUTE {alter}; END $$")).await?;
        }

        let name = shop.request(json!({"vacuum": {"database": DATABASE, "analyze": true}})).await?;
        assert!(completes(&shop, &name, "Vacuumed").await?.starts_with("Vacuumed and analyzed"));
        becomes(&inside, VACUUMS, "1 1").await?;

        // Neither erased status nor a replaced manifest makes it forget.
        let ended = t.get(Kind::OPERATION, &name).await?;
        write_status(&shop, &name, json!({})).await?;
        completes(&shop, &name, "Vacuumed").await?;
        let manifest = json!({"apiVersion": ended["apiVersion"], "kind": ended["kind"],
            "metadata": {"name": name}, "spec": ended["spec"]});
        t.try_kubectl(&["replace", "--filename", "-"], &manifest.to_string()).await?.ok()?;
        eventually("it is as it was", async || {
            let now = t.get(Kind::OPERATION, &name).await?;
            ensure!(now["metadata"]["annotations"] == ended["metadata"]["annotations"], "{now}");
            ensure!(now["status"] == ended["status"], "{now}");
            Ok(())
        })
        .await?;

        let missing = shop.request(json!({"vacuum": {"database": "nowhere"}})).await?;
        fails(&shop, &missing, "JobFailed", "spec.vacuum.database: there is no database \"nowhere\"").await?;

        session.query("BEGIN; LOCK t").await?;
        let deleted = shop.request(json!({"vacuum": {"database": DATABASE}})).await?;
        says(&shop, &deleted, "Running", "waiting for a lock on public.t").await?;
        assert_ne!(admin.value(SESSIONS).await?, "0");
        t.delete(Kind::OPERATION, &deleted).await?;
        becomes(&admin, SESSIONS, "0").await?;
        let late = shop.request(json!({"vacuum": {"database": DATABASE}, "deadlineSeconds": 12})).await?;
        fails(&shop, &late, "DeadlineExceeded", "Withdrawn after 12 seconds").await?;
        becomes(&admin, SESSIONS, "0").await?;
        session.query("ROLLBACK").await?;

        let file = "SELECT pg_relation_filenode('t')";
        let before = session.value(file).await?;
        let full = shop.request(json!({"vacuum": {"full": true}, "ttlSecondsAfterFinished": 1})).await?;
        expires(&shop, &full).await?;
        let events = t.events(&full).await?;
        let told: Vec<_> = events.iter().map(|event| text(&event["message"])).collect();
        assert_eq!(told, ["It runs on shop-0.", "Vacuumed 4 databases."]);
        assert_ne!(session.value(file).await?, before);
        assert_eq!(inside.value(VACUUMS).await?, "1 1");
        assert_eq!(status(&shop, &name).await?, ended["status"]);
        Ok(())
    });
}

#[test]
fn a_benchmark_measures_and_leaves_no_database_behind_however_it_ends() {
    Test::new("benchmark").run(async |t| {
        let shop = with_no_local_logins(t, json!({})).await?;
        let admin = shop.superuser().await?;
        let benchmark = async |seconds| {
            shop.request(json!({"benchmark": {"scale": 1, "clients": 1, "seconds": seconds}})).await
        };

        let short = benchmark(2).await?;
        let message = completes(&shop, &short, "Measured").await?;
        assert_eq!(admin.value(SCRATCH).await?, "0");
        let result = status(&shop, &short).await?["benchmark"].take();
        assert!(
            result["transactions"].as_i64() > Some(0) && result["latencyMicroseconds"].as_i64() > Some(0)
        );
        assert!(message.starts_with(&format!("{} transactions a second", result["transactionsPerSecond"])));

        for (field, value) in [("scale", 10_000), ("clients", 1000)] {
            let mut greedy = json!({"benchmark": {"scale": 1}});
            greedy["benchmark"][field] = value.into();
            let words = format!("spec.benchmark.{field}: {value} ");
            fails(&shop, &shop.request(greedy).await?, "JobFailed", &words).await?;
        }

        let deleted = benchmark(3600).await?;
        says(&shop, &deleted, "Running", "of 3600 seconds").await?;
        assert_eq!(admin.value(SCRATCH).await?, "1");
        t.delete(Kind::OPERATION, &deleted).await?;
        becomes(&admin, SCRATCH, "0").await?;
        assert_eq!(admin.value(SESSIONS).await?, "0");

        let interrupted = benchmark(3600).await?;
        says(&shop, &interrupted, "Running", "of 3600 seconds").await?;
        t.delete(Kind::POD, "shop-0").await?;
        fails(&shop, &interrupted, "Interrupted", "shop-0 restarted").await?;
        becomes(&admin, SCRATCH, "0").await
    });
}
