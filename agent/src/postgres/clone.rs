//! Replaces PGDATA with a copy of the primary's.
//!
//! The old one may hold the last good copy of a page. So it stays until the new one is whole. Where the volume has no
//! room for both, it stays until the primary has been read through once without an error.

use std::{
    convert::Infallible,
    fs, io,
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, ensure};
use pgkeel_common::{agent::REPLICATION_ROLE, budget::Room};
use pgkeel_protocol::{Ordinal, SystemId};
use tokio::{sync::Notify, time::sleep};

use super::{
    Postgres,
    conf::{self, Link},
    control::Control,
    history::WalDir,
    progress, stand_in, swap, tablespaces,
    wal::is_segment,
};
use crate::{
    instance::slot_name,
    peers::{
        Supply,
        files::{Remote, Source, TABLESPACES},
    },
    process, volume,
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

/// The primary, as a source of files.
pub(super) struct Origin {
    pub ordinal: Ordinal,
    pub address: IpAddr,
    pub conninfo: String,
    pub supply: Supply,
}

/// The most data that fits beside the old copy. It grows meanwhile, and so does the WAL of both.
fn room_beside(room: Room, free: u64) -> u64 {
    free.min(room.for_wal).saturating_sub(2 * reserve(room)) / 11 * 10
}

fn reserve(room: Room) -> u64 {
    room.volume / 40 + 3 * room.segment
}

impl Postgres {
    /// Waits until the primary is ready to be copied.
    pub(super) async fn origin(
        &self,
        ordinal: Ordinal,
        ready: impl Fn(&Supply) -> bool,
    ) -> anyhow::Result<Origin> {
        let has_slot = |supply: &Supply| supply.slots.contains_key(&self.me.ordinal) && ready(supply);
        let (address, supply) =
            self.peers.supplier(ordinal, has_slot).await.context("the primary has no address")?;
        self.render()?;
        let as_role =
            |role: &str| conf::conninfo(&self.dir, &self.me, &self.setup().config, address, Link::Copy, role);
        let conninfo = match self.mode.borrow().relay {
            Some(_) => as_role(&stand_in::role()),
            // On old news, this may be a standby by now. Its data would be thrown away again as soon as it was here.
            None => format!("{} target_session_attrs=primary", as_role(REPLICATION_ROLE)),
        };
        Ok(Origin { ordinal, address, conninfo, supply })
    }

    /// The same, for a clone. The tablespaces in its heartbeats are seconds old, and one may just have been dropped.
    pub(super) async fn origin_of_clone(&self, ordinal: Ordinal) -> anyhow::Result<Origin> {
        let (mut origin, mut lines) = (self.origin(ordinal, |_| true).await?, Vec::new());
        // The instances of a standby cluster serve no files, and have no tablespaces.
        if self.files_of(&origin).download(TABLESPACES, &mut lines).await.is_ok() {
            origin.supply.tablespaces = String::from_utf8_lossy(&lines).lines().map(PathBuf::from).collect();
        }
        Ok(origin)
    }

    pub(super) fn files_of(&self, origin: &Origin) -> Remote {
        Remote { address: origin.address, connector: self.setup().dial.clone().into() }
    }

    /// Ends when the primary has a new pod, so that nothing waits out a connection to the old one.
    pub(super) async fn moves(&self, origin: &Origin) {
        let mut addresses = self.peers.addresses.subscribe();
        let _never_closed =
            addresses.wait_for(|all| all.get(&origin.ordinal) != Some(&origin.address)).await.is_ok();
    }

    /// Succeeds if the primary would let this instance stream.
    pub(super) async fn knock(&self, primary: Ordinal) -> anyhow::Result<()> {
        let conninfo = format!("{} replication=true", self.origin(primary, |_| true).await?.conninfo);
        let mut command = Command::new("psql");
        command.args(["-X", "-w", "-c", "IDENTIFY_SYSTEM", "-d", &conninfo]);
        process::run(command).await.map(drop)
    }

    pub async fn copy(&self, primary: Ordinal) -> anyhow::Result<SystemId> {
        let _turn = self.copying.lock().await;
        let origin = self.origin_of_clone(primary).await?;
        let prepared = self.rebuild.take();
        let has_streamed_on = prepared.is_some();
        let replacement = match prepared {
            Some(replacement) => replacement,
            None => self.prepare_replacement(&origin, true).await?,
        };
        let mapping = match replacement {
            Replacement::Copied(mapping) => mapping,
            Replacement::SourceChecked => {
                self.erase().await?;
                self.copy_aside(&origin, true, u64::MAX).await?
            }
        };
        let new = self.volume.own_file(swap::PARTIAL).join("data");
        if has_streamed_on {
            let new = new.clone();
            let carried = self.on_disk(move |_, old| Ok(carry_wal(&old.0, &WalDir::of(&new).0)?)).await;
            carried.unwrap_or_else(|error| tracing::warn!(%error, "cannot keep the old copy's last WAL"));
        }
        self.erase().await?;
        self.on_disk(move |data, _| {
            fs::rename(new, data)?;
            data.parent().map_or(Ok(()), volume::sync)?;
            tablespaces::move_into_place(data, &mapping).context("cannot move a tablespace into place")
        })
        .await?;
        self.remove_partial().await?;
        Ok(Control::read(&self.data).await?.system)
    }

    /// It touches nothing of the old copy, which may go on streaming. Then it cannot have `own_slot`.
    pub(super) async fn prepare_replacement(
        &self,
        origin: &Origin,
        own_slot: bool,
    ) -> anyhow::Result<Replacement> {
        if let Some(location) =
            origin.supply.tablespaces.iter().find(|it| !tablespaces::is_on_volume(it, &self.data))
        {
            let location = location.display();
            return Err(CannotCopy(format!(
                "the primary has a tablespace at {location}, which is not on the data volume. Move its tables to \
                 another tablespace, and drop it"
            ))
            .into());
        }
        self.remove_partial().await?;
        if !tokio::fs::try_exists(&self.data).await? {
            return Ok(Replacement::Copied(self.copy_aside(origin, own_slot, u64::MAX).await?));
        }
        let room = self.room()?;
        let copied = tokio::select! {
            copied = self.copy_aside(origin, own_slot, room_beside(room, self.volume.space()?.free)) => copied,
            Err(error) = self.keep_room(room) => Err(error),
        };
        match copied {
            Err(error) if error.is::<NoRoom>() => self.remove_partial().await?,
            copied => return copied.map(Replacement::Copied),
        }
        tracing::info!("checking the primary first, since the volume has no room for two copies");
        self.check_source(origin).await?;
        Ok(Replacement::SourceChecked)
    }

    async fn keep_room(&self, room: Room) -> anyhow::Result<Infallible> {
        loop {
            sleep(Duration::from_millis(100)).await;
            ensure!(self.volume.space()?.free >= reserve(room), NoRoom);
        }
    }

    /// Returns where each tablespace is, and where it belongs.
    async fn copy_aside(
        &self,
        origin: &Origin,
        own_slot: bool,
        most_bytes: u64,
    ) -> anyhow::Result<Vec<(PathBuf, PathBuf)>> {
        let partial = self.volume.own_file(swap::PARTIAL);
        let staged = (0..).map(|number| partial.join(format!("tablespace-{number}")));
        let mapping: Vec<_> = staged.zip(origin.supply.tablespaces.iter().cloned()).collect();
        let mut command = base_backup(&origin.conninfo);
        command.arg("-D").arg(partial.join("data")).args(["--wal-method=stream", "--status-interval=1"]);
        command.args(own_slot.then(|| format!("--slot={}", slot_name(self.me.ordinal))));
        for (staged, location) in &mapping {
            let location = location.display().to_string().replace('=', "\\=");
            command.arg(format!("--tablespace-mapping={location}={}", staged.display()));
        }
        if let Err(error) = self.read_primary(command, origin, "copying", most_bytes).await {
            // The old copy needs its room back.
            return self.remove_partial().await.and(Err(error));
        }
        Ok(mapping)
    }

    /// A base backup that goes nowhere. The primary verifies each page's checksum as it reads it.
    async fn check_source(&self, origin: &Origin) -> anyhow::Result<()> {
        let mut command = base_backup(&origin.conninfo);
        command.args(["--target=blackhole", "--wal-method=none"]);
        if self.setup().config.major < BLACKHOLE {
            command = Command::new("psql");
            command.args([
                "-X",
                "-w",
                "-o",
                "/dev/null",
                "-v",
                "VERBOSITY=verbose",
                "-c",
                "BASE_BACKUP FAST NOWAIT",
            ]);
            command.args(["-d", &format!("{} replication=true", origin.conninfo)]);
        }
        self.read_primary(
            command,
            origin,
            "with no room for two copies, it first checks the primary's",
            u64::MAX,
        )
        .await
    }

    async fn read_primary(
        &self,
        command: Command,
        origin: &Origin,
        verb: &'static str,
        most_bytes: u64,
    ) -> anyhow::Result<()> {
        let (mut meter, mut is_damaged) = (self.progress.reader(verb), false);
        let (too_large, mut has_no_room) = (Notify::new(), false);
        let take = |line: &str| {
            if progress::parse(line).is_some_and(|(_, kilobytes)| kilobytes > most_bytes / 1024) {
                too_large.notify_one();
            }
            is_damaged |= line.contains("checksum error occurred") || line.contains("XX001");
            meter.take(line)
        };
        let read = tokio::select! {
            read = process::run_reading(command, take, async {
                too_large.notified().await;
                has_no_room = true;
            }) => read,
            () = self.moves(origin) => anyhow::bail!("the primary has moved to a new pod"),
        };
        ensure!(!has_no_room, NoRoom);
        read.map_err(|error| match is_damaged {
            true => CannotCopy(format!(
                "the data of {} is damaged: {error:#}. Switch over to a standby that has a good copy, and rebuild \
                 that instance instead",
                self.me.names().pod(origin.ordinal)
            ))
            .into(),
            false => error,
        })
    }
}

pub(super) fn base_backup(conninfo: &str) -> Command {
    let mut command = process::without_pg_variables("pg_basebackup");
    command.env("LC_ALL", "C").args([
        "-w",
        "--checkpoint=fast",
        "--no-manifest",
        "--progress",
        "-d",
        conninfo,
    ]);
    command
}

/// The old copy has streamed on after the new one ended, and its slot holds WAL only from there.
fn carry_wal(old: &Path, new: &Path) -> io::Result<()> {
    let segments = |directory: &Path| -> io::Result<Vec<_>> {
        let names =
            fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.into_iter().filter(|name| name.to_str().is_some_and(is_segment)).collect())
    };
    let Some(last) = segments(new)?.into_iter().max() else { return Ok(()) };
    // An old copy that was behind has nothing to add.
    if !old.join(&last).try_exists()? || !continues(&old.join(&last), &new.join(&last))? {
        return Ok(());
    }
    for name in segments(old)?.into_iter().filter(|name| *name >= last) {
        fs::rename(old.join(&name), new.join(&name))?;
    }
    volume::sync(new)
}

