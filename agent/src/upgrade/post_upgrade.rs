//! What is left to do once an upgraded instance serves.

use std::{sync::Arc, time::Duration};

use pgkeel_common::{agent::upgrade::Lineage, names::ROLE_PRIMARY};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::{commit::on_disk, marker::Marker};
use crate::{
    backoff::Backoff,
    kube::{pod::PodReport, record::RecordStore},
    postgres::session::{Endpoint, Session},
    process,
    volume::Volume,
};

const RETRY: Duration = Duration::from_secs(10);
/// Each try reads a sample of every table.
const ANALYZE_RETRY: Backoff = Backoff::doubling(RETRY, Duration::from_mins(10));

/// A table that fails is named in PostgreSQL's log. Each has its own transaction, so that no lock is kept.
const EACH_TABLE: &str = "do $$ declare t regclass; begin \
    for t in select oid from pg_class where relkind in ('r', 'm', 'p') and relpersistence <> 't' loop \
        begin execute format('analyze %s', t); \
        exception when others then raise warning 'cannot analyze %: %', t, sqlerrm; end; \
        commit; \
    end loop; end $$";

/// It only waits, unless there has been an upgrade.
pub async fn run(
    volume: Volume,
    major: u32,
    records: Arc<RecordStore>,
    mut pod_reports: watch::Receiver<PodReport>,
) {
    if pod_reports.wait_for(|report| report.role.is_some()).await.is_err() {
        return;
    }
    if let Ok(Some(marker)) = Marker::load(&volume)
        && let Err(error) = on_disk(&volume, move |volume| marker.retire(volume, major)).await
    {
        tracing::warn!(error = format!("{error:#}"), "cannot remove the data from before the upgrade");
    }
    let mut failures = 0;
    while pod_reports.wait_for(|report| report.role == Some(ROLE_PRIMARY)).await.is_ok() {
        let Some(map) = records.map.get() else {
            sleep(RETRY).await;
            continue;
        };
        let Some(lineage) = Lineage::of(&map).filter(|lineage| lineage.statistics_due) else { return };
        match gather_statistics(&records, lineage).await {
            Ok(()) => return,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot refresh the statistics"),
        }
        failures += 1;
        sleep(ANALYZE_RETRY.delay(failures)).await;
    }
}

async fn gather_statistics(records: &RecordStore, lineage: Lineage) -> anyhow::Result<()> {
    let options = Session::open().await?.options().await?;
    let client = |binary: &str| Endpoint::local().client(binary, &options);
    let mut command = client("vacuumdb");
    command.arg("--all");
    // From 18, `pg_upgrade` brings most statistics along, and a rough first stage would make them worse.
    command.arg(if lineage.major >= 18 { "--analyze-only" } else { "--analyze-in-stages" });
    // It stops at the first table that fails, such as one whose index calls a function that needs a `search_path`.
    if let Err(error) = process::run(command).await {
        tracing::warn!(error = format!("{error:#}"), "refreshing the statistics table by table");
        let open = "select datname from pg_database where datallowconn and datconnlimit <> -2";
        let databases = Session::open().await?.texts(open).await?;
        for database in databases {
            let mut command = client("psql");
            command.args(["-Xq", "-c", EACH_TABLE]).env("PGDATABASE", database);
            process::run(command).await?;
        }
    }
    let done = serde_json::to_string(&Lineage { statistics_due: false, ..lineage })?;
    records.map.patch(json!({"data": {Lineage::KEY: done}})).await
}
