//! Starts the temporary server of a restore: no TCP, and a socket in a directory of its own.

use anyhow::Context;
use pgkeel_common::agent::SUPERUSER;

use super::{
    Workspace,
    settings::{Inputs, Purpose},
    supplier::FOLDER_VARIABLE,
    tool,
    workspace::room,
};
use crate::{
    files::write_private,
    postgres::{
        conf::{HBA_FILE, IDENT_FILE, SETTINGS_FILE},
        control::Control,
        temp_server::{self, Account, TempServer},
    },
};

/// Returns a server that takes writes, or the log of one that has stopped instead.
pub async fn start(
    workspace: &Workspace,
    purpose: Purpose<'_>,
) -> anyhow::Result<Result<TempServer, Account>> {
    let Workspace { data, run, major, parameters, .. } = workspace;
    let room = room(data, Control::read(data).await?.geometry.segment)?;
    let settings = Inputs { run, major: *major, parameters, room, purpose }.render();
    let rule = format!("local all {SUPERUSER} trust\n");
    for (name, content) in [(SETTINGS_FILE, settings.as_str()), (HBA_FILE, &rule), (IDENT_FILE, "")] {
        write_private(&run.join(name), content.as_bytes())
            .with_context(|| format!("cannot write to {}", run.display()))?;
    }
    let mut command = temp_server::command(data, run, &[]);
    command.env(FOLDER_VARIABLE, run);
    let started = TempServer::spawn(command, workspace.turn.clone())?.ready().await;
    if started.is_ok() {
        tool::ask_options(workspace).await?;
    }
    Ok(started)
}
