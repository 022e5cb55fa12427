//! What the settings that follow the pod gain, beside PostgreSQL's defaults.

use pgkeel_tests::prelude::*;

use crate::{
    instances::pgbench::rate_in,
    markdown::{Rows, Spread},
};

#[derive(clap::Args)]
#[group(id = "sizing")]
pub struct Options {
    /// How long each run of pgbench that writes takes, in seconds
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    sizing_seconds: u64,
}

pub fn run(options: &Options, runs: u32) -> Result<()> {
    Test::new("sizing").any_disruption().exclusive().try_run(async |t| {
        let stock = json!({"shared_buffers": "128MB", "effective_cache_size": "4GB", "max_wal_size": "1GB",
            "min_wal_size": "80MB", "max_parallel_workers_per_gather": 2});
        let clusters = [create(t, "stock", stock).await?, create(t, "derived", json!({})).await?];
        let rows = Rows::begin(
            &format!("Transactions a second in {runs} runs: median (worst)."),
            ["pgbench", "PostgreSQL's defaults", "Derived", "Ratio in the same round"],
        );
        for (title, script, limit, seconds) in [
            (
                "Reads and writes, disk of 125 MB/s",
                "--builtin=tpcb-like",
                125_000_000,
                options.sizing_seconds,
            ),
            ("Reads and writes, unlimited disk", "--builtin=tpcb-like", 0, options.sizing_seconds),
            ("Only reads", "--select-only", 0, options.sizing_seconds.div_ceil(6)),
        ] {
            let mut rounds = Vec::new();
            for run in 0..runs {
                let mut rates = [0.0; 2];
                // Each goes first in turn, since the second meets what the first left to do.
                for at in if run.is_multiple_of(2) { [0, 1] } else { [1, 0] } {
                    rates[at] = rate(&clusters[at], script, limit, seconds).await?;
                }
                rounds.push(rates);
            }
            let cell = |digits: usize, figure: fn(&[f64; 2]) -> f64| {
                let all: Spread = rounds.iter().map(figure).collect();
                format!("{:.digits$} ({:.digits$})", all.median(), all.least())
            };
            rows.add([title, &cell(0, |it| it[0]), &cell(0, |it| it[1]), &cell(2, |it| it[1] / it[0])]);
        }
        Ok(())
    })
}

async fn create(t: &Namespace, name: &str, parameters: Value) -> Result<Cluster> {
    let spec = json!({"storage": {"size": "32Gi"}, "parameters": parameters,
        "resources": {"requests": {"cpu": "100m", "memory": "4Gi"}, "limits": {"memory": "4Gi"}}});
    let cluster = t.cluster(name).on_disk().spec(spec).ready().await?;
    cluster.app().await?.pgbench(&["--initialize", "--quiet", "--scale=100"]).await?;
    cluster.superuser().await?.query("checkpoint").await?;
    println!("{name}: {}", cluster.status().await?["instances"][0]["settings"]);
    Ok(cluster)
}

/// Each run begins just after a checkpoint.
async fn rate(cluster: &Cluster, script: &str, disk_limit: u64, seconds: u64) -> Result<f64> {
    let (app, time) = (cluster.app().await?, format!("--time={seconds}"));
    let disk = cluster.disk(&cluster.primary().await?).await?;
    disk.throttle(disk_limit).await?;
    let report = app.pgbench(&["--client=8", "--jobs=2", "--protocol=prepared", script, &time]).await?;
    drop(disk);
    cluster.superuser().await?.query("checkpoint").await?;
    rate_in(&report)
}
