//! What a repository holds. `list` needs nothing from Kubernetes, and `backups` runs in a cluster's pod.

use std::io::{self, Write};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, Config};
use pgkeel_common::{agent::pod::env, names::Names};
use pgkeel_repository::{Backup, Catalogue, Error, Repository};
use serde_json::{Value, json};

use crate::{kube::call, location_flags::LocationFlags, setup::Setup};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[command(flatten)]
    location: LocationFlags,
    /// Only this archive. A namespace and a name, as prod.shop, will do.
    #[arg(long)]
    archive: Option<String>,
    /// Print JSON, and not a table.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ClusterFlags {
    #[arg(long, env = env::CLUSTER)]
    cluster: String,
    #[arg(long, env = env::NAMESPACE)]
    namespace: String,
}

/// Every archive that the cluster's name has had in its present repository.
pub async fn of_cluster(ClusterFlags { cluster, namespace }: ClusterFlags) -> anyhow::Result<()> {
    let secrets = Api::<Secret>::namespaced(Client::try_from(Config::incluster()?)?, &namespace);
    let secret = call(secrets.get(&Names(&cluster).agent())).await;
    let setup = secret.and_then(|secret| Setup::read(&secret)).context("cannot read the agents' Secret")?;
    let archiving =
        setup.config.archiving.context("spec.backup is not applied yet. See the cluster's status")?;
    let catalogues = match Repository::open(&archiving.location)
        .await?
        .catalogues(Some(&format!("{namespace}.{cluster}")))
        .await
    {
        Err(Error::NotHeld { .. }) => Vec::new(),
        catalogues => catalogues?,
    };
    Ok(writeln!(io::stdout(), "{}", Value::from_iter(catalogues.iter().map(as_json)))?)
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let repository = Repository::open(&flags.location.location()?).await?;
    let catalogues = repository.catalogues(flags.archive.as_deref()).await?;
    let text = if flags.json {
        serde_json::to_string_pretty(&catalogues.iter().map(as_json).collect::<Vec<_>>())?
    } else if catalogues.is_empty() {
        "The repository holds no archive.".to_owned()
    } else {
        catalogues.iter().map(as_text).collect::<Vec<_>>().join("\n\n")
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn as_json(catalogue: &Catalogue) -> Value {
    let backup = |backup: &Backup| {
        let mut object = json!(backup.info);
        object["verified"] = json!(backup.verified);
        object
    };
    json!({
        "archive": catalogue.name,
        "info": catalogue.info,
        "range": catalogue.range(),
        "earliestRestoreTime": catalogue.status().earliest_restore_time,
        "latestRestoreTime": catalogue.status().latest_restore_time,
        "broken": catalogue.is_broken(),
        "segments": catalogue.segments.len(),
        "backups": catalogue.backups.iter().map(backup).collect::<Vec<_>>(),
        "unreadable": catalogue.unreadable.keys().collect::<Vec<_>>(),
    })
}

fn as_text(catalogue: &Catalogue) -> String {
    let row = |Backup { info, verified }: &Backup| {
        [
            info.id.to_string(),
            info.name.clone(),
            format!("{:?}", info.method),
            format!("{:.0}", info.end_time),
            format!("{:.1} MiB", info.size.stored_bytes as f64 / f64::from(1 << 20)),
            verified.as_ref().map_or_else(|| "-".to_owned(), |verified| format!("{:?}", verified.outcome)),
        ]
    };
    let head = ["ID", "NAME", "METHOD", "ENDED", "STORED", "VERIFIED"].map(str::to_owned);
    let rows: Vec<_> = [head].into_iter().chain(catalogue.backups.iter().map(row)).collect();

    let (name, major, segments) = (&catalogue.name, catalogue.info.major, catalogue.segments.len());
    let mut lines = vec![format!("{name}: PostgreSQL {major}, {segments} WAL segments"), catalogue.range()];
    if catalogue.is_broken() {
        lines.push("WAL was lost after the last backup, so the latest point cannot be restored".to_owned());
    }
    lines.extend(catalogue.unreadable.values().map(ToString::to_string));
    lines.extend(aligned(&rows));
    lines.join("\n  ")
}

fn aligned<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_as_wide_as_their_widest_cell() {
        let rows = [["ID", "NAME"], ["long-id", "n"]].map(|row| row.map(str::to_owned));
        assert_eq!(aligned(&rows), ["ID       NAME", "long-id  n"]);
    }
}
