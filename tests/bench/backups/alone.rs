//! The rows that only pgkeel has.

use pgkeel_tests::{link::LinkState, prelude::*};
use tokio::time::sleep;

use super::{PROCESSES, System, pgkeel::Pgkeel};
use crate::{
    instances::pgbench::rate_in,
    markdown::{Rows, mebibytes},
};

pub async fn memory(ours: &mut Pgkeel<'_>, growth: u32) -> Result<()> {
    let caption = format!("Peak resident memory, with {PROCESSES} workers.");
    let table = Rows::begin(&caption, ["Database", "The agent, archiving and backing up", "A restore"]);
    let for_copies = |statement: &str| {
        (1..growth).map(|number| statement.replace("NAME", &format!("copy_{number}"))).collect::<String>()
    };
    // This way writes no WAL.
    for grow in [String::new(), for_copies("CREATE DATABASE NAME TEMPLATE app STRATEGY FILE_COPY;\n")] {
        ours.pod().remove_copy().await?;
        ours.pod().sql(&grow).await?;
        ours.settle().await?;
        ours.back_up(false).await?;
        ours.back_up(true).await?;
        let restoring = ours.peak_of_restore().await?;
        ours.pod().check_copy().await?;
        let cells = [ours.pod().size().await?, ours.peak_memory().await?, restoring].map(mebibytes);
        table.add(cells.each_ref().map(String::as_str));
    }
    ours.pod().remove_copy().await?;
    ours.pod().sql(&for_copies("DROP DATABASE NAME;\n")).await.map(drop)
}

pub async fn workers(ours: &mut Pgkeel<'_>, megabytes: u32) -> Result<()> {
    let caption =
        format!("Throughput in MB of the database a second, at {megabytes} MB/s for each connection.");
    let table = Rows::begin(&caption, ["Workers", "Backup", "Restore"]);
    let (link, size) = (ours.use_link().await?, ours.pod().size().await?);
    link.set(LinkState::Throttled { bytes_per_second: megabytes * 1_000_000 });
    for workers in [1, 2, 4, 8] {
        ours.use_workers(workers).await?;
        ours.pod().remove_copy().await?;
        ours.pod().flush().await?;
        let times = [ours.back_up(false).await?.time, ours.restore(false).await?];
        ours.pod().check_copy().await?;
        let [backup, restore] =
            times.map(|time| format!("{:.0} MB/s ({time:.1?})", size as f64 / 1e6 / time.as_secs_f64()));
        table.add([&workers.to_string(), &backup, &restore]);
    }
    ours.use_workers(PROCESSES).await?;
    ours.leave_link().await
}

/// Looks at the archive's slot while pgbench runs as fast as it can.
pub async fn archiving(ours: &Pgkeel<'_>, seconds: u64) -> Result<()> {
    ours.pod().sh("pgbench --initialize --quiet --scale 10 app").await?;
    ours.settle().await?;
    let ask = "SELECT pg_current_wal_lsn() - '0/0', pg_current_wal_lsn() - restart_lsn \
               FROM pg_replication_slots WHERE slot_name = 'pgkeel_archive'";
    let session = ours.cluster.superuser().await?.connect().await?;
    let mut looks: Vec<[u64; 2]> = Vec::new();
    let watch = async {
        loop {
            let row = session.query(ask).await?.concat();
            let [written, waiting] = row.as_slice() else { bail!("the slot is gone") };
            looks.push([written.parse()?, waiting.parse()?]);
            sleep(Duration::from_millis(500)).await;
        }
    };
    let load = format!("pgbench --client 8 --jobs 2 --protocol prepared --time {seconds} app");
    let report = tokio::select! {
        report = ours.pod().sh(&load) => report?,
        failure = watch => return failure,
    };
    let (first, last) = looks.first().zip(looks.last()).context("the slot was never seen")?;
    println!(
        "\npgbench made {:.0} transactions a second for {seconds} s, and {} of WAL. At most {} waited to be archived, \
         with the segment that was being filled.",
        rate_in(&report)?,
        mebibytes(last[0] - first[0]),
        mebibytes(looks.iter().map(|look| look[1]).max().unwrap_or(last[1]))
    );
    Ok(())
}
