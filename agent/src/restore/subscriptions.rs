//! Detaches the subscriptions of restored data, before any server that could run an apply worker has started on it.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use anyhow::Context;

use super::Workspace;
use crate::postgres::{
    replication::subscriptions::{DETACH, FORGET_TABLESYNCS, SUBSCRIBING_DATABASES},
    session::literal,
    temp_server,
};

/// For data that the temporary server has shut down.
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

async fn single_user(workspace: &Workspace, database: &OsStr, sql: &str) -> anyhow::Result<()> {
    let options = ["-j", "--exit_on_error=on", "--search_path=pg_catalog", "--lock_timeout=10s"];
    let ran =
        temp_server::single_user(&workspace.data, &workspace.run, &options, database, &format!("{sql}\n"))
            .await;
    ran.with_context(|| format!("cannot detach the subscriptions in {}", database.display()))
}
