//! Turns what a temporary server left into data that a cluster can take for its own.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, bail, ensure};
use pgkeel_platform::random;
use pgkeel_protocol::{Position, Timeline};
use pgkeel_repository::WalFile;

use super::{
    Workspace, server,
    settings::{Purpose, raised},
    wal_prefetch::SPOOL,
    workspace::{cannot_write, create_file, remove_dir},
};
use crate::{
    backup::ORIGIN,
    files,
    postgres::layout::{
        control::Control,
        history::{self, WalDir},
    },
};

const LEFTOVERS: [&str; 3] = ["backup_label.old", "backup_manifest", "tablespace_map.old"];

/// For data that has been promoted and shut down.
pub async fn physical(workspace: &Workspace) -> anyhow::Result<()> {
    lower_limits(workspace).await?;
    let timeline = Control::read(&workspace.data).await?.start.timeline;
    let origin = format!("{:016x}", u64::from_ne_bytes(random::bytes()?));
    let tidy = move |Workspace { data, .. }: &Workspace| {
        remove_dir(&data.join(SPOOL))?;
        for name in LEFTOVERS {
            files::remove(&data.join(name))?;
        }
        for dir in ["pg_wal", "pg_wal/archive_status"] {
            keep_only(timeline, &data.join(dir))?;
        }
        let wal = WalDir::of(data);
        let forks = travelled(wal.history(timeline)?.forks);
        write(&wal.0.join(WalFile::History(timeline).to_string()), &history::print(&forks))?;
        // A restored copy keeps its source's system id, so this gives it an archive of its own.
        write(&data.join(ORIGIN), &origin)
    };
    workspace.on_disk(tidy).await
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let written = create_file(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| cannot_write(path, error))
}

/// PostgreSQL names the timeline that it aimed at as the parent, even if it stopped before that began. Such a
/// history would send a later restore to the source's WAL.
fn travelled(mut forks: Vec<Position>) -> Vec<Position> {
    let Some(&Position { lsn: end, .. }) = forks.last() else { return forks };
    forks.truncate(forks.iter().take_while(|fork| fork.lsn < end).count() + 1);
    forks.into_iter().map(|fork| Position { lsn: fork.lsn.min(end), ..fork }).collect()
}

/// `pg_control` notes the limits of the last start, and the next would have to begin with the source's.
async fn lower_limits(workspace: &Workspace) -> anyhow::Result<()> {
    let inherited = raised(&workspace.parameters, Control::read(&workspace.data).await?.limits);
    if inherited.is_empty() {
        return Ok(());
    }
    match server::start(workspace, Purpose::Work).await? {
        Ok(server) => server.stop().await,
        Err(server_log) if server_log.lacks_room() => {
            let needed: Vec<_> = inherited.iter().map(|(name, value)| format!("{name} to {value}")).collect();
            bail!("the restored data holds prepared transactions. Set the parameter {}", needed.join(" and "))
        }
        Err(server_log) => bail!("the restored data does not start: {}", server_log.cause()),
    }
}

/// The source's WAL is of no more use, and must not pass into this copy's archive.
fn keep_only(timeline: Timeline, dir: &Path) -> anyhow::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let of = entry.file_name().to_str().and_then(|name| u32::from_str_radix(name.get(..8)?, 16).ok());
        if of.is_some_and(|of| Timeline(of) != timeline) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

pub async fn make_durable(workspace: &Workspace) -> anyhow::Result<()> {
    workspace.tell("syncing the data");
    let control = Control::read(&workspace.data).await?;
    ensure!(control.state == "shut down", "the restored data is {:?}, and not shut down", control.state);
    let sync = |Workspace { data, .. }: &Workspace| {
        // It names the private configuration, and `pg_ctl restart` would use that.
        files::remove(&data.join("postmaster.opts"))?;
        // One call, where a hundred thousand files would each wait for the disk.
        Ok(rustix::fs::syncfs(fs::File::open(data)?)?)
    };
    workspace.on_disk(sync).await.context("cannot sync the restored data")
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::Lsn;

    use super::*;

    fn forks(forks: &[(u32, u64)]) -> Vec<Position> {
        forks
            .iter()
            .map(|&(timeline, lsn)| Position { timeline: Timeline(timeline), lsn: Lsn(lsn) })
            .collect()
    }

    #[test]
    fn a_history_names_only_the_timelines_that_recovery_came_to() {
        let stopped_at = |end| travelled(forks(&[(1, 10), (2, 20), (5, end)]));
        assert_eq!(stopped_at(30), forks(&[(1, 10), (2, 20), (5, 30)]));
        assert_eq!(stopped_at(20), forks(&[(1, 10), (2, 20)]));
        assert_eq!(stopped_at(15), forks(&[(1, 10), (2, 15)]));
        assert_eq!(stopped_at(5), forks(&[(1, 5)]));
    }
}
