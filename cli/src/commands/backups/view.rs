//! The agent's listing as text. Pure.

use console::style;
use indicatif::HumanBytes;
use itertools::Itertools;
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::backup::{VerifyOutcome, VerifyResult};
use serde::Deserialize;

use crate::output::table;
use crate::terminal::printable;

const NONE: &str = "-";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Archive {
    archive: String,
    info: Info,
    range: String,
    earliest_restore_time: Option<Timestamp>,
    latest_restore_time: Option<Timestamp>,
    broken: bool,
    backups: Vec<Backup>,
    unreadable: Vec<String>,
}

#[derive(Deserialize)]
struct Info {
    major: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Backup {
    id: String,
    name: String,
    method: String,
    parent: Option<String>,
    end_time: Timestamp,
    size: Size,
    verified: Option<VerifyResult>,
    bad_pages: Option<String>,
    /// Why it cannot be restored, apart from what a verification has found.
    problem: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Size {
    raw_bytes: u64,
    stored_bytes: u64,
}

/// The `current` archive comes last, after the earlier ones in their order.
pub fn all(cluster: &str, mut archives: Vec<Archive>, current: Option<&str>) -> String {
    let is_current = |archive: &Archive| current.map(|current| current == archive.archive);
    // Retention leaves a few small files of an earlier one.
    archives
        .retain(|it| is_current(it) != Some(false) || !it.backups.is_empty() || !it.unreadable.is_empty());
    if archives.is_empty() {
        return format!("The repository holds nothing of {cluster} yet.\n");
    }
    archives.sort_by_key(|it| (is_current(it), it.backups.last().map(|backup| backup.end_time)));
    archives.iter().map(|archive| one(archive, is_current(archive))).join("\n")
}

fn one(archive: &Archive, is_current: Option<bool>) -> String {
    let age = is_current.map_or("", |is_current| if is_current { ", current" } else { ", earlier" });
    let name = style(printable(&archive.archive)).bold();
    let head = format!("Archive {name} (PostgreSQL {}{age})\n{}\n", archive.info.major, window(archive));
    let titles = ["ID", "NAME", "METHOD", "PARENT", "ENDED", "DATABASE", "STORED", "VERIFIED"];
    let rows: Vec<_> =
        [titles.map(str::to_owned).into()].into_iter().chain(archive.backups.iter().map(row)).collect();
    let unreadable = archive.unreadable.iter().map(|id| (id, "its backup.json cannot be read".to_owned()));
    let notes = archive.backups.iter().flat_map(findings).chain(unreadable);
    let notes =
        notes.map(|(id, text)| format!("{}: {}\n", style(printable(id)).yellow().bold(), printable(&text)));
    let backups = if archive.backups.is_empty() { String::new() } else { table(&rows) };
    [head, backups, notes.collect()].into_iter().filter(|part| !part.is_empty()).join("\n")
}

fn window(archive: &Archive) -> String {
    let range = printable(&archive.range);
    match (archive.earliest_restore_time, archive.latest_restore_time) {
        // The range names each stretch, if the WAL has a gap.
        (Some(from), Some(to)) if !range.contains(", and ") => format!("Recovery window: {from} to {to}"),
        _ if archive.broken => format!("Recovery window: {range}. A WAL gap follows, so it ends there."),
        _ => format!("Recovery window: {range}"),
    }
}

fn row(backup: &Backup) -> Vec<String> {
    let verified = match backup.verified.as_ref().map(|verified| verified.outcome) {
        None => NONE.to_owned(),
        Some(VerifyOutcome::Sound) => style("Sound").green().to_string(),
        Some(outcome) => style(format!("{outcome:?}")).red().to_string(),
    };
    let texts = [&backup.id, &backup.name, &backup.method, backup.parent.as_deref().unwrap_or(NONE)];
    let sizes = [backup.size.raw_bytes, backup.size.stored_bytes].map(|bytes| HumanBytes(bytes).to_string());
    let ended = format!("{:.0}", backup.end_time);
    texts.map(printable).into_iter().chain([ended]).chain(sizes).chain([verified]).collect()
}

fn findings(backup: &Backup) -> impl Iterator<Item = (&String, String)> {
    let failed = backup.verified.as_ref().filter(|verified| verified.outcome != VerifyOutcome::Sound);
    let failed = failed.map(|it| format!("{:?}: {}", it.outcome, it.message));
    [failed, backup.problem.clone(), backup.bad_pages.clone()]
        .into_iter()
        .flatten()
        .map(|text| (&backup.id, text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn backup(id: &str, changes: Value) -> Value {
        let mut backup = json!({"id": id, "name": "nightly", "method": "Physical", "endTime": "2026-01-02T02:03:11.5Z",
            "size": {"rawBytes": 3_u64 << 30, "storedBytes": 1 << 30}});
        json_patch::merge(&mut backup, &changes);
        backup
    }

    fn archive(name: &str, changes: Value) -> Archive {
        let mut archive = json!({"archive": name, "info": {"major": 17}, "range": "it reaches from a to b",
            "broken": false, "backups": [], "unreadable": []});
        json_patch::merge(&mut archive, &changes);
        serde_json::from_value(archive).unwrap()
    }

    #[test]
    fn it_shows_each_archives_window_backups_and_findings() {
        let full = backup("b1", json!({"verified": {"outcome": "Sound", "message": "All is well."}}));
        let increment = json!({"method": "Incremental", "parent": "b1", "size": {"storedBytes": 1 << 20},
            "badPages": "base/5/9 has a bad checksum in page 7",
            "verified": {"outcome": "Damaged", "message": "An index is\u{1b} corrupt."}});
        let current = json!({"backups": [full, backup("b2", increment)], "unreadable": ["b3"],
            "earliestRestoreTime": "2026-01-02T02:03:12Z", "latestRestoreTime": "2026-01-03T00:00:00Z"});
        let archives = vec![
            archive("prod.shop.1", json!({})),
            archive("prod.shop.2", current),
            archive("prod.shop.9", json!({"broken": true, "unreadable": ["b0"]})),
        ];
        let expected = "\
Archive prod.shop.9 (PostgreSQL 17, earlier)
Recovery window: it reaches from a to b. A WAL gap follows, so it ends there.

b0: its backup.json cannot be read

Archive prod.shop.2 (PostgreSQL 17, current)
Recovery window: 2026-01-02T02:03:12Z to 2026-01-03T00:00:00Z

ID   NAME      METHOD        PARENT   ENDED                  DATABASE   STORED     VERIFIED
b1   nightly   Physical      -        2026-01-02T02:03:11Z   3.00 GiB   1.00 GiB   Sound
b2   nightly   Incremental   b1       2026-01-02T02:03:11Z   3.00 GiB   1.00 MiB   Damaged

b2: Damaged: An index is\u{fffd} corrupt.
b2: base/5/9 has a bad checksum in page 7
b3: its backup.json cannot be read
";
        assert_eq!(console::strip_ansi_codes(&all("shop", archives, Some("prod.shop.2"))), expected);
        assert_eq!(all("shop", Vec::new(), None), "The repository holds nothing of shop yet.\n");
    }
}
