//! Reads another instance with `pg_basebackup`: to check its pages, or because its agent is too old for a transfer.

use std::{path::PathBuf, process::Command};

use anyhow::ensure;
use tokio::sync::Notify;

use super::{
    clone::{CannotCopy, NoRoom},
    copy_source::{self, CopySource},
    partial_clone::PartialClone,
};
use crate::{instance::slot_name, postgres::Postgres, process, progress};

/// `pg_basebackup` has `--target` from this major on.
const BLACKHOLE: u32 = 15;

pub fn command(conninfo: &str) -> Command {
    let mut command = process::without_pg_variables("pg_basebackup");
    command.args(["-w", "--checkpoint=fast", "--no-manifest", "--progress", "-d", conninfo]);
    command.env("LC_ALL", "C");
    command
}

/// `partial` must be empty. Returns where each tablespace is, and where it belongs.
pub async fn copy(
    postgres: &Postgres,
    origin: &CopySource,
    partial: &PartialClone,
    own_slot: bool,
    most_bytes: u64,
) -> anyhow::Result<Vec<(PathBuf, PathBuf)>> {
    let staged = (0..).map(|number| partial.0.join(format!("tablespace-{number}")));
    let mapping: Vec<_> = staged.zip(origin.upstream_info.tablespaces.iter().cloned()).collect();
    let mut command = command(&origin.conninfo);
    command.arg("-D").arg(partial.data()).args(["--wal-method=stream", "--status-interval=1"]);
    command.args(own_slot.then(|| format!("--slot={}", slot_name(postgres.me.ordinal))));
    for (staged, location) in &mapping {
        let location = location.display().to_string().replace('=', "\\=");
        command.arg(format!("--tablespace-mapping={location}={}", staged.display()));
    }
    read_primary(postgres, command, origin, "copying the primary's", most_bytes).await?;
    Ok(mapping)
}

/// A base backup that goes nowhere. The primary verifies each page's checksum as it reads it.
pub async fn check_source(postgres: &Postgres, origin: &CopySource) -> anyhow::Result<()> {
    let mut command = command(&origin.conninfo);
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
    verb: &str,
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
    let read = copy_source::unless_moved(postgres, origin, read).await;
    ensure!(!has_no_room, NoRoom);
    read.map_err(
        |error| if is_damaged { CannotCopy::damaged(postgres, origin, &error).into() } else { error },
    )
}
