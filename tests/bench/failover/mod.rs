//! The longest gap between acknowledged commits during each fault, beside Patroni.

pub mod chart;
mod fault;
mod table;

use futures::future::try_join_all;
use pgkeel_tests::prelude::*;

use self::{fault::Fault, table::Table};
use crate::{
    chosen,
    contender::{Contender, System},
};

/// Writes go on this long after they have resumed, so that a second gap is counted too.
pub const AFTERMATH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "failover")]
pub struct Options {
    /// The faults to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Fault>,
    /// The systems to measure, side by side [default: all]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<System>,
    /// How long the API server is down, in seconds
    #[arg(long, default_value_t = 120)]
    outage: u64,
}

pub fn run(options: &Options, runs: u32) -> Result<()> {
    let systems = chosen(&options.systems);
    let mut table = Table::new(&systems);
    let outcome = Test::new("bench").any_disruption().node_faults().try_run(async |t| {
        let contenders = try_join_all(systems.iter().map(|system| Contender::create(*system, t))).await?;
        for fault in chosen(&options.rows) {
            let contenders: Vec<_> = contenders.iter().filter(|one| fault.applies_to(one.system)).collect();
            if contenders.is_empty() {
                continue;
            }
            for run in 0..runs {
                // Patroni acts on a cycle of ten seconds, so the runs strike at different points of it.
                let delay = Duration::from_secs(10) * run / runs;
                let samples = fault.measure(&contenders, delay, Duration::from_secs(options.outage)).await?;
                println!("{}, run {}", fault.title(), run + 1);
                for sample in samples {
                    println!("  {sample}");
                    table.add(fault, sample);
                }
            }
        }
        Ok(())
    });
    println!("\n{table}");
    outcome?;
    ensure!(table.lost(System::Pgkeel) == 0, "pgkeel lost acknowledged commits");
    Ok(())
}
