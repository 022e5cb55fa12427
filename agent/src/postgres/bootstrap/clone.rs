//! Replaces PGDATA with a copy of the primary's.
//!
//! The old one may hold the last good copy of a page. So it stays until the new one is complete. Where the volume has no
//! room for both, it stays until the primary has been read through once without an error.

use std::{convert::Infallible, fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, ensure};
use pgkeel_common::budget::Room;
use pgkeel_protocol::{Ordinal, SystemId};
use tokio::{sync::Notify, time::sleep};

use super::{
    carry_wal::carry_wal,
    copy_source::{self, CopySource},
    erase, remove_partial, swap,
};
use crate::{
    instance::slot_name,
    postgres::{
        Postgres,
        layout::{control::Control, disk_usage, history::WalDir, tablespaces},
    },
    process, progress, volume,
};

/// `pg_basebackup` has `--target` from this major on.
const BLACKHOLE: u32 = 15;

/// No further attempt can succeed until someone acts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotCopy(String);

#[derive(Debug, thiserror::Error)]
#[error("the volume has no room for a second copy")]
struct NoRoom;

/// What lets the old copy go.
pub enum Replacement {
    /// In [`swap::PARTIAL`], with each tablespace where it is now and where it belongs.
    Copied(Vec<(PathBuf, PathBuf)>),
    SourceChecked,
}

/// The most data that fits beside the old copy. It grows meanwhile, and so does the WAL of both.
fn room_beside(room: Room, free: u64) -> u64 {
    free.min(room.for_wal).saturating_sub(2 * reserve(room)) / 11 * 10
}

fn reserve(room: Room) -> u64 {
    room.volume / 40 + 3 * room.segment
}

pub async fn run(postgres: &Postgres, primary: Ordinal) -> anyhow::Result<SystemId> {
    let _lock = postgres.copying.lock().await;
    let origin = copy_source::wait_for_clone(postgres, primary).await?;
    let prepared = postgres.rebuild.take();
    let has_streamed_on = prepared.is_some();
    let replacement = match prepared {
        Some(replacement) => replacement,
        None => prepare_replacement(postgres, &origin, true).await?,
    };
    let mapping = match replacement {
        Replacement::Copied(mapping) => mapping,
        Replacement::SourceChecked => {
            erase(postgres).await?;
            copy_aside(postgres, &origin, true, u64::MAX).await?
        }
    };
    let new = postgres.volume.own_file(swap::PARTIAL).join("data");
    if has_streamed_on {
        let new = new.clone();
        let carried = postgres.on_disk(move |_, old| Ok(carry_wal(&old.0, &WalDir::of(&new).0)?)).await;
        carried.unwrap_or_else(|error| tracing::warn!(%error, "cannot keep the old copy's last WAL"));
    }
    erase(postgres).await?;
    postgres
        .on_disk(move |data, _| {
            fs::rename(new, data)?;
            data.parent().map_or(Ok(()), volume::sync)?;
            tablespaces::move_into_place(data, &mapping).context("cannot move a tablespace into place")
        })
        .await?;
    remove_partial(postgres).await?;
    Ok(Control::read(&postgres.data).await?.system)
}

/// It touches nothing of the old copy, which may go on streaming. Then it cannot have `own_slot`.
pub async fn prepare_replacement(
    postgres: &Postgres,
    origin: &CopySource,
    own_slot: bool,
) -> anyhow::Result<Replacement> {
    if let Some(location) =
        origin.upstream_info.tablespaces.iter().find(|it| !tablespaces::is_on_volume(it, &postgres.data))
    {
        let location = location.display();
        return Err(CannotCopy(format!(
            "the primary has a tablespace at {location}, which is not on the data volume. Move its tables to \
             another tablespace, and drop it"
        ))
        .into());
    }
    remove_partial(postgres).await?;
    if !tokio::fs::try_exists(&postgres.data).await? {
        return Ok(Replacement::Copied(copy_aside(postgres, origin, own_slot, u64::MAX).await?));
    }
    let room = disk_usage::room(postgres)?;
    let copied = tokio::select! {
        copied = copy_aside(postgres, origin, own_slot, room_beside(room, postgres.volume.space()?.free)) => copied,
        Err(error) = keep_room(postgres, room) => Err(error),
    };
    match copied {
        Err(error) if error.is::<NoRoom>() => remove_partial(postgres).await?,
        copied => return copied.map(Replacement::Copied),
    }
    tracing::info!("checking the primary first, since the volume has no room for two copies");
    check_source(postgres, origin).await?;
    Ok(Replacement::SourceChecked)
}

