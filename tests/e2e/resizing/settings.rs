use super::*;

/// Each session hashes more than `work_mem` holds, and keeps its table until it has slept.
const HASH: &str = "select count(*) from (select g, pg_sleep(case g when 1 then 3 else 0 end) from
    (select g from generate_series(1, 200000) g group by g offset 0) hashed) slept";

fn memory(amount: &str) -> Value {
    json!({"resources": {"requests": {"cpu": "20m", "memory": amount}, "limits": {"memory": amount}}})
}

async fn runs_with(shop: &Cluster, name: &str, value: &str) -> Result<()> {
    eventually(&format!("PostgreSQL and status say that {name} is {value}"), async || {
        let (status, running) = (shop.status().await?, shop.psql("shop-0", &format!("show {name}")).await?);
        ensure!(running == value && status["instances"][0]["settings"][name] == value, "{running}; {status}");
        Ok(())
    })
    .await
}

#[test]
fn settings_follow_the_pod_at_each_start_and_only_too_little_memory_forces_one() {
    Test::new("sizing").elections(2).run(async |t| {
        let few = json!({"parameters": {"max_connections": 20}});
        let shop = t.cluster("shop").spec(memory("1Gi")).spec(few).ready().await?;
        runs_with(&shop, "shared_buffers", "256MB").await?;
        runs_with(&shop, "effective_cache_size", "768MB").await?;

        let workers = shop.psql("shop-0", "show max_parallel_workers_per_gather").await?;
        runs_with(&shop, "max_parallel_workers_per_gather", &workers).await?;

        let before = shop.lives().await?;
        shop.edit_and_wait(memory("2Gi")).await?;
        shop.edit_and_wait(json!({"parameters": {"effective_cache_size": "5GB"}})).await?;
        runs_with(&shop, "effective_cache_size", "5GB").await?;
        runs_with(&shop, "shared_buffers", "256MB").await?;
        assert_eq!(shop.lives().await?, before);

        t.delete(Kind::POD, "shop-0").await?;
        runs_with(&shop, "shared_buffers", "512MB").await?;
        shop.ready().await?;
        let (_, replaced) = shop.witness(shop.edit_and_wait(memory("1Gi"))).await?;
        assert_eq!(replaced, ["shop-0"]);
        runs_with(&shop, "shared_buffers", "256MB").await
    });
}

#[test]
#[ignore = "takes every CPU: make soak-repeats"]
fn alone_full_buffers_and_a_hash_in_every_connection_fit_the_memory_limit() {
    Test::new("sizing-oom").exclusive().run(async |t| {
        // At this size the buffers take all that the connections leave.
        let disk = json!({"storage": {"size": "4Gi"}});
        let shop = t.cluster("shop").on_disk().spec(disk).spec(memory("3Gi")).ready().await?;
        runs_with(&shop, "shared_buffers", "629MB").await?;
        let (app, before) = (shop.app().await?, shop.lives().await?);
        app.fill(800).await?;
        let mut sessions = Vec::new();
        for _ in 0..90 {
            sessions.push(app.connect().await?);
        }
        // Reading by index gives each process its own page tables for all the buffers.
        let read = "set enable_seqscan = off; set enable_sort = off; set enable_bitmapscan = off;
            set max_parallel_workers_per_gather = 0; select sum(abalance) from pgbench_accounts where aid > 0";
        futures::future::try_join_all(sessions.iter().map(|session| session.query(read))).await?;
        futures::future::try_join_all(sessions.iter().map(|session| session.query(HASH))).await?;
        assert_eq!(shop.lives().await?, before);
        Ok(())
    });
}
