//! How fast backups, restores and archiving are, and how much memory they take, beside pgBackRest.

mod pgbackrest;
mod pgkeel;
mod table;

use std::time::Instant;

use pgkeel_tests::{bucket::Bucket, prelude::*};

use self::{
    pgbackrest::PgBackRest,
    pgkeel::Pgkeel,
    table::{Memory, Table},
};

/// Both systems run in it, so they have the same PostgreSQL.
const IMAGE: &str = "lab.local/pgbackrest:1";
const MAJOR: u32 = 15;
/// Filling or copying ten gigabytes takes minutes.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(clap::Args)]
#[group(id = "backups")]
pub struct Options {
    /// pgbench's scale. 70 is just over 1 GiB
    #[arg(long, default_value_t = 70)]
    scale: u32,
    /// How many times the data grows for the second look at memory. It needs as much free memory
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    growth: u32,
    /// How long pgbench runs against the archiver, in seconds
    #[arg(long, default_value_t = 60)]
    load: u64,
}

pub fn run(options: &Options, runs: u32) -> Result<()> {
    let mut table = Table::default();
    let outcome = Test::new("bench").any_disruption().exclusive().try_run(async |t| {
        let bucket = Bucket::secure(t).await?;
        let (ours, theirs) = tokio::try_join!(
            Pgkeel::create(t, &bucket, options),
            PgBackRest::create(t, &bucket, options.scale)
        )?;
        let mut restoring = 0;
        // In turns, so that a slow spell of the machine meets them all.
        for run in 0..runs {
            let name = format!("run-{run}");
            let backup = timed(ours.back_up(&name)).await?.0;
            let (restore, peak) = timed(ours.restore(&name, pgkeel::ON_THE_CLAIM)).await?;
            ours.check_and_remove(pgkeel::ON_THE_CLAIM).await?;
            restoring = restoring.max(peak);
            table.add("pgkeel", backup, restore);
            for (title, processes) in [("pgBackRest, 1 process", 1), ("pgBackRest, 2 processes", 2)] {
                let backup = timed(theirs.back_up(processes)).await?.0;
                let restore = timed(theirs.restore(processes)).await?.0;
                theirs.remove_copy().await?;
                table.add(title, backup, restore);
            }
        }
        theirs.remove().await?;
        table.memory.push(Memory { data: ours.size().await?, agent: ours.peak_memory().await?, restoring });
        table.backlog = Some(ours.archive_under_load(options.load).await?);

        ours.grow(options.growth).await?;
        ours.back_up("large").await?;
        let restoring = ours.restore("large", pgkeel::ON_DISK).await?;
        ours.check_and_remove(pgkeel::ON_DISK).await?;
        table.memory.push(Memory { data: ours.size().await?, agent: ours.peak_memory().await?, restoring });
        Ok(())
    });
    println!("\n{table}");
    outcome
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(Duration, T)> {
    let began = Instant::now();
    work.await.map(|value| (began.elapsed(), value))
}

/// Runs a script in a pod's container `postgres`.
async fn sh(t: &Namespace, pod: &str, script: &str) -> Result<String> {
    let args = ["--namespace", t.name(), "exec", pod, "--container", "postgres", "--", "sh", "-euc", script];
    let output =
        tokio::time::timeout(PATIENCE, pgkeel_tests::command::command("kubectl", &args)?.output()).await??;
    let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "`{script}` failed in {pod}: {}", said.concat());
    Ok(said[0].trim().to_owned())
}
