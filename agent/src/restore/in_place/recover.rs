//! Recovers a backup beside a running primary, whose tablespaces it must not touch.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, anyhow};
use pgkeel_common::agent::backup::Target;
use pgkeel_repository::{Archive, Plan, pack::TABLESPACE_LINKS};

use crate::{
    files::if_present,
    postgres::layout::tablespaces,
    restore::{Workspace, finish, physical::Recovery, subscriptions},
};

/// It goes on from what an earlier attempt left. Afterwards the data is shut down, and not durable yet.
pub async fn run(
    workspace: &Workspace,
    archive: &Archive,
    plan: &Plan,
    target: &Target,
) -> anyhow::Result<()> {
    let Plan { info, backup, replay, .. } = plan;
    let replay = replay.as_ref().context("only a base backup is restored in place")?;
    let recovery = Recovery { workspace, archive, info, backup, replay };
    tracing::info!(archive = %plan.archive, backup = %backup.id, ?target, "restoring in place");
    workspace.prepare().await?;
    workspace.on_disk(|it| Ok(unlock_tablespaces(&it.data)?)).await?;
    recovery.unpack().await?;
    workspace.on_disk(|it| Ok(lock_tablespaces(&it.data)?)).await?;
    recovery.reach(target, plan).await.map_err(explain)?.stop().await?;
    workspace.on_disk(|it| Ok(unlock_tablespaces(&it.data).and_then(|()| unlink_dropped(&it.data))?)).await?;
    subscriptions::detach(workspace).await?;
    finish::physical(workspace).await
}

/// Replay of CREATE TABLESPACE would link to the real location, and write over the primary's files there. Without
/// the right to make that link, it fails first.
fn lock_tablespaces(data: &Path) -> io::Result<()> {
    tablespaces::link_within(data)?;
    fs::set_permissions(data.join(TABLESPACE_LINKS), Permissions::from_mode(0o500))
}

pub fn unlock_tablespaces(data: &Path) -> io::Result<()> {
    if_present(fs::set_permissions(data.join(TABLESPACE_LINKS), Permissions::from_mode(0o700))).map(drop)
}

/// Replay of DROP TABLESPACE has emptied its directory, and could not remove the link.
fn unlink_dropped(data: &Path) -> io::Result<()> {
    for link in fs::read_dir(data.join(TABLESPACE_LINKS))? {
        let link = link?.path();
        if fs::read_dir(&link)?.next().is_none() {
            fs::remove_file(link)?;
        }
    }
    Ok(())
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let message = format!("{error:#}");
    if message.contains("the WAL creates a tablespace") || message.contains("symbolic link \"pg_tblspc/") {
        return anyhow!(
            "a tablespace was created between the backup and the target, which cannot be replayed beside the \
             running database. Choose a target before that or after a later backup, or restore into a new cluster"
        );
    }
    error
}
