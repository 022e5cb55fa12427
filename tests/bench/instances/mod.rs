//! What pgkeel costs a database that is well, beside Patroni: its first start, its agent, and its speed.

pub mod pgbench;
mod rest;
mod start;
mod twins;

use pgkeel_tests::prelude::*;

use self::twins::Twins;

#[derive(clap::Args)]
#[group(id = "instances")]
pub struct Options {
    /// How often each system is started. A round takes over a minute
    #[arg(long, default_value_t = 2)]
    starts: u32,
    /// How long the idle instances are watched, in seconds
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    idle_seconds: u64,
    /// How long each run of pgbench takes, in seconds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    pgbench_seconds: u64,
}

pub fn run(options: &Options, runs: u32) -> Result<()> {
    Test::new("instances").any_disruption().exclusive().try_run(async |t| {
        start::measure(options.starts).await?;
        let twins = Twins::create(t).await?;
        rest::measure(&twins, Duration::from_secs(options.idle_seconds)).await?;
        pgbench::measure(&twins, options.pgbench_seconds, runs).await
    })
}
