//! From `kubectl apply` until the Service leads to a primary with two streaming standbys.

use std::time::Instant;

use clap::ValueEnum;
use pgkeel_tests::{prelude::*, sql::Route};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{
    contender::{Contender, System},
    markdown::{Rows, summary},
};

const GLANCE: Duration = Duration::from_millis(100);
/// For Kubernetes to clear the last cluster away.
const PAUSE: Duration = Duration::from_secs(3);

pub async fn measure(rounds: u32) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..rounds {
        for &system in System::value_variants() {
            let time = Test::new("start").any_disruption().lane(async |t| start(system, t).await).await?;
            println!("{}: three instances in {time:.2?}", system.title());
            times.push((system, time));
            sleep(PAUSE).await;
        }
    }
    let caption = "From `kubectl apply` to three streaming instances: median (worst).";
    let rows = Rows::begin(caption, ["System", "Runs", "Time"]);
    for system in System::value_variants() {
        let seconds = times.iter().filter(|(of, _)| of == system).map(|(_, time)| time.as_secs_f64());
        rows.add([system.title(), &rounds.to_string(), &summary(seconds)]);
    }
    Ok(())
}

/// It looks at a steady pace. `eventually` slows down, which would round the time up.
async fn start(system: System, t: &Namespace) -> Result<Duration> {
    let began = Instant::now();
    let contender = Contender::create(system, t).await?;
    while let Err(error) = streams(&contender).await {
        ensure!(began.elapsed() < settings()?.wait, "{} did not start: {error:#}", system.title());
        sleep(GLANCE).await;
    }
    Ok(began.elapsed())
}

async fn streams(contender: &Contender) -> Result<()> {
    let endpoint = contender.superuser().await?;
    // A Service that leads nowhere yet may be silent, and a login would wait seconds for it.
    if let Route::Direct(address) = endpoint.route {
        timeout(GLANCE, TcpStream::connect(address)).await??;
    }
    let count = endpoint.value("select count(*) from pg_stat_replication where state = 'streaming'").await?;
    ensure!(count == "2", "{count} standbys stream");
    Ok(())
}
