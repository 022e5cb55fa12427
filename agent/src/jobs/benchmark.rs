//! pgbench, in a database of its own. It must not take the room or the connections that users need.

use std::{process::Command, time::Instant};

use anyhow::{Context, ensure};
use pgkeel_common::api::{Benchmark, BenchmarkResult};
use tokio::time::sleep;

use super::{APPLICATION, JobResult, session};
use crate::{
    postgres::session::{Endpoint, Options, Session, identifier},
    process,
    progress::SHORTEST_INTERVAL,
    volume::Volume,
};

/// The name holds the operation's UID, so no user's database has one like it by chance.
pub const SCRATCH_NAMES: &str = "^pgkeel_benchmark_[0-9a-f]{32}$";
/// For each unit of scale: the tables, and the WAL that fills them.
const MEGABYTES: i64 = 32;

pub async fn run(
    benchmark: &Benchmark,
    uid: &str,
    volume: &Volume,
    tell: &impl Fn(String),
) -> anyhow::Result<JobResult> {
    let (scale, clients, seconds) = (benchmark.scale(), benchmark.clients(), benchmark.seconds());
    let database = scratch_name(uid);
    let admin = session("postgres").await?;
    let unused = "select current_setting('max_connections')::int \
        - current_setting('superuser_reserved_connections')::int \
        - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*) \
        from pg_stat_activity where backend_type = 'client backend'";
    fits(benchmark, (volume.space()?.free >> 20).try_into()?, admin.value(unused).await?)?;

    tell(format!("Filling a scratch database at scale {scale}."));
    // The limit keeps out all but superusers.
    admin
        .run(&format!("create database {} template template0 connection limit 0", identifier(&database)))
        .await?;
    // Commits wait for standbys as users' do.
    let commits = admin.server_value("synchronous_commit").await?;
    let options = admin.options().await?.with("search_path", "public").with("synchronous_commit", &commits);
    drop(admin);
    let fill =
        ["--initialize".into(), "--quiet".into(), "--init-steps=tGvp".into(), format!("--scale={scale}")];
    while_there_is_room(pgbench(&database, &options, &fill), volume, |_| ()).await?;

    let news =
        |so_far: u64| tell(format!("Measuring with {clients} clients: {so_far} of {seconds} seconds."));
    news(0);
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(clients.try_into()?);
    let measure = [
        "--no-vacuum".into(),
        format!("--client={clients}"),
        format!("--jobs={threads}"),
        format!("--time={seconds}"),
    ];
    let printed = while_there_is_room(pgbench(&database, &options, &measure), volume, news).await?;
    let result = read(&printed).with_context(|| format!("pgbench gave no result: {}", printed.trim()))?;
    let message = format!(
        "{} transactions a second, of {:.1} ms on average, with {clients} clients at scale {scale}.",
        result.transactions_per_second,
        result.latency_microseconds as f64 / 1000.0,
    );
    Ok(JobResult { message, benchmark: Some(result) })
}

pub async fn drop_scratch(session: &Session) -> anyhow::Result<()> {
    let all = format!("select datname from pg_database where datname ~ '{SCRATCH_NAMES}'");
    for name in session.texts(&all).await? {
        session.run(&format!("drop database if exists {} with (force)", identifier(&name))).await?;
        tracing::info!(name, "dropped a benchmark's scratch database");
    }
    Ok(())
}

/// It matches [`SCRATCH_NAMES`] whatever the UID is.
fn scratch_name(uid: &str) -> String {
    let digits: String = uid.chars().filter(|c| matches!(c, '0'..='9' | 'a'..='f')).take(32).collect();
    format!("pgkeel_benchmark_{digits:0<32}")
}

fn fits(benchmark: &Benchmark, free_megabytes: i64, unused_connections: i64) -> anyhow::Result<()> {
    let (scale, clients) = (benchmark.scale(), benchmark.clients());
    let needed = scale.saturating_mul(MEGABYTES);
    ensure!(
        needed <= free_megabytes / 4 * 3,
        "spec.benchmark.scale: {scale} needs {needed} MB, which is too much of the {free_megabytes} MB that are \
         free. Lower it, or raise the PgCluster's spec.storage.size"
    );
    ensure!(
        clients < unused_connections,
        "spec.benchmark.clients: {clients} would leave none of the {unused_connections} unused connections. \
         Lower it, or raise max_connections"
    );
    Ok(())
}

fn pgbench(database: &str, options: &Options, args: &[String]) -> Command {
    let mut command = Endpoint::local().client("pgbench", options);
    command.env("PGAPPNAME", APPLICATION).args(args).arg(database);
    command
}

/// `tick` is told for how many seconds it has run.
async fn while_there_is_room(
    command: Command,
    volume: &Volume,
    tick: impl Fn(u64),
) -> anyhow::Result<String> {
    let began = Instant::now();
    let guard = async {
        loop {
            sleep(SHORTEST_INTERVAL).await;
            let space = volume.space()?;
            ensure!(
                space.free > space.total / 10,
                "stopped, because the volume is nine tenths full. Raise the PgCluster's spec.storage.size"
            );
            tick(began.elapsed().as_secs());
        }
    };
    tokio::select! {
        printed = process::run(command) => printed,
        full = guard => full,
    }
}

fn read(printed: &str) -> Option<BenchmarkResult> {
    let number = |label| {
        let rest = printed.lines().find_map(|line| line.strip_prefix(label))?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    Some(BenchmarkResult {
        transactions: number("number of transactions actually processed:")? as i64,
        transactions_per_second: number("tps =")?.round() as i64,
        latency_microseconds: (number("latency average =")? * 1000.0).round() as i64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_read_only_from_a_whole_summary() {
        let printed = "number of transactions actually processed: 1234\nnumber of failed transactions: 0 (0.000%)\n\
            latency average = 3.241 ms\ninitial connection time = 4.1 ms\ntps = 616.92 (without initial connection time)\n";
        let result =
            BenchmarkResult { transactions: 1234, transactions_per_second: 617, latency_microseconds: 3241 };
        assert_eq!(read(printed), Some(result));
        assert_eq!(read("number of transactions actually processed: 0\n"), None);
    }

    #[test]
    fn a_benchmark_that_would_starve_the_users_names_its_field() {
        let refusal = |free, unused| fits(&Benchmark::default(), free, unused).unwrap_err().to_string();
        assert!(fits(&Benchmark::default(), 500, 5).is_ok());
        assert!(refusal(400, 5).starts_with("spec.benchmark.scale: 10 needs 320 MB"));
        assert!(refusal(500, 4).starts_with("spec.benchmark.clients: 4 would leave none"));
    }

    #[test]
    fn any_uid_gives_a_name_that_is_swept() {
        let uid = "0123abcd-4567-89ef-0123-456789abcdef";
        assert_eq!(scratch_name(uid), format!("pgkeel_benchmark_{}", uid.replace('-', "")));
        assert_eq!(scratch_name("'; X"), format!("pgkeel_benchmark_{}", "0".repeat(32)));
    }
}