async fn keep_room(postgres: &Postgres, room: Room) -> anyhow::Result<Infallible> {
    loop {
        sleep(Duration::from_millis(100)).await;
        ensure!(postgres.volume.space()?.free >= reserve(room), NoRoom);
    }
}

/// Returns where each tablespace is, and where it belongs.
async fn copy_aside(
    postgres: &Postgres,
    origin: &CopySource,
    own_slot: bool,
    most_bytes: u64,
) -> anyhow::Result<Vec<(PathBuf, PathBuf)>> {
    let partial = postgres.volume.own_file(swap::PARTIAL);
    let staged = (0..).map(|number| partial.join(format!("tablespace-{number}")));
    let mapping: Vec<_> = staged.zip(origin.upstream_info.tablespaces.iter().cloned()).collect();
    let mut command = base_backup(&origin.conninfo);
    command.arg("-D").arg(partial.join("data")).args(["--wal-method=stream", "--status-interval=1"]);
    command.args(own_slot.then(|| format!("--slot={}", slot_name(postgres.me.ordinal))));
    for (staged, location) in &mapping {
        let location = location.display().to_string().replace('=', "\\=");
        command.arg(format!("--tablespace-mapping={location}={}", staged.display()));
    }
    if let Err(error) = read_primary(postgres, command, origin, "copying", most_bytes).await {
        // The old copy needs its room back.
        return remove_partial(postgres).await.and(Err(error));
    }
    Ok(mapping)
}

/// A base backup that goes nowhere. The primary verifies each page's checksum as it reads it.
async fn check_source(postgres: &Postgres, origin: &CopySource) -> anyhow::Result<()> {
    let mut command = base_backup(&origin.conninfo);
    command.args(["--target=blackhole", "--wal-method=none"]);
    if postgres.setup().config.major < BLACKHOLE {
        command =
            copy_source::psql(&format!("{} replication=true", origin.conninfo), "BASE_BACKUP FAST NOWAIT");
        command.args(["-o", "/dev/null", "-v", "VERBOSITY=verbose"]);
    }
    let verb = "with no room for two copies, it first checks the primary's";
    read_primary(postgres, command, origin, verb, u64::MAX).await
}

async fn read_primary(
    postgres: &Postgres,
    command: Command,
    origin: &CopySource,
    verb: &'static str,
    most_bytes: u64,
) -> anyhow::Result<()> {
    let (mut meter, mut is_damaged) = (postgres.progress.reader(verb), false);
    let (too_large, mut has_no_room) = (Notify::new(), false);
    let take = |line: &str| {
        if progress::kilobytes(line).is_some_and(|(_, total)| total > most_bytes / 1024) {
            too_large.notify_one();
        }
        is_damaged |= line.contains("checksum error occurred") || line.contains("XX001");
        meter.take(line)
    };
    let read = async {
        copy_source::request_checkpoint(postgres, origin).await;
        let stop = async {
            too_large.notified().await;
            has_no_room = true;
        };
        process::run_reading(command, take, stop).await
    };
    let read = tokio::select! {
        read = read => read,
        () = copy_source::moves(postgres, origin) => anyhow::bail!("the primary has moved to a new pod"),
    };
    ensure!(!has_no_room, NoRoom);
    read.map_err(|error| match is_damaged {
        true => CannotCopy(format!(
            "the data of {} is damaged: {error:#}. Switch over to a standby that has a good copy, and rebuild \
             that instance instead",
            postgres.me.names().pod(origin.ordinal)
        ))
        .into(),
        false => error,
    })
}

pub fn base_backup(conninfo: &str) -> Command {
    let mut command = process::without_pg_variables("pg_basebackup");
    command.args(["-w", "--checkpoint=fast", "--no-manifest", "--progress", "-d", conninfo]);
    command.env("LC_ALL", "C");
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_needs_room_for_its_data_and_for_the_wal_of_both() {
        const GB: u64 = 1 << 30;
        let fits = |volume: u64, data: u64| {
            let room = Room { volume, for_wal: volume - data, segment: 16 << 20 };
            data <= room_beside(room, room.for_wal - GB / 4)
        };
        assert!(fits(5000 * GB, 2000 * GB) && fits(GB, GB / 10));
        assert!(!fits(4100 * GB, 2000 * GB) && !fits(GB, GB / 2));
    }
}
