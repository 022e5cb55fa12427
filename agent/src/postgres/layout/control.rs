//! What `pg_controldata` and `backup_label` say of a data directory.

use std::{collections::BTreeMap, path::Path, process::Command, str::FromStr};

use anyhow::{Context, ensure};
use pgkeel_protocol::{Position, SystemId, Timeline};

use super::{limits::Limits, wal::Geometry};
use crate::process;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    pub system: SystemId,
    pub state: String,
    /// The start of a record that recovery will replay: the last checkpoint, or a backup's beginning.
    pub start: Position,
    pub geometry: Geometry,
    /// The primary's, as of the WAL that was last replayed.
    pub limits: Limits,
}

impl Control {
    pub async fn read(data: &Path) -> anyhow::Result<Self> {
        let mut control = Self::parse(&print(data).await?)?;
        if let Ok(label) = tokio::fs::read_to_string(data.join("backup_label")).await {
            control.start = backup_start(&label)?;
        }
        Ok(control)
    }

    pub fn is_shut_down(&self) -> bool {
        self.state.starts_with("shut down")
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        // A read can overlap PostgreSQL's write. The binary then warns, and still succeeds.
        ensure!(!text.to_ascii_lowercase().contains("warning"), "pg_control fails its checksum");
        let fields = Fields::of(text);
        Ok(Self {
            system: fields.get("Database system identifier")?,
            state: fields.text("Database cluster state")?.to_owned(),
            start: Position {
                timeline: Timeline(fields.get("Latest checkpoint's TimeLineID")?),
                lsn: fields.get("Latest checkpoint location")?,
            },
            geometry: Geometry::new(fields.get("WAL block size")?, fields.get("Bytes per WAL segment")?)?,
            limits: Limits([
                fields.get("max_connections setting")?,
                fields.get("max_worker_processes setting")?,
                fields.get("max_wal_senders setting")?,
                fields.get("max_prepared_xacts setting")?,
                fields.get("max_locks_per_xact setting")?,
            ]),
        })
    }
}

/// Where the bytes of `pg_control` have their checksum, if it is right. It follows the fields, whose length differs
/// between majors. They begin with the system id, and fit in one sector.
pub fn checksum_at(control: &[u8]) -> Option<usize> {
    let ends_fields = |&at: &usize| control.get(at..at + 4).is_some_and(|it| it == checksum(&control[..at]));
    (8..512).step_by(4).find(ends_fields)
}

pub fn checksum(fields: &[u8]) -> [u8; 4] {
    crc32c::crc32c(fields).to_ne_bytes()
}

async fn print(data: &Path) -> anyhow::Result<String> {
    let mut command = Command::new("pg_controldata");
    command.arg(data).env("LC_ALL", "C");
    process::run(command).await
}

/// How far a rewound copy must replay.
pub async fn consistent_at(data: &Path) -> anyhow::Result<Position> {
    let text = print(data).await?;
    let fields = Fields::of(&text);
    let timeline = Timeline(fields.get("Min recovery ending loc's timeline")?);
    Ok(Position { timeline, lsn: fields.get("Minimum recovery ending location")? })
}

/// `pg_rewind` writes no `START TIMELINE`, so the timeline is taken from the name of the first segment.
pub fn backup_start(label: &str) -> anyhow::Result<Position> {
    const START: &str = "START WAL LOCATION";
    let fields = Fields::of(label);
    let start = fields.text(START)?;
    let timeline =
        start.split_once("(file ").and_then(|(_, name)| u32::from_str_radix(name.get(..8)?, 16).ok());
    let timeline = timeline.with_context(|| format!("backup_label names no WAL segment in {start:?}"))?;
    Ok(Position { timeline: Timeline(timeline), lsn: fields.get(START)? })
}

/// Lines of `name: value`.
struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    fn of(text: &'a str) -> Self {
        Self(text.lines().filter_map(|line| line.split_once(':')).collect())
    }

    fn text(&self, name: &str) -> anyhow::Result<&'a str> {
        Ok(self.0.get(name).with_context(|| format!("PostgreSQL did not tell {name:?}"))?.trim())
    }

    /// The value's first word.
    fn get<T: FromStr>(&self, name: &str) -> anyhow::Result<T> {
        let text = self.text(name)?;
        let word = text.split(' ').next().unwrap_or_default();
        word.parse().ok().with_context(|| format!("cannot read {name:?} from {text:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_labels_of_a_rewind_and_of_a_base_backup_give_their_start() {
        let start =
            "START WAL LOCATION: 1/3000028 (file 0000001A0000000100000003)\nCHECKPOINT LOCATION: 1/3000080\n";
        let rewind = "BACKUP METHOD: pg_rewind\nBACKUP FROM: standby\nSTART TIME: 2026-01-02 03:04:05 UTC\n";
        let backup =
            "BACKUP METHOD: streamed\nBACKUP FROM: primary\nLABEL: base backup\nSTART TIMELINE: 26\n";
        for rest in [rewind, backup] {
            let expected = Position { timeline: Timeline(26), lsn: "1/3000028".parse().unwrap() };
            assert_eq!(backup_start(&format!("{start}{rest}")).unwrap(), expected);
        }
    }
}
