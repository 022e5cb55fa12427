//! Runs PostgreSQL's binaries, which may print without end when data is damaged.

use std::{
    collections::VecDeque,
    fs,
    process::{Command, Stdio},
};

use pgkeel_common::agent::SUPERUSER;
use rustix::process::Signal;

use super::Workspace;
use crate::{
    files,
    lines::Lines,
    postgres::session::{Endpoint, Options, explain},
    process::{self, OnDrop, Running},
};

const LINES_KEPT: usize = 3;
/// Beside the socket.
const OPTIONS_FILE: &str = "options";

pub fn endpoint(workspace: &Workspace) -> Endpoint {
    Endpoint { sockets: workspace.run.clone(), user: SUPERUSER.into(), major: workspace.major }
}

/// Asks a temporary server that has just started for the options of its clients. The restored roles and databases
/// have defaults of their own, and a dump sets them half way through.
pub async fn ask_options(workspace: &Workspace) -> anyhow::Result<()> {
    let path = workspace.run.join(OPTIONS_FILE);
    files::remove(&path)?;
    match async { endpoint(workspace).open().await.map_err(explain)?.options().await }.await {
        Ok(options) => drop(files::write_private(&path, options.to_string().as_bytes())?),
        // A restore may need no client at all.
        Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot log in to the restored data"),
    }
    Ok(())
}

pub fn options(workspace: &Workspace) -> Options {
    let asked = fs::read_to_string(workspace.run.join(OPTIONS_FILE));
    // After a crash, the log would quote the statement, which in a dump may hold a password's verifier.
    asked.map_or_else(|_| Options::fixed(workspace.major), Options::from_text).with("track_activities", "off")
}

/// A client of the temporary server.
pub fn client(workspace: &Workspace, binary: &str) -> Command {
    endpoint(workspace).client(binary, &options(workspace))
}

/// Returns the first error and the last lines that the binary printed, if it failed. Dropping the future kills it.
pub async fn run_for_errors(command: Command, input: Stdio) -> anyhow::Result<Option<String>> {
    run_for_errors_without(command, input, |_| false).await
}

/// The same, without the lines that `is_progress` takes.
pub async fn run_for_errors_without(
    mut command: Command,
    input: Stdio,
    mut is_progress: impl FnMut(&str) -> bool,
) -> anyhow::Result<Option<String>> {
    let binary = command.get_program().display().to_string();
    command.env("LC_ALL", "C");
    let (mut running, mut lines) = start(command, input)?;
    let (mut cause, mut last) = (None, VecDeque::new());
    while let Some(line) = lines.next().await {
        if !line.is_empty() && !line.contains("WARNING:  ") && !is_progress(&line) {
            last.push_back(line);
        }
        if last.len() > LINES_KEPT {
            let is_error =
                |line: &String| ["ERROR:", "FATAL:", "PANIC:", "error:"].iter().any(|it| line.contains(it));
            cause = cause.or(last.pop_front().filter(is_error));
        }
    }
    match running.exit_status().await? {
        Some(0) => Ok(None),
        Some(_) => Ok(Some(Vec::from_iter(cause.into_iter().chain(last)).join(" "))),
        None => anyhow::bail!("{binary} was killed. Check the memory limit"),
    }
}

/// The binary is killed if it is abandoned.
pub fn start(command: Command, input: Stdio) -> anyhow::Result<(Running, Lines)> {
    let (output, running) = process::spawn_reading(command, input)?.supervise(OnDrop::Signal(Signal::KILL));
    Ok((running, Lines::of(output)))
}