/// Whether `longer` begins with all that was written to `shorter`, whose rest is zeros.
fn continues(longer: &Path, shorter: &Path) -> io::Result<bool> {
    use io::Read;
    let (mut longer, mut shorter) = (fs::File::open(longer)?, fs::File::open(shorter)?);
    let (mut theirs, mut ours, mut has_ended) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    for _ in 0..shorter.metadata()?.len() >> 16 {
        longer.read_exact(&mut theirs)?;
        shorter.read_exact(&mut ours)?;
        let same = if has_ended { 0 } else { ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count() };
        has_ended |= same < ours.len();
        if ours[same..].iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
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

    #[test]
    fn the_old_copys_later_wal_is_kept_only_if_it_continues_the_new_ones() {
        let kept = |old_last: &[u8]| {
            let (old, new) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let name = |number: u8| format!("0000000200000000000000{number:02X}");
            let write = |directory: &Path, number, start: &[u8]| {
                let mut bytes = start.to_vec();
                bytes.resize(1 << 20, 0);
                fs::write(directory.join(name(number)), bytes).unwrap();
            };
            write(new.path(), 4, b"new");
            write(new.path(), 5, b"a\0b");
            write(old.path(), 4, b"old");
            write(old.path(), 5, old_last);
            write(old.path(), 6, b"later");
            carry_wal(old.path(), new.path()).unwrap();
            [4, 5, 6].map(|number| {
                let text = fs::read_to_string(new.path().join(name(number))).unwrap_or_default();
                text.trim_end_matches('\0').to_owned()
            })
        };
        assert_eq!(kept(b"a\0bc"), ["new", "a\0bc", "later"]);
        assert_eq!(kept(b"a"), ["new", "a\0b", ""]);
    }
}
