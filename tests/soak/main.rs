//! The long runs of `make soak`.

mod availability;
mod changes;
mod dice;
mod edited;
mod edits;
mod inject;
mod load;
mod overload;
mod plan;
mod power_cuts;
mod release;
mod rounds;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Parser;
use inject::Timeline;
use pgkeel_tests::{namespace::Namespace, test::Test};

/// Long runs on the lab. Run them under `lab exec`.
#[derive(Parser)]
enum Run {
    /// Random faults under several writers. No acknowledged commit may be lost.
    Faults {
        /// Repeats the plan of an earlier run [default: from the clock]
        #[arg(long)]
        seed: Option<u64>,
        /// The least number of faults to cause
        #[arg(long, default_value_t = 500)]
        count: usize,
        #[command(flatten)]
        size: rounds::Size,
    },
    /// Random edits and faults under a writer. Each cluster must converge, be quiet, and lose nothing.
    Changes {
        /// Repeats the plan of an earlier run [default: from the clock]
        #[arg(long)]
        seed: Option<u64>,
        /// The least number of edits to make
        #[arg(long, default_value_t = 120)]
        count: usize,
    },
    /// Power cuts under several writers. No acknowledged commit may be lost, and no instance cloned.
    PowerCuts {
        /// Repeats the timing of an earlier run [default: from the clock]
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 20)]
        count: usize,
    },
    /// From the last release to today's build. Nothing may restart unasked, and nothing may be lost.
    Release(release::Released),
    /// Too little CPU, too few connections and too slow a disk. They may cause no failover.
    Overload {
        #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
        seconds: u64,
    },
    /// pgbench that saturates the machine. It may cause no failover.
    Load {
        #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
        seconds: u64,
    },
}

fn main() -> Result<()> {
    let any = || Test::new("soak").any_disruption().node_faults();
    match Run::parse() {
        Run::Faults { seed, count, size } => {
            let run = async |t: &Namespace, seed, count, timeline: &Timeline| {
                rounds::run(t, seed, count, size, timeline).await
            };
            seeded("faults", any().clones(0), seed, count, run)
        }
        Run::Overload { seconds } => Test::new("overload")
            .node_faults()
            .try_run(async |t| overload::run(t, Duration::from_secs(seconds)).await),
        Run::Changes { seed, count } => seeded("changes", any(), seed, count, changes::run),
        Run::PowerCuts { seed, count } => seeded("power-cuts", any().clones(0), seed, count, power_cuts::run),
        // Two failovers, a switchover, and the primaries that four restarts stop. A released agent keeps no rewind.
        Run::Release(released) => {
            let test = Test::new("release").exclusive().elections(7).restarts(2).clones(1);
            test.try_run(async |t| release::run(t, &released).await)
        }
        Run::Load { seconds } => Test::new("load")
            .node_faults()
            .try_run(async |t| load::run(t, Duration::from_secs(seconds)).await),
    }
}

/// A failure prints the seed and what happened.
fn seeded(
    name: &str,
    test: Test,
    seed: Option<u64>,
    count: usize,
    run: impl AsyncFnOnce(&Namespace, u64, usize, &Timeline) -> Result<()>,
) -> Result<()> {
    let seed = seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    println!("seed {seed}");
    let timeline = Timeline::default();
    let outcome = test.try_run(async |t| run(t, seed, count, &timeline).await);
    if outcome.is_err() {
        eprintln!("--- timeline of seed {seed}\n{timeline}");
    }
    outcome.with_context(|| {
        format!("repeat the plan with: make soak-{name} ARGS='--seed {seed} --count {count}'")
    })
}
