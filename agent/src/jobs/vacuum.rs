//! `VACUUM`, in one database or in each.

use anyhow::{Context, bail, ensure};
use pgkeel_common::api::Vacuum;
use tokio::time::{Instant, sleep};

use super::{JobResult, benchmark, session};
use crate::progress::interval;

pub async fn run(vacuum: &Vacuum, tell: &impl Fn(String)) -> anyhow::Result<JobResult> {
    let all = format!(
        "select datname from pg_database where datallowconn and datconnlimit <> -2 and datname !~ '{}' order by 1",
        benchmark::SCRATCH_NAMES
    );
    let admin = session("postgres").await?;
    // A connection names its database in bytes that nothing converts.
    admin.run("set client_encoding = SQL_ASCII").await?;
    let rows = admin.rows(&all).await?;
    drop(admin);
    let mut databases: Vec<String> = rows.iter().filter_map(|row| row.get(0)).collect();
    let unreachable = if vacuum.database.is_none() { rows.len() - databases.len() } else { 0 };
    if let Some(name) = &vacuum.database {
        databases.retain(|database| database == name);
        if databases.is_empty() {
            bail!(
                "spec.vacuum.database: there is no database {name:?} that takes connections. `psql -l` lists them"
            );
        }
    }
    let statement = format!("vacuum (full {}, analyze {})", vacuum.full, vacuum.analyze);
    for (database, number) in databases.iter().zip(1..) {
        let place = format!("Vacuuming {database:?}, database {number} of {}", databases.len());
        let tell =
            |news: Option<String>| tell(news.map_or(format!("{place}."), |news| format!("{place}: {news}.")));
        one(database, &statement, tell).await.with_context(|| format!("cannot vacuum {database:?}"))?;
    }
    ensure!(
        unreachable == 0,
        "vacuumed all but {unreachable} databases, whose names are not UTF-8. Rename them, or use vacuumdb"
    );
    let verb = if vacuum.analyze { "Vacuumed and analyzed" } else { "Vacuumed" };
    let message = match &databases[..] {
        [only] => format!("{verb} {only:?}."),
        all => format!("{verb} {} databases.", all.len()),
    };
    Ok(JobResult { message, benchmark: None })
}

async fn one(database: &str, statement: &str, tell: impl Fn(Option<String>)) -> anyhow::Result<()> {
    tell(None);
    let worker = session(database).await?;
    let ask = progress(worker.value("select pg_backend_pid()").await?);
    let watch = async {
        let began = Instant::now();
        loop {
            sleep(interval(began.elapsed())).await;
            // The vacuum is worth more than news of it.
            if let Ok(watcher) = session(database).await {
                tell(watcher.value(&ask).await.ok());
            }
        }
    };
    tokio::select! {
        done = worker.run(statement) => done,
        never = watch => never,
    }
}

/// A query for a few words on what a backend is doing.
fn progress(pid: u32) -> String {
    format!(
        "select coalesce( \
           (select format('waiting for a lock on %s', relation::regclass) from pg_locks \
             where pid = {pid} and not granted and relation is not null limit 1), \
           (select format('%s, %s, %s of %s blocks read', relid::regclass, phase, heap_blks_scanned, heap_blks_total) \
             from pg_stat_progress_vacuum where pid = {pid}), \
           (select format('%s, %s', relid::regclass, phase) from pg_stat_progress_cluster where pid = {pid}), \
           (select format('%s, %s', relid::regclass, phase) from pg_stat_progress_analyze where pid = {pid}))"
    )
}
