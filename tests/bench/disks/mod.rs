//! Changes of primary with gigabytes of data on throttled disks, under pgbench, beside Patroni.
//!
//! The systems take turns, since two of them under load would measure the machine's CPUs.

mod rows;

use std::collections::BTreeMap;

use pgkeel_tests::{disk::Disk, prelude::*, process::Container};

use self::rows::Row;
use crate::{
    chosen,
    contender::{Contender, System},
    markdown::{Rows, mebibytes, summary},
};

const TABLES_PER_GIGABYTE: u64 = 400;

#[derive(clap::Args)]
#[group(id = "disks")]
pub struct Options {
    /// The size of pgbench's tables, in MiB
    #[arg(long, default_value_t = 5200)]
    data: u64,
    /// The limit of each disk, in bytes a second
    #[arg(long, default_value_t = 125_000_000)]
    disk_rate: u64,
    /// pgbench's transactions a second
    #[arg(long, default_value_t = 300)]
    tps: u32,
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    disk_rows: Vec<Row>,
    /// The systems to measure
    #[arg(long, value_delimiter = ',', default_value = "pgkeel,patroni-best")]
    disk_systems: Vec<System>,
}

/// Seconds, by the title of a row and by system.
#[derive(Default)]
struct Results(BTreeMap<(Row, &'static str), BTreeMap<System, Vec<f64>>>);

pub fn run(options: &Options, runs: u32) -> Result<()> {
    let mut results = Results::default();
    let outcome = options.disk_systems.iter().try_for_each(|&system| {
        let test = Test::new("disks").any_disruption().clones(0).node_faults();
        test.try_run(async |t| measure(t, system, options, runs, &mut results).await)
    });
    let table = Rows::begin("Median (worst).", ["What", System::PatroniBest.title(), System::Pgkeel.title()]);
    for ((_, title), systems) in &results.0 {
        let cell = |system| summary(systems.get(&system).into_iter().flatten().copied());
        table.add([title, &cell(System::PatroniBest), &cell(System::Pgkeel)]);
    }
    outcome
}

async fn measure(
    t: &Namespace,
    system: System,
    options: &Options,
    runs: u32,
    results: &mut Results,
) -> Result<()> {
    let parameters = json!({"shared_buffers": "1GB", "max_wal_size": "1GB", "wal_level": "logical"});
    let contender = Contender::on_disk(system, t, &format!("{}Mi", options.data + 6144), &parameters).await?;
    let mut filled = 0;
    for row in chosen(&options.disk_rows).into_iter().filter(|row| row.applies_to(system)) {
        let size = if row == Row::AtATenth { options.data / 10 } else { options.data };
        if std::mem::replace(&mut filled, size) != size {
            fill(&contender, size, options.disk_rate).await?;
        }
        let (endpoint, rate) = (contender.endpoint().await?, format!("--rate={}", options.tps));
        let arguments = ["--client=4", "--protocol=prepared", &rate];
        for run in 1..=runs {
            let sample = tokio::select! {
                sample = row.measure(&contender) => sample?,
                Err(error) = endpoint.load(&arguments) => return Err(error),
            };
            println!("{}, {row:?}, run {run}: {sample}", system.title());
            for (title, seconds) in row.titles().iter().zip(sample.figures()) {
                results.0.entry((row, title)).or_default().entry(system).or_default().push(seconds);
            }
        }
        row.clean_up(&contender).await?;
        if system == System::Pgkeel && matches!(row, Row::AtATenth | Row::Switchover) {
            let agent = Container::of(t, &contender.healthy().await?.primary).await?.first()?;
            println!(
                "the primary's agent has held {} at most, with {size} MiB",
                mebibytes(agent.peak_memory()?)
            );
        }
    }
    Ok(())
}

/// The disks have no limit meanwhile.
async fn fill(contender: &Contender, megabytes: u64, disk_rate: u64) -> Result<()> {
    let layout = contender.healthy().await?;
    let mut disks = Vec::new();
    for pod in layout.standbys.iter().chain([&layout.primary]) {
        disks.push(Disk::of(&contender.namespace, &format!("data-{pod}")).await?.leaving_limit(disk_rate));
        disks[disks.len() - 1].throttle(0).await?;
    }
    let endpoint = contender.endpoint().await?;
    endpoint.fill(megabytes).await?;
    let session = endpoint.connect().await?;
    for table in 0..megabytes * TABLES_PER_GIGABYTE / 1024 {
        session.query(&format!("create table if not exists small_{table} (id int primary key)")).await?;
    }
    contender.superuser().await?.query("checkpoint").await?;
    let size = session.value("select pg_size_pretty(pg_database_size(current_database()))").await?;
    println!("{} holds {size}", contender.system.title());
    contender.healthy().await.map(drop)
}
