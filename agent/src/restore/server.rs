//! Starts the temporary server of a restore: no TCP, and a socket in a directory of its own.

use anyhow::Context;
use pgkeel_common::{agent::SUPERUSER, budget::Room};

use super::{
    Workspace, clients,
    settings::{Inputs, Purpose},
    wal_prefetch::DIR_VARIABLE,
};
use crate::{
    files::write_private,
    postgres::{
        config::{HBA_FILE, IDENT_FILE, SETTINGS_FILE},
        layout::control::Control,
        temp_server::{self, ServerLog, TempServer},
    },
    volume,
};

/// Returns a server that takes writes, or the log of one that has stopped instead.
pub async fn start(
    workspace: &Workspace,
    purpose: Purpose<'_>,
) -> anyhow::Result<Result<TempServer, ServerLog>> {
    let Workspace { data, run, major, parameters, .. } = workspace;
    let segment = Control::read(data).await?.geometry.segment;
    let room = Room::of_file_system(volume::space(data)?, 0, segment);
    let settings = Inputs { run, major: *major, parameters, room, purpose }.render();
    let rule = format!("local all {SUPERUSER} trust\n");
    for (name, content) in [(SETTINGS_FILE, settings.as_str()), (HBA_FILE, &rule), (IDENT_FILE, "")] {
        write_private(&run.join(name), content.as_bytes())
            .with_context(|| format!("cannot write to {}", run.display()))?;
    }
    let mut command = temp_server::command(data, run, &[]);
    command.env(DIR_VARIABLE, run);
    let started = TempServer::spawn(command, workspace.disk_lock.clone())?.ready().await;
    if started.is_ok() {
        clients::ask_options(workspace).await?;
    }
    Ok(started)
}
