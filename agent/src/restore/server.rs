//! The temporary server of a restore, and its clients. It has no TCP, and a socket in a directory of its own.
//!
//! The clients may print without end when data is damaged.

use std::{
    collections::VecDeque,
    fs,
    process::{Command, Stdio},
};

use anyhow::Context;
use pgkeel_common::{agent::SUPERUSER, budget::Room};
use rustix::process::Signal;

use super::{
    Workspace,
    settings::{Inputs, Purpose},
    wal_prefetch::DIR_VARIABLE,
};
use crate::{
    files,
    lines::Lines,
    postgres::{
        bootstrap,
        config::{HBA_FILE, IDENT_FILE, SETTINGS_FILE, setting},
        layout::control::Control,
        session::{Endpoint, Options, Session, explain},
        temp_server::{self, ServerLog, TempServer},
    },
    process::{self, OnDrop, Running},
    volume,
};

const LINES_KEPT: usize = 3;
/// Beside the socket.
const OPTIONS_FILE: &str = "options";

/// Returns a server that takes writes, or the log of one that has stopped instead.
pub async fn start(
    workspace: &Workspace,
    purpose: Purpose<'_>,
) -> anyhow::Result<Result<TempServer, ServerLog>> {
    let Workspace { data, run, major, parameters, .. } = workspace;
    let segment = Control::read(data).await?.geometry.segment;
    let room = Room::of_file_system(volume::space(data)?, 0, segment);
    let mut settings = Inputs { run, major: *major, parameters, room, purpose }.render();
    // The WAL and dumps create their tablespaces inside PGDATA. An earlier minor refuses the setting.
    if *major > 14 || bootstrap::version().await? >= (14, 5) {
        settings += &setting("allow_in_place_tablespaces", "on");
    }
    let rule = format!("local all {SUPERUSER} trust\n");
    for (name, content) in [(SETTINGS_FILE, settings.as_str()), (HBA_FILE, &rule), (IDENT_FILE, "")] {
        files::write_private(&run.join(name), content.as_bytes())
            .with_context(|| format!("cannot write to {}", run.display()))?;
    }
    let mut command = temp_server::command(data, run, &[]);
    command.env(DIR_VARIABLE, run);
    let started = TempServer::spawn(command, workspace.disk_lock.clone())?.ready().await;
    if started.is_ok() {
        ask_options(workspace).await?;
    }
    Ok(started)
}

pub fn endpoint(workspace: &Workspace) -> Endpoint {
    Endpoint { sockets: workspace.run.clone(), user: SUPERUSER.into(), major: workspace.major }
}

/// Asks a temporary server that has just started for the options of its clients. The restored roles and databases
/// have defaults of their own, and a dump sets them half way through.
async fn ask_options(workspace: &Workspace) -> anyhow::Result<()> {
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

/// Lends `work` a session in each database that takes connections.
pub async fn in_each_database(
    workspace: &Workspace,
    work: impl AsyncFn(&str, &Session) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let endpoint = endpoint(workspace);
    let list = "set client_encoding = SQL_ASCII; select datname from pg_database where datallowconn and datconnlimit <> -2";
    for name in endpoint.open().await.map_err(explain)?.texts(list).await? {
        let done = async {
            let session = endpoint.open_in(&name).await.map_err(explain)?;
            session.run("set client_encoding = SQL_ASCII").await?;
            work(&name, &session).await
        };
        done.await.with_context(|| format!("in database {name:?}"))?;
    }
    Ok(())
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
    let (mut running, mut lines) = spawn_client(command, input)?;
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
pub fn spawn_client(command: Command, input: Stdio) -> anyhow::Result<(Running, Lines)> {
    let (output, running) = process::spawn_reading(command, input)?.supervise(OnDrop::Signal(Signal::KILL));
    Ok((running, Lines::of(output)))
}
