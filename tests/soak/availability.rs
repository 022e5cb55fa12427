//! Status must not say `Available` for long while no client can write, and an agent knows that.

use std::time::Instant;

use pgkeel_common::agent::State;
use pgkeel_tests::{ledger::Ledger, prelude::*};
use tokio::time::timeout;

const LONGEST: Duration = Duration::from_secs(15);
const READ: Duration = Duration::from_secs(1);

/// Since when `Available` has been false to the facts.
#[derive(Default)]
pub struct Claim(Option<Instant>);

impl Claim {
    pub async fn check(&mut self, cluster: &Cluster, writers: &[Ledger]) -> Result<()> {
        let since = *self.0.get_or_insert_with(Instant::now);
        let commits = writers.iter().any(|writer| writer.acknowledged_since(since - READ) > 0);
        // With the API server down, status shows nothing.
        if commits || !matches!(timeout(READ, is_doubted(cluster)).await, Ok(Ok(true))) {
            self.0 = None;
        }
        let lasted = self.0.map(|since| since.elapsed()).unwrap_or_default();
        ensure!(lasted <= LONGEST, "{} was Available for {lasted:.0?} with no commit", cluster.name);
        Ok(())
    }
}

/// Whether status says `Available`, and the record or some agent's report says that its primary does not serve.
async fn is_doubted(cluster: &Cluster) -> Result<bool> {
    if !cluster.condition("Available").await?.holds {
        return Ok(false);
    }
    let (named, record) = (cluster.primary().await?, cluster.record().await?);
    let mut is_doubted = record.primary().map(|primary| cluster.pod_of(primary)) != Some(named.clone());
    for pod in cluster.uids().await?.into_keys() {
        let report = cluster.report(&pod).await?;
        is_doubted |= report.awaited.contains(&named) || pod == named && report.state != State::Primary;
    }
    Ok(is_doubted)
}
