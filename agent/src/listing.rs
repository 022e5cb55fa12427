//! What a repository holds. `list` needs nothing from Kubernetes, and `backups` runs in a cluster's pod.

use std::io::{self, Write};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, Config};
use pgkeel_common::{
    agent::{backup::VerifyOutcome, pod::env},
    names::Names,
};
use pgkeel_repository::{Backup, Catalogue, Error, Keys, Repository};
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
    let repository = Repository::open(&archiving.location).await?;
    let catalogues = match repository.catalogues(Some(&format!("{namespace}.{cluster}"))).await {
        Err(Error::NotHeld { .. }) => Vec::new(),
        catalogues => catalogues?,
    };
    let with_keys = |it: &Catalogue| as_json(it, Some(repository.archive(it.name.clone()).keys()));
    Ok(writeln!(io::stdout(), "{}", Value::from_iter(catalogues.iter().map(with_keys)))?)
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let repository = Repository::open(&flags.location.location()?).await?;
    let catalogues = repository.catalogues(flags.archive.as_deref()).await?;
    let text = if flags.json {
        serde_json::to_string_pretty(&catalogues.iter().map(|it| as_json(it, None)).collect::<Vec<_>>())?
    } else if catalogues.is_empty() {
        "The repository holds no archive.".to_owned()
    } else {
        catalogues.iter().map(as_text).collect::<Vec<_>>().join("\n\n")
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Why a backup cannot be restored, apart from what its own verification found. Without `keys`, they are not judged.
fn problem(catalogue: &Catalogue, backup: &Backup, keys: Option<&Keys>) -> Option<String> {
    let Backup { info, verified } = backup;
    let is_found_damaged = verified.as_ref().is_some_and(|it| it.outcome == VerifyOutcome::Damaged);
    if let Some(parent) = info.parent().filter(|_| catalogue.is_damaged(backup) && !is_found_damaged) {
        Some(format!("its parent {parent} is damaged or missing"))
    } else if let Some(file) = info.wal.and_then(|span| catalogue.missing(&span).into_iter().next()) {
        Some(format!("the archive lacks {file}, which it needs"))
    } else {
        backup.missing_key(keys?)
    }
}

fn as_json(catalogue: &Catalogue, keys: Option<&Keys>) -> Value {
    let backup = |backup: &Backup| {
        let mut object = json!(backup.info);
        object["verified"] = json!(backup.verified);
        object["parent"] = json!(backup.info.parent());
        object["badPages"] = json!(backup.info.bad_pages().map(ToString::to_string));
        object["problem"] = json!(problem(catalogue, backup, keys));
        object
    };
    let status = keys.map_or_else(|| catalogue.status(), |keys| catalogue.status_with(keys).0);
    json!({
        "archive": catalogue.name,
        "info": catalogue.info,
        "range": catalogue.range(),
        "earliestRestoreTime": status.earliest_restore_time,
        "latestRestoreTime": status.latest_restore_time,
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
            info.parent().map_or_else(|| "-".to_owned(), ToString::to_string),
            format!("{:.0}", info.end_time),
            format!("{:.1} MiB", info.size.stored_bytes as f64 / f64::from(1 << 20)),
            verified.as_ref().map_or_else(|| "-".to_owned(), |verified| format!("{:?}", verified.outcome)),
        ]
    };
    let head = ["ID", "NAME", "METHOD", "PARENT", "ENDED", "STORED", "VERIFIED"].map(str::to_owned);
    let rows: Vec<_> = [head].into_iter().chain(catalogue.backups.iter().map(row)).collect();

    let (name, major, segments) = (&catalogue.name, catalogue.info.major, catalogue.segments.len());
    let mut lines = vec![format!("{name}: PostgreSQL {major}, {segments} WAL segments"), catalogue.range()];
    if catalogue.is_broken() {
        lines.push("WAL was lost after the last backup, so the latest point cannot be restored".to_owned());
    }
    lines.extend(catalogue.unreadable.values().map(ToString::to_string));
    lines.extend(aligned(&rows));
    for backup in &catalogue.backups {
        let findings = [problem(catalogue, backup, None), backup.info.bad_pages().map(ToString::to_string)];
        lines.extend(findings.into_iter().flatten().map(|text| format!("{}: {text}", backup.info.id)));
    }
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

    fn backup(id: &str, segment: u8, packs: Value) -> Backup {
        let mut info = json!({"version": 2, "id": id, "name": id, "method": "Physical", "major": 17,
            "startTime": "2026-01-02T03:04:05Z", "endTime": "2026-01-02T03:04:05Z",
            "wal": {"startLsn": format!("0/{segment}000028"), "endLsn": format!("0/{segment}000100"), "timeline": 1},
            "size": {"rawBytes": 2, "storedBytes": 1, "pieces": 1},
            "packs": {"attempt": 1, "indexes": 1, "recipients": [], "reusedBytes": 0}});
        for (field, value) in packs.as_object().unwrap() {
            info["packs"][field] = value.clone();
        }
        Backup { info: serde_json::from_value(info).unwrap(), verified: None }
    }

    #[test]
    fn a_backup_that_lacks_its_parent_its_wal_or_its_key_says_so() {
        let info = json!({"version": 1, "systemId": "7", "major": 17, "namespace": "prod", "cluster": "shop",
            "walSegmentSize": 16 << 20});
        let mut catalogue =
            Catalogue::empty("prod.shop.7".parse().unwrap(), serde_json::from_value(info).unwrap());
        catalogue.segments.insert("000000010000000000000002".parse().unwrap(), Default::default());
        catalogue.backups = vec![
            backup("full", 2, json!({})),
            backup("child", 2, json!({"parent": "full"})),
            backup("orphan", 2, json!({"parent": "gone"})),
            backup("late", 3, json!({})),
            backup("locked", 2, json!({"recipients": ["age1other"]})),
        ];
        let listed = as_json(&catalogue, Some(&Keys::default()))["backups"].take();
        let problem = |place: usize| listed[place]["problem"].as_str().unwrap_or_default();
        assert_eq!((problem(0), problem(1), &listed[1]["parent"]), ("", "", &json!("full")));
        assert_eq!(problem(2), "its parent gone is damaged or missing");
        assert_eq!(problem(3), "the archive lacks 000000010000000000000003, which it needs");
        assert!(problem(4).contains("age1other"), "{}", problem(4));
        let text = as_text(&catalogue);
        assert!(text.contains("orphan: its parent gone") && !text.contains("age1other"), "{text}");
    }

    #[test]
    fn columns_are_as_wide_as_their_widest_cell() {
        let rows = [["ID", "NAME"], ["long-id", "n"]].map(|row| row.map(str::to_owned));
        assert_eq!(aligned(&rows), ["ID       NAME", "long-id  n"]);
    }
}
