//! What clients of the pooler notice of a switchover and of a dead node, beside the plain Service and Patroni with PgBouncer.

mod load;
mod plain;

use std::time::Instant;

use clap::ValueEnum;
use futures::future::try_join_all;
use pgkeel_tests::{
    lab::{self, lab},
    prelude::*,
    traffic::{Connections, Traffic},
};
use tokio::time::sleep;

use crate::{
    chosen,
    contender::{Contender, System},
    markdown::{Rows, summary},
};

/// Every PgBouncer runs here, and this node never dies.
const POOLER_NODE: &str = "n3";
const DYING_NODE: &str = "n1";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Switchovers,
    DeadNode,
    Pgbench,
    Clients,
}

#[derive(clap::Args)]
#[group(id = "pooler")]
pub struct Options {
    /// What to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    pooler_rows: Vec<Row>,
    /// The switchovers of pgkeel
    #[arg(long, default_value_t = 100)]
    switchovers: u32,
    /// Those of Patroni. With 0, Patroni is left out
    #[arg(long, default_value_t = 100)]
    patroni_switchovers: u32,
    /// The length of each run of pgbench
    #[arg(long, default_value_t = 15)]
    pooler_seconds: u64,
    /// The clients that are connected at once
    #[arg(long, default_value_t = 5000)]
    pooled_clients: usize,
}

/// Clients of one kind on one way to a primary, and what each fault cost them.
struct Observer {
    title: &'static str,
    connections: Connections,
    traffic: Traffic,
    /// Its errors, and its longest wait in seconds.
    faults: Vec<(usize, f64)>,
}

pub fn run(options: &Options, runs: u32) -> Result<()> {
    Test::new("bench").any_disruption().node_faults().try_run(async |t| {
        let pgkeel = Contender::create(System::Pgkeel, t).await?;
        let shop = pgkeel.pgkeel().context("it is not pgkeel")?;
        let pod = json!({"nodeSelector": {"kubernetes.io/hostname": POOLER_NODE}});
        shop.edit_and_wait(json!({"pooler": {"mode": "Transaction", "pod": pod}})).await?;
        pgkeel.healthy().await?;
        let rows = chosen(&options.pooler_rows);
        if rows.contains(&Row::Pgbench) {
            load::pgbench(shop, options.pooler_seconds, runs).await?;
        }
        if rows.contains(&Row::Clients) {
            load::crowd(shop, options.pooled_clients).await?;
        }
        let ways = [("pgkeel's pooler", shop.pooler().await?), ("pgkeel's plain Service", shop.app().await?)];
        faults(&pgkeel, &ways, &rows, options.switchovers, runs).await?;
        if options.patroni_switchovers > 0
            && [Row::Switchovers, Row::DeadNode].iter().any(|it| rows.contains(it))
        {
            let patroni = Contender::create(System::PatroniBest, t).await?;
            patroni.healthy().await?;
            let way = ("Patroni with PgBouncer", plain::before(shop, patroni.endpoint().await?).await?);
            // So that it does not fail over beside Patroni.
            shop.edit_and_wait(json!({"replicas": 0})).await?;
            faults(&patroni, &[way], &rows, options.patroni_switchovers, runs).await?;
        }
        Ok(())
    })
}

async fn faults(
    system: &Contender,
    ways: &[(&'static str, Endpoint)],
    rows: &[Row],
    switchovers: u32,
    runs: u32,
) -> Result<()> {
    let mut observers = Vec::new();
    for (title, endpoint) in ways {
        for (connections, count) in [(Connections::Lasting, 8), (Connections::New, 2)] {
            let traffic = Traffic::start(endpoint, &[(connections, count)]).await?;
            observers.push(Observer { title, connections, traffic, faults: Vec::new() });
        }
    }
    if rows.contains(&Row::Switchovers) {
        for round in 0..switchovers as usize {
            let (layout, began) = (system.healthy().await?, Instant::now());
            system.switch(&layout.primary, &layout.standbys[round % 2]).await?;
            note(&mut observers, began).await?;
        }
        report(&format!("{switchovers} switchovers"), &mut observers);
    }
    if rows.contains(&Row::DeadNode) {
        for _ in 0..runs {
            system.lead_from(DYING_NODE).await?;
            try_join_all(observers.iter().map(|it| it.traffic.advances())).await?;
            sleep(Duration::from_secs(2)).await;
            let began = Instant::now();
            lab(&["kill", DYING_NODE]).await?;
            note(&mut observers, began).await?;
            lab::restore().await?;
        }
        report(&format!("{runs} deaths of the primary's node"), &mut observers);
    }
    if let Some(shop) = system.pgkeel() {
        shop.healthy().await?;
        for observer in &observers {
            observer.traffic.verify_at(&shop.app().await?).await?;
        }
    }
    Ok(())
}

async fn note(observers: &mut [Observer], began: Instant) -> Result<()> {
    try_join_all(observers.iter().map(|it| it.traffic.advances())).await?;
    for Observer { traffic, faults, .. } in observers {
        faults.push((traffic.errors_since(began).len(), traffic.longest_wait_since(began).as_secs_f64()));
    }
    Ok(())
}

fn report(caption: &str, observers: &mut [Observer]) {
    let rows = Rows::begin(
        &format!("{caption}. The wait is the longest of any client in each: median (worst)."),
        ["Through", "Connections", "Errors in all", "Longest wait"],
    );
    for Observer { title, connections, faults, .. } in observers {
        let errors: usize = faults.iter().map(|(errors, _)| errors).sum();
        rows.add([
            title,
            &format!("{connections:?}"),
            &errors.to_string(),
            &summary(faults.drain(..).map(|it| it.1)),
        ]);
    }
}
