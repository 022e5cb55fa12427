//! What the agent costs a pooler, and what thousands of clients do.

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use pgkeel_tests::prelude::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::plain;
use crate::{
    instances::pgbench::rate_in,
    markdown::{Rows, Spread, mebibytes},
};

pub async fn pgbench(shop: &Cluster, seconds: u64, runs: u32) -> Result<()> {
    shop.app().await?.pgbench(&["--initialize", "--quiet", "--scale=10"]).await?;
    let poolers = [plain::copy_of(shop).await?, shop.pooler_at(0).await?];
    let rows = Rows::begin(
        &format!("pgbench with 8 clients, in {runs} runs of {seconds} s: median (worst)."),
        ["Script", "With no agent", "pgkeel's pooler", "Ratio in the same round"],
    );
    for script in ["select-only", "tpcb-like"] {
        let rate = async |at: usize, seconds: u64| {
            let (builtin, time) = (format!("--builtin={script}"), format!("--time={seconds}"));
            rate_in(
                &poolers[at]
                    .pgbench(&["--client=8", "--jobs=2", "--protocol=prepared", &builtin, &time])
                    .await?,
            )
        };
        // Warms the buffers and both pools.
        rate(0, 2).await?;
        rate(1, 2).await?;
        let mut pairs = Vec::new();
        for run in 0..runs {
            let mut pair = [0.0; 2];
            // Each goes first in turn, since the second meets what the first left to do.
            for at in if run.is_multiple_of(2) { [0, 1] } else { [1, 0] } {
                pair[at] = rate(at, seconds).await?;
            }
            pairs.push(pair);
        }
        let cell = |of: fn(&[f64; 2]) -> f64, digits: usize| {
            let all: Spread = pairs.iter().map(of).collect();
            format!("{:.digits$} ({:.digits$})", all.median(), all.least())
        };
        rows.add([script, &cell(|it| it[0], 0), &cell(|it| it[1], 0), &cell(|it| it[1] / it[0], 2)]);
    }
    shop.namespace.delete(Kind::POD, "copy").await
}

/// They are all connected to one pod, and then each commits at the same moment.
pub async fn crowd(shop: &Cluster, count: usize) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let (pooler, admin) = (shop.pooler_at(0).await?, shop.superuser().await?.connect().await?);
    let (pgbouncer, agent) = (shop.pgbouncer(0).await?, shop.pooler_container(0).await?.first()?);
    let idle = [pgbouncer.resident_memory()?, agent.resident_memory()?];
    pooler.query("create table crowd ()").await?;
    let logins = stream::iter(0..count).map(|_| pooler.connect()).buffer_unordered(20);
    let sessions: Vec<_> = logins.try_collect().await?;
    try_join_all(sessions.iter().map(|session| session.commit("insert into crowd default values"))).await?;
    let served = pooler.value("select count(*) from crowd").await?;
    ensure!(served == count.to_string(), "{served} were served");

    let rows = Rows::begin(
        &format!(
            "{served} of {count} clients served, on max_connections {}.",
            admin.value("show max_connections").await?
        ),
        ["Memory of", "With no client", "At its peak"],
    );
    rows.add(["PgBouncer", &mebibytes(idle[0]), &mebibytes(pgbouncer.peak_memory()?)]);
    rows.add(["The agent", &mebibytes(idle[1]), &mebibytes(agent.peak_memory()?)]);
    Ok(())
}
