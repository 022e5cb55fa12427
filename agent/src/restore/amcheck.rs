//! Runs `pg_amcheck`. It fails alike for a corrupt index and for a query that could not run, so its output is read.

use std::process::Stdio;

use anyhow::bail;
use tokio::time::Instant;

use super::{
    Workspace,
    damage::{Damage, is_evidence},
    server,
};
use crate::progress::Meter;

/// Returns what it had to leave out, in words that continue a sentence.
pub async fn check(workspace: &Workspace, object: &str) -> anyhow::Result<String> {
    let (errors, left_out) = match run(workspace, &["--heapallindexed"]).await? {
        // That runs the functions of index expressions with no search path, which valid ones may need.
        Some(AmcheckErrors { damage: None, error, in_function: true }) => {
            (run(workspace, &[]).await?, format!(", but not its indexes against their tables: {error}"))
        }
        errors => (errors, String::new()),
    };
    match errors {
        None => Ok(left_out),
        Some(AmcheckErrors { damage: Some(damage), .. }) => {
            bail!(Damage(format!("{object} fails pg_amcheck: {damage}")))
        }
        Some(AmcheckErrors { error, .. }) => bail!("pg_amcheck cannot check {object}: {error}"),
    }
}

async fn run(workspace: &Workspace, flags: &[&str]) -> anyhow::Result<Option<AmcheckErrors>> {
    // Before 17, only this keeps users' event triggers from refusing the extension.
    let options = server::options(workspace).with("session_replication_role", "replica");
    let mut command = server::endpoint(workspace).client("pg_amcheck", &options);
    // Only a verbose one prints errors' codes.
    command.args(["--all", "--install-missing", "--verbose", "--progress"]).args(flags);
    command.arg(format!("--jobs={}", workspace.workers));
    let (mut running, mut lines) = server::spawn_client(command, Stdio::null())?;
    let (mut reader, mut meter) = (OutputParser::default(), Meter::new(Instant::now()));
    while let Some(line) = lines.next().await {
        match pages(&line) {
            Some((done, total)) => {
                let share = meter.share(done, total, Instant::now());
                workspace.tell_progress("checking tables and indexes", share, None);
            }
            None => reader.note(&line),
        }
    }
    match running.exit_status().await? {
        Some(0) => Ok(None),
        Some(_) => Ok(Some(reader.errors)),
        None => bail!("pg_amcheck was killed. Check the memory limit"),
    }
}

/// From a line such as `12/345 relations (3%), 100/2000 pages (5%)`.
fn pages(line: &str) -> Option<(u64, u64)> {
    let (relations, rest) = line.split_once(" relations (")?;
    relations.split_once('/')?.0.parse::<u64>().ok()?;
    let (done, total) = rest.split_once("%), ")?.1.split_once(" pages (")?.0.split_once('/')?;
    Some((done.trim().parse().ok()?, total.parse().ok()?))
}

/// The first damage, and the first other error. The output may have no end.
#[derive(Debug, Default, PartialEq)]
struct AmcheckErrors {
    damage: Option<String>,
    error: String,
    in_function: bool,
}

#[derive(Default)]
struct OutputParser {
    errors: AmcheckErrors,
    /// The table or index that the next line is about.
    heading: String,
}

impl OutputParser {
    fn note(&mut self, line: &str) {
        let AmcheckErrors { damage, error, in_function } = &mut self.errors;
        if line.starts_with("heap table \"") || line.starts_with("btree index \"") {
            line.clone_into(&mut self.heading);
            return;
        }
        let heading = std::mem::take(&mut self.heading);
        let told = || format!("{heading} {line}").trim().to_owned();
        // data_corrupted and index_corrupted. A table's faults are rows, each under the number of its block.
        let is_corrupt = ["ERROR:  XX001:", "ERROR:  XX002:"].iter().any(|code| line.starts_with(code))
            || heading.contains("\", block ");
        if is_corrupt || line.starts_with("ERROR:") && is_evidence(line) {
            damage.get_or_insert_with(told);
        } else if line.starts_with("CONTEXT:") && line.contains(" function ") && !*in_function {
            *in_function = true;
            *error += &format!(" {line}");
        } else if error.is_empty() && (!heading.is_empty() || line.contains("error: ")) {
            *error = told();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(output: &str) -> AmcheckErrors {
        let mut reader = OutputParser::default();
        output.lines().for_each(|line| reader.note(line.trim()));
        reader.errors
    }

    #[test]
    fn progress_is_read_from_its_own_lines_only() {
        assert_eq!(pages("12/345 relations (3%),  100/2000 pages (5%) (app    )"), Some((100, 2000)));
        assert_eq!(pages("heap table \"1/2 relations (3%), 1/2 pages (5%)\", block 0:"), None);
    }

    #[test]
    fn only_a_report_of_corruption_is_damage_wherever_it_stands() {
        let unknown = "pg_amcheck: checking btree index \"app.public.i\"
            btree index \"app.public.i\":
                FATAL:  25P04: terminating connection due to transaction timeout
                LOCATION:  ProcessInterrupts, postgres.c:3400\n";
        assert_eq!(read(unknown).damage, None);
        assert!(read(unknown).error.starts_with("btree index \"app.public.i\": FATAL:  25P04"));
        for corrupt in [
            "btree index \"app.public.j\":\n ERROR:  XX002: item order invariant violated\n",
            "heap table \"app.public.t\", block 0, offset 2:\n xmin 7 precedes relation freeze threshold\n",
        ] {
            let damage = read(&[unknown, corrupt, unknown].concat()).damage;
            assert_eq!(damage.unwrap(), corrupt.replace('\n', ""));
        }
    }
}
