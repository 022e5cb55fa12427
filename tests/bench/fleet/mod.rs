//! What a fleet costs the operator, and how soon it acts on an edit. The API server is real, the pods simulated.

mod clusters;
mod objects;
mod release;
mod rest;
mod simulator;
mod table;

use std::time::Instant;

use pgkeel_tests::prelude::*;
use tokio::time::sleep;

use self::{clusters::Clusters, release::Release, simulator::Simulator, table::Table};

const EDITS_PER_RUN: u32 = 4;
const BETWEEN_EDITS: Duration = Duration::from_millis(400);
/// Creating takes minutes, and the edits are spread over all of it.
const BETWEEN_EDITS_IN_BULK: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "fleet")]
pub struct Options {
    /// The numbers of simulated clusters. The last also meets unrelated objects and failing clusters
    #[arg(long, value_delimiter = ',', default_values_t = [100, 1000])]
    fleet_sizes: Vec<usize>,
    /// How many clusters share a namespace
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    fleet_per_namespace: u16,
    /// How many unrelated Secrets there are, and how many ConfigMaps
    #[arg(long, default_value_t = 1000)]
    fleet_unrelated: usize,
    /// How many clusters fail
    #[arg(long, default_value_t = 100)]
    fleet_failing: usize,
    /// How long the fleet is watched at rest, in seconds
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    fleet_rest: u64,
}

pub fn run(options: &Options, runs: u32) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let mut table = Table::default();
    let outcome = options.fleet_sizes.iter().enumerate().try_for_each(|(index, &size)| {
        let is_last = index + 1 == options.fleet_sizes.len();
        table.begin(size);
        runtime.block_on(measure(options, size, is_last, runs * EDITS_PER_RUN, &mut table))
    });
    println!("\n{table}");
    outcome
}

async fn measure(options: &Options, size: usize, is_last: bool, edits: u32, table: &mut Table) -> Result<()> {
    let release = Release::start().await?;
    let simulator = Simulator::new(release.client.clone()).await?;
    let clusters = Clusters::new(release.client.clone(), size, options.fleet_per_namespace.into()).await?;
    // On other threads than the one that holds the stopwatch. Dropping the set ends them.
    let mut helpers = tokio::task::JoinSet::new();
    helpers.spawn(simulator.clone().run());
    helpers.spawn(clusters.clone().follow());

    let mut fleet = Fleet { release, clusters, edits, table };
    let phases = async {
        fleet.create().await?;
        fleet.rest(Duration::from_secs(options.fleet_rest)).await?;
        fleet.restart().await?;
        if is_last {
            fleet.beside_unrelated(options.fleet_unrelated).await?;
            fleet.beside_failures(&simulator, options.fleet_failing.min(size)).await?;
        }
        Ok::<_, anyhow::Error>(())
    };
    let outcome = tokio::select! {
        outcome = phases => outcome,
        Some(ended) = helpers.join_next() => ended?.and_then(|()| bail!("a watch of the benchmark ended")),
    };
    outcome.with_context(|| format!("with {size} clusters. {}", fleet.release.plane.last_words()))
}

struct Fleet<'a> {
    release: Release,
    clusters: Clusters,
    edits: u32,
    table: &'a mut Table,
}

impl Fleet<'_> {
    async fn create(&mut self) -> Result<()> {
        self.clusters.create_the_edited_one().await?;
        self.clusters.ready(1).await?;
        self.release.operator()?.idle().await?;
        self.table.memory("Operator with only the edited cluster", self.release.operator()?.usage()?);

        let (began, mut delays) = (Instant::now(), Vec::new());
        let created = async { tokio::try_join!(self.clusters.create(), self.clusters.others_ready()) };
        tokio::select! {
            created = created => { created?; }
            failed = self.clusters.keep_editing(BETWEEN_EDITS_IN_BULK, &mut delays) => failed?,
        }
        self.table.seconds("From the first creation until all are Ready", began.elapsed());
        self.settle().await?;
        self.table.seconds("Operator's CPU time until then", self.release.operator()?.usage()?.cpu);
        let writes = self.release.writes()?;
        ensure!(writes > 0, "the audit log shows none of the operator's writes, so it cannot be trusted");
        self.table.add("Operator's writes until then", writes.to_string());
        self.table.delays("Edit acted on, while the clusters are created", &delays);
        Ok(())
    }

    async fn rest(&mut self, period: Duration) -> Result<()> {
        let (before, writes) = (self.release.operator()?.usage()?, self.release.writes()?);
        sleep(period).await;
        let after = self.release.operator()?.usage()?;
        let share = 100.0 * (after.cpu - before.cpu).div_duration_f64(period);
        self.table
            .add(&format!("Writes in {period:?} at rest"), (self.release.writes()? - writes).to_string());
        self.table.add("Operator's CPU at rest", format!("{share:.2}% of a core"));
        self.table.memory("Operator at rest", after);
        self.table.memory("Webhook at rest", self.release.webhook()?.usage()?);
        let delays = self.edit().await?;
        self.table.delays("Edit acted on, at rest", &delays);
        self.settle().await
    }

    async fn restart(&mut self) -> Result<()> {
        self.release.restart_operator().await?;
        let delays = self.edit().await?;
        self.table.delays("Edit acted on, from the moment a restarted operator leads", &delays);
        self.settle().await?;

        // Once more with no edit, so that every write is one too many.
        let writes = self.release.writes()?;
        self.release.restart_operator().await?;
        self.settle().await?;
        let usage = self.release.operator()?.usage()?;
        self.table.add("Writes after a restart", (self.release.writes()? - writes).to_string());
        self.table.seconds("Operator's CPU time for a restart", usage.cpu);
        self.table.memory("Operator after a restart", usage);
        Ok(())
    }

    /// The rows before it are the baseline: the same two processes, and then the same restart.
    async fn beside_unrelated(&mut self, count: usize) -> Result<()> {
        self.table.memory("Webhook before the unrelated objects", self.release.webhook()?.usage()?);
        self.clusters.create_unrelated(count).await?;
        self.settle().await?;
        let with = format!("with {count} unrelated Secrets and as many ConfigMaps");
        self.table.memory(&format!("Operator {with}"), self.release.operator()?.usage()?);

        self.release.restart_operator().await?;
        self.settle().await?;
        self.table.memory("Operator after a restart with them", self.release.operator()?.usage()?);
        // These also make the webhook look at the namespace.
        let delays = self.edit().await?;
        self.table.delays("Edit acted on, with them", &delays);
        self.table.memory("Webhook with them", self.release.webhook()?.usage()?);
        self.settle().await
    }

    async fn beside_failures(&mut self, simulator: &Simulator, count: usize) -> Result<()> {
        let failing: Vec<_> = self.clusters.others().take(count).collect();
        let measured = async {
            self.clusters.unready(&failing).await?;
            self.edit().await
        };
        let delays = tokio::select! {
            delays = measured => delays?,
            failed = simulator.keep_failing(&failing) => return failed,
        };
        self.table.delays(&format!("Edit acted on, while {count} clusters fail"), &delays);
        Ok(())
    }

    async fn edit(&self) -> Result<Vec<Duration>> {
        let mut delays = Vec::new();
        for _ in 0..self.edits {
            delays.push(self.clusters.edit().await?);
            sleep(BETWEEN_EDITS).await;
        }
        Ok(delays)
    }

    /// Until every cluster is Ready, and the operator has done all that it means to.
    async fn settle(&self) -> Result<()> {
        self.clusters.ready(self.clusters.size + 1).await?;
        self.release.operator()?.idle().await?;
        self.clusters.ready(self.clusters.size + 1).await
    }
}
