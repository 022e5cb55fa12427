//! PostgreSQL's backup binaries: how they are run, and what their output means.

use std::process::Command;

use pgkeel_protocol::{Lsn, Timeline};
use pgkeel_repository::Span;
use serde::Deserialize;

use super::failure::ArchiveError;
use crate::postgres::session::{Endpoint, Options, Session, explain};

/// What the binaries say when the server has gone, or has no room for them at the moment.
const CUT_SHORT: [&str; 7] = [
    "terminating connection",
    "server closed the connection",
    "no connection to the server",
    "Is the server running",
    "the database system is",
    "was promoted during",
    "too many clients",
];

/// A tar, with the manifest as its last file. The WAL comes from the archive.
pub fn base_backup(label: &str, major: u32) -> Command {
    let mut command = client("pg_basebackup", Options::fixed(major));
    command.args(["--pgdata=-", "--format=tar", "--wal-method=none", "--checkpoint=fast", "--label", label]);
    command
}

pub async fn dump() -> anyhow::Result<Command> {
    let mut command = client("pg_dumpall", Session::open().await.map_err(explain)?.options().await?);
    // No restore has their directories.
    command.arg("--no-tablespaces");
    // A benchmark's scratch database may be dropped at any moment.
    command.arg(format!("--exclude-database=pgkeel_benchmark_{}", "?".repeat(32)));
    Ok(command)
}

fn client(binary: &str, options: Options) -> Command {
    // A backend that waits for a lock notices in this way that its backup was cancelled.
    let mut command =
        Endpoint::local().client(binary, &options.with("client_connection_check_interval", "1s"));
    command.env("PGAPPNAME", "pgkeel-backup");
    command
}

/// `status` is absent for a binary that was killed.
pub fn failure(binary: &str, status: Option<i32>, printed: &str) -> ArchiveError {
    // The cause comes first. What follows is the query, and the parent's word that its child has failed.
    let lines = || printed.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines().position(|line| line.contains("error:")).unwrap_or(0);
    // Only a warning says which file fails its checksums.
    let damage = lines().take(first).find(|line| line.contains("checksum verification failed"));
    let cause = damage.into_iter().chain(lines().skip(first).take(2)).collect::<Vec<_>>().join(" ");
    match status {
        None => ArchiveError::passing(&format!("{binary} was killed. The pod may have too little memory")),
        Some(_) if CUT_SHORT.iter().any(|words| printed.contains(words)) => {
            ArchiveError::passing(&format!("{binary} lost PostgreSQL: {cause}"))
        }
        Some(_) => ArchiveError::lasting(&format!("{binary} failed: {cause}")),
    }
}

/// The WAL that a base backup needs, from the `tail` of its tar. `None` unless that is on one timeline.
pub fn span(tail: &[u8]) -> Option<Span> {
    #[derive(Deserialize)]
    struct Range {
        #[serde(rename = "Timeline")]
        timeline: Timeline,
        #[serde(rename = "Start-LSN")]
        start_lsn: Lsn,
        #[serde(rename = "End-LSN")]
        end_lsn: Lsn,
    }
    let tail = String::from_utf8_lossy(tail);
    let ranges = tail.rsplit_once("\"WAL-Ranges\":")?.1.split_inclusive(']').next()?;
    let [Range { timeline, start_lsn, end_lsn }]: [Range; 1] = serde_json::from_str(ranges).ok()?;
    Some(Span { start_lsn, end_lsn, timeline })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANGE: &str = r#"{ "Timeline": 3, "Start-LSN": "0/2000028", "End-LSN": "1/2000120" }"#;

    fn tail(ranges: &str) -> Vec<u8> {
        let end = format!("5\" }}\n],\n\"WAL-Ranges\": [\n{ranges}\n],\n\"Manifest-Checksum\": \"81a8\"}}\n");
        [&[0xFF], end.as_bytes(), &[0; 1400]].concat()
    }

    #[test]
    fn the_needed_wal_is_read_from_the_end_of_the_manifest() {
        let Span { start_lsn, end_lsn, timeline } = span(&tail(RANGE)).unwrap();
        assert_eq!((timeline, start_lsn, end_lsn), (Timeline(3), Lsn(0x200_0028), Lsn(0x1_0200_0120)));
    }

    #[test]
    fn a_tar_that_is_cut_short_or_spans_timelines_names_none() {
        assert!(span(&tail(RANGE)[..60]).is_none());
        assert!(span(&tail(&format!("{RANGE},\n{RANGE}"))).is_none());
    }

    #[test]
    fn only_a_failure_that_another_attempt_would_meet_too_is_lasting() {
        let stopped =
            "pg_dump: error: query failed: FATAL:  terminating connection due to administrator command";
        assert!(!failure("pg_dumpall", Some(1), stopped).lasting);
        assert!(!failure("pg_basebackup", None, "").lasting);

        let printed = "pg_dump: warning: circular keys\npg_dump: error: Dumping \"t\" failed\n\
            pg_dump: detail: invalid page in block 7\npg_dump: detail: Command was: COPY\npg_dumpall: error: exiting\n";
        let reported = "pg_dumpall failed: pg_dump: error: Dumping \"t\" failed pg_dump: detail: invalid page in block 7";
        assert_eq!(failure("pg_dumpall", Some(1), printed), ArchiveError::lasting(reported));
    }

    #[test]
    fn a_damaged_file_and_the_end_of_a_long_error_are_named() {
        let printed = format!(
            "WARNING:  checksum verification failed in file \"./base/5/16384\", block 3\n\
             pg_basebackup: error: {}: checksum error occurred",
            "x".repeat(9000)
        );
        let reported = failure("pg_basebackup", Some(1), &printed).problem.message;
        assert!(
            reported.contains("base/5/16384") && reported.ends_with("checksum error occurred"),
            "{reported}"
        );
    }
}
