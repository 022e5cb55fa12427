//! A primary that has too little CPU, no free connection, or too slow a disk is not replaced: the next would too.

use std::time::Instant;

use futures::future::try_join_all;
use pgkeel_tests::prelude::*;

struct Case {
    name: &'static str,
    cpu: &'static str,
    /// In bytes a second. 0 is no limit.
    disk_rate: u64,
    /// Idle superusers take every connection that the clients leave.
    is_full: bool,
}

const CASES: [Case; 3] = [
    Case { name: "quarter", cpu: "250m", disk_rate: 0, is_full: true },
    Case { name: "one", cpu: "1", disk_rate: 0, is_full: false },
    Case { name: "disk", cpu: "1", disk_rate: 2_000_000, is_full: false },
];

pub async fn run(t: &Namespace, length: Duration) -> Result<()> {
    let mut clusters = Vec::new();
    for Case { name, cpu, .. } in CASES {
        let spec = json!({"storage": {"size": "2Gi"}, "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": cpu}}});
        let cluster = t.cluster(name).spread(3).on_disk().spec(spec).create().await?;
        cluster.healthy().await?;
        cluster.app().await?.fill(130).await?;
        clusters.push(cluster);
    }
    try_join_all(clusters.iter().zip(&CASES).map(|(cluster, case)| overload(cluster, case, length)))
        .await
        .map(drop)
}

async fn overload(cluster: &Cluster, case: &Case, length: Duration) -> Result<()> {
    let ((before, ledger), app) = (cluster.healthy_under_ledger().await?, cluster.app().await?);
    let (admin, disk) = (cluster.superuser().await?, cluster.disk(&before.primary).await?);
    let watcher = admin.connect().await?;
    disk.throttle(case.disk_rate).await?;
    let (began, mut idle, mut was_full, mut unavailable) = (Instant::now(), Vec::new(), false, 0);
    let watch = consistently(length, "there is no election", async || {
        ensure!(
            cluster.record().await?.term == before.term,
            "{} had one after {:.0?}",
            case.name,
            began.elapsed()
        );
        unavailable += usize::from(!cluster.condition("Available").await?.holds);
        Ok(())
    });
    let fill = async {
        let clients = "select count(*) >= 90 from pg_stat_activity where application_name = 'pgbench'";
        loop {
            if case.is_full && watcher.value(clients).await? == "t" {
                match admin.connect().await {
                    Ok(session) => idle.push(session),
                    Err(error) => was_full |= format!("{error:#}").contains("too many clients"),
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        watched = watch => watched?,
        filled = fill => return filled,
        Err(error) = app.load(&["--client=90", "--builtin=simple-update"]) => return Err(error),
    }
    ensure!(was_full == case.is_full, "{}: not all connections were taken", case.name);
    drop((idle, disk));
    let (commits, gap) = (
        eventually("it has a free connection", async || {
            app.value("select count(*) from pgbench_history").await
        })
        .await?,
        ledger.longest_gap_since(began),
    );
    ensure!(commits != "0", "{} had no load", case.name);
    ensure!(cluster.recovers(ledger).await?.term == before.term, "{} had an election", case.name);
    println!(
        "{}: no election; {commits} transactions; the ledger's longest gap was {gap:.2?}; not Available at {unavailable} looks",
        case.name
    );
    Ok(())
}
