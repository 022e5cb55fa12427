//! pgbench through each system's Service, over TLS, from the lab's client host.

use pgkeel_tests::prelude::*;

use super::twins::Twins;
use crate::markdown::{Rows, Spread};

async fn rate(endpoint: &Endpoint, seconds: u64) -> Result<f64> {
    let time = format!("--time={seconds}");
    rate_in(&endpoint.pgbench(&["--client=8", "--jobs=2", "--protocol=prepared", &time]).await?)
}

/// The transactions a second in pgbench's report.
pub fn rate_in(report: &str) -> Result<f64> {
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    rate.context("pgbench gave no rate")
}

pub async fn measure(twins: &Twins, seconds: u64, runs: u32) -> Result<()> {
    let mut clients = Vec::new();
    for contender in &twins.0 {
        let client = contender.superuser().await?;
        client.pgbench(&["--initialize", "--quiet", "--scale=10"]).await?;
        client.query("checkpoint").await?;
        // Warms the buffers.
        rate(&client, seconds).await?;
        clients.push(client);
    }
    println!();
    let mut pairs = Vec::new();
    for run in 0..runs {
        let mut pair = [0.0; 2];
        // Each goes first in turn, since the second meets what the first left to do.
        for at in if run.is_multiple_of(2) { [0, 1] } else { [1, 0] } {
            pair[at] = rate(&clients[at], seconds).await?;
            println!("{}: {:.0} transactions a second", twins.0[at].system.title(), pair[at]);
        }
        pairs.push(pair);
    }

    let rows = Rows::begin(
        &format!("pgbench through the Service, in {runs} runs of {seconds} s: median (worst)."),
        ["System", "Transactions a second", "Times Patroni's in the same round"],
    );
    for (at, contender) in twins.0.iter().enumerate() {
        let rates: Spread = pairs.iter().map(|pair| pair[at]).collect();
        let ratios: Spread = pairs.iter().map(|pair| pair[at] / pair[0]).collect();
        rows.add([
            contender.system.title(),
            &format!("{:.0} ({:.0})", rates.median(), rates.least()),
            &format!("{:.2} ({:.2})", ratios.median(), ratios.least()),
        ]);
    }
    Ok(())
}
