//! How `pg_dumpall` is run, and what its failures mean.

use std::process::Command;

use super::failure::ArchiveError;
use crate::postgres::session::{Endpoint, Session, explain};

const BINARY: &str = "pg_dumpall";
/// What it says when the server has gone, or has no room for it at the moment.
const CUT_SHORT: [&str; 6] = [
    "terminating connection",
    "server closed the connection",
    "no connection to the server",
    "Is the server running",
    "the database system is",
    "too many clients",
];

pub async fn dump() -> anyhow::Result<Command> {
    let options = Session::open().await.map_err(explain)?.options().await?;
    // A backend that waits for a lock notices in this way that its backup was cancelled.
    let mut command =
        Endpoint::local().client(BINARY, &options.with("client_connection_check_interval", "1s"));
    command.env("PGAPPNAME", "pgkeel-backup");
    // No restore has their directories.
    command.arg("--no-tablespaces");
    // A benchmark's scratch database may be dropped at any moment.
    command.arg(format!("--exclude-database=pgkeel_benchmark_{}", "?".repeat(32)));
    Ok(command)
}

/// `status` is absent for a binary that was killed.
pub fn failure(status: Option<i32>, printed: &str) -> ArchiveError {
    // The cause comes first. What follows is the query, and the parent's word that its child has failed.
    let lines = || printed.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines().position(|line| line.contains("error:")).unwrap_or(0);
    let cause = lines().skip(first).take(2).collect::<Vec<_>>().join(" ");
    match status {
        None => ArchiveError::passing(&format!("{BINARY} was killed. The pod may have too little memory")),
        Some(_) if CUT_SHORT.iter().any(|words| printed.contains(words)) => {
            ArchiveError::passing(&format!("{BINARY} lost PostgreSQL: {cause}"))
        }
        Some(_) => ArchiveError::lasting(&format!("{BINARY} failed: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_another_attempt_would_meet_too_is_lasting() {
        let stopped =
            "pg_dump: error: query failed: FATAL:  terminating connection due to administrator command";
        assert!(!failure(Some(1), stopped).lasting);
        assert!(!failure(None, "").lasting);

        let printed = "pg_dump: warning: circular keys\npg_dump: error: Dumping \"t\" failed\n\
            pg_dump: detail: invalid page in block 7\npg_dump: detail: Command was: COPY\npg_dumpall: error: exiting\n";
        let reported = "pg_dumpall failed: pg_dump: error: Dumping \"t\" failed pg_dump: detail: invalid page in block 7";
        assert_eq!(failure(Some(1), printed), ArchiveError::lasting(reported));
    }
}
