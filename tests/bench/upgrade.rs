//! The pause in writes during a major upgrade of three instances with a gigabyte of data.

use std::time::Instant;

use pgkeel_tests::prelude::*;

use crate::markdown::summary;

const FROM: u32 = 17;
const TO: u32 = 18;
/// pgbench's scale. It is just over 1 GiB.
const SCALE: u32 = 70;

pub fn run(runs: u32) -> Result<()> {
    let (mut gaps, mut totals) = (Vec::new(), Vec::new());
    for run in 1..=runs {
        let (gap, total) = Test::new("bench").any_disruption().exclusive().try_run(measure)?;
        println!("upgrade, run {run}: writes paused for {gap:.2?}, and it was ready after {total:.2?}");
        gaps.push(gap.as_secs_f64());
        totals.push(total.as_secs_f64());
    }
    println!("\n| PostgreSQL {FROM} to {TO}, 1 GiB, three instances | Median (worst) |\n|---|---|");
    println!("| The pause in writes | {} |", summary(gaps.into_iter()));
    println!("| From the edit until `Ready` | {} |", summary(totals.into_iter()));
    Ok(())
}

async fn measure(t: &Namespace) -> Result<(Duration, Duration)> {
    let spec = json!({"image": settings()?.image(FROM), "storage": {"size": "4Gi"}});
    let shop = t.cluster("shop").replicas(3).spec(spec).create().await?;
    let primary = shop.healthy().await?.primary;
    shop.exec(&primary, &["pgbench", "--initialize", "--quiet", &format!("--scale={SCALE}"), "app"]).await?;
    shop.psql(&primary, "checkpoint").await?;
    shop.healthy().await?;

    let ledger = shop.ledger().await?;
    let began = Instant::now();
    shop.edit(json!({"image": settings()?.image(TO), "upgrade": {"toVersion": TO}})).await?;
    shop.ready().await?;
    let total = began.elapsed();
    ledger.verify().await?;
    let version = shop.app().await?.value("show server_version").await?;
    ensure!(version.starts_with(&TO.to_string()), "it runs PostgreSQL {version}");
    Ok((ledger.longest_gap_since(began), total))
}
