//! Detaches the subscriptions of restored data, before any server that could run an apply worker has started on it.

use std::{ffi::OsStr, fs, io, io::Write, os::unix::ffi::OsStrExt, process::Command};

use anyhow::{Context, bail};

use super::{Workspace, tool};
use crate::postgres::{
    build::name_the_user,
    conf::SETTINGS_FILE,
    sql::literal,
    subscriptions::{DETACH, FORGET_TABLESYNCS, SUBSCRIBING_DATABASES},
};

/// For data that the private server has shut down.
pub async fn detach(workspace: &Workspace) -> anyhow::Result<()> {
    workspace.tell("detaching the subscriptions");
    let list = workspace.run.join("databases");
    // A name may hold any byte.
    let names = format!("select encode(namesend(datname), 'hex') {SUBSCRIBING_DATABASES}");
    let sql = format!("{DETACH}; copy ({names}) to {}", literal(&list.to_string_lossy()));
    single_user(workspace, "template0".as_ref(), &sql).await?;
    for hex in fs::read_to_string(&list)?.lines() {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let name: Vec<_> = hex.as_bytes().chunks(2).filter_map(byte).collect();
        let name = OsStr::from_bytes(&name);
        tracing::warn!(database = %name.display(), "its subscriptions are disabled, and detached from their slots");
        single_user(workspace, name, FORGET_TABLESYNCS).await?;
    }
    Ok(())
}

/// Single-user mode needs no login, enters any database, and applies no role's or database's settings.
async fn single_user(workspace: &Workspace, database: &OsStr, sql: &str) -> anyhow::Result<()> {
    const SETTINGS: [&str; 3] = ["exit_on_error=on", "search_path=pg_catalog", "lock_timeout=10s"];
    let mut postgres = Command::new("postgres");
    postgres.args(["--single", "-j", "-D"]).arg(&workspace.data);
    postgres.arg(format!("--config-file={}", workspace.run.join(SETTINGS_FILE).display()));
    postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).arg("--").arg(database);
    name_the_user(&workspace.run, &mut postgres)?;
    let (input, mut pipe) = io::pipe()?;
    writeln!(pipe, "{sql}").context("cannot pass a statement to PostgreSQL")?;
    drop(pipe);
    match tool::complaint(postgres, input.into()).await? {
        Some(complaint) => bail!("cannot detach the subscriptions in {}: {complaint}", database.display()),
        None => Ok(()),
    }
}
