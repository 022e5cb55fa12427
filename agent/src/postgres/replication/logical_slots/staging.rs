//! Downloads what a logical slot needs while the standby runs, and moves it into PGDATA before the next start.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use pgkeel_protocol::Lsn;
use tokio::time::{Instant, sleep};

use super::{
    catalog,
    list::Slot,
    state_file::{self, StateFile},
};
use crate::{
    files::if_present,
    postgres::{Postgres, replication::file_transfer::FileSource, session::Session},
    volume,
};

const WAL: &str = "pg_wal";
const SNAPSHOTS: &str = "pg_logical/snapshots";
const MAPPINGS: &str = "pg_logical/mappings";
const REPLAY_POLL: Duration = Duration::from_millis(50);

pub struct Staging {
    /// Laid out like PGDATA.
    dir: PathBuf,
    /// Only in memory: a new agent cannot know whether the files still fit the data.
    pub changes: Mutex<Changes>,
}

#[derive(Default)]
pub struct Changes {
    pub slots: BTreeMap<String, Staged>,
    /// Slots that SQL cannot drop.
    pub removals: BTreeSet<String>,
}

pub struct Staged {
    pub slot: Slot,
    pub state: StateFile,
    pub at: Instant,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.removals.is_empty()
    }
}

impl Staging {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, changes: Mutex::default() }
    }

    pub fn clear(&self) {
        *self.changes.lock() = Changes::default();
    }

    pub async fn remove_files(&self) -> anyhow::Result<()> {
        Ok(if_present(tokio::fs::remove_dir_all(&self.dir).await).map(drop)?)
    }

    /// `session` is the standby's. The slot's WAL may take up `room` bytes.
    pub async fn stage(
        &self,
        session: &Session,
        primary: &impl FileSource,
        name: &str,
        room: u64,
    ) -> anyhow::Result<()> {
        let kept_from = catalog::keep_wal(session).await?;
        let mut bytes = Vec::new();
        if !primary.download(&format!("{}/{name}/state", state_file::DIRECTORY), &mut bytes).await? {
            return Ok(());
        }
        let state = StateFile::parse(&bytes)?;
        let Some(slot) = state.slot().filter(|slot| slot.name == name && slot.invalid.is_none()) else {
            return Ok(());
        };

        // Without it, decoding would skip the transactions that were open at `restart_lsn`. A new slot has none.
        let snapshot = format!("{SNAPSHOTS}/{}.snap", slot.restart.to_string().replace('/', "-"));
        self.download(primary, &snapshot).await?;
        // These grow while a catalog is rewritten, so one that is here already is downloaded again.
        for mapping in list(primary, MAPPINGS).await? {
            self.download(primary, &format!("{MAPPINGS}/{mapping}")).await?;
        }
        self.download_wal(session, primary, slot.restart, kept_from, room).await?;

        // The primary removes these files once the slot has moved on, and then one may be missing here.
        bytes.clear();
        primary.download(&format!("{}/{name}/state", state_file::DIRECTORY), &mut bytes).await?;
        let has_moved = StateFile::parse(&bytes)
            .ok()
            .and_then(|it| it.slot())
            .is_none_or(|it| it.restart != slot.restart);
        if has_moved && !tokio::fs::try_exists(self.dir.join(&snapshot)).await? {
            return Ok(());
        }
        // A copy that is ahead of the standby's WAL would skip what is written there after a promotion.
        while catalog::replayed(session).await? < slot.confirmed {
            sleep(REPLAY_POLL).await;
        }
        let mut changes = self.changes.lock();
        let at = changes.slots.get(name).map_or_else(Instant::now, |staged| staged.at);
        changes.slots.insert(name.to_owned(), Staged { slot, state, at });
        Ok(())
    }

    /// The segments from `from` up to that of `to`, which a standby that was cloned later never had.
    async fn download_wal(
        &self,
        session: &Session,
        primary: &impl FileSource,
        from: Lsn,
        to: Lsn,
        room: u64,
    ) -> anyhow::Result<()> {
        let size: u64 =
            session.value("select setting from pg_settings where name = 'wal_segment_size'").await?;
        let number = |lsn: u64| lsn.checked_div(size).unwrap_or_default();
        let wanted = number(from.0)..number(to.0);
        if wanted.is_empty() {
            return Ok(());
        }
        let (mut found, mut missing) = (BTreeSet::new(), Vec::new());
        for name in list(primary, WAL).await? {
            let digits = name.get(8..).filter(|_| name.len() == 24);
            let Some(id) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()) else { continue };
            let segment = number(id >> 32 << 32) + (id & 0xFFFF_FFFF);
            if wanted.contains(&segment) {
                found.insert(segment);
                let path = format!("{WAL}/{name}");
                missing.extend((!tokio::fs::try_exists(self.dir.join(&path)).await?).then_some(path));
            }
        }
        ensure!(found.into_iter().eq(wanted), "the primary has removed some of its WAL");
        let bytes = size.saturating_mul(missing.len() as u64);
        ensure!(
            bytes <= room,
            "the volume has no room for its WAL. Raise spec.storage.size, or start its consumer"
        );
        for path in missing {
            ensure!(self.download(primary, &path).await?, "the primary has removed some of its WAL");
        }
        Ok(())
    }

    async fn download(&self, primary: &impl FileSource, path: &str) -> anyhow::Result<bool> {
        let (target, partial) = (self.dir.join(path), self.dir.join("partial"));
        tokio::fs::create_dir_all(target.parent().unwrap_or(&self.dir)).await?;
        // An abandoned download may still be writing to the last one.
        if_present(tokio::fs::remove_file(&partial).await)?;
        let mut file = tokio::fs::File::create(&partial).await?;
        let exists = primary.download(path, &mut file).await?;
        if exists {
            file.sync_all().await?;
            tokio::fs::rename(partial, target).await?;
        }
        Ok(exists)
    }

    /// Returns the work of moving it all into the PGDATA of a stopped PostgreSQL.
    pub fn take(&self) -> Option<impl FnOnce(&Path) -> anyhow::Result<()> + use<>> {
        let (dir, changes) = (self.dir.clone(), std::mem::take(&mut *self.changes.lock()));
        (!changes.is_empty()).then_some(move |data: &Path| {
            for name in &changes.removals {
                state_file::remove(data, name)?;
            }
            for subdir in [WAL, SNAPSHOTS, MAPPINGS].into_iter().filter(|subdir| dir.join(subdir).exists()) {
                for entry in fs::read_dir(dir.join(subdir))? {
                    let entry = entry?;
                    let target = data.join(subdir).join(entry.file_name());
                    // Replay has written the standby's own, and may have added to it since the download.
                    let length = entry.metadata()?.len();
                    if !fs::metadata(&target).is_ok_and(|own| own.len() >= length) {
                        fs::rename(entry.path(), target)?;
                    }
                }
                volume::sync(&data.join(subdir))?;
            }
            changes.slots.into_values().try_for_each(|staged| staged.state.install(data))
        })
    }
}

async fn list(primary: &impl FileSource, subdir: &str) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    primary.download(&format!("{subdir}/"), &mut names).await?;
    let is_file_name = |name: &&str| !name.starts_with('.') && !name.contains('/');
    Ok(String::from_utf8_lossy(&names).lines().filter(is_file_name).map(str::to_owned).collect())
}

/// Call before each start. A failure leaves the slots to be staged again, and never stops the start.
pub async fn install_staged_slots(postgres: &Postgres) {
    let slots = &postgres.logical_slots;
    slots.restart.send_replace(false);
    let names: Vec<_> = slots.staging.changes.lock().slots.keys().cloned().collect();
    let Some(install) = slots.staging.take() else { return };
    tracing::info!(?names, "installing logical slots");
    let installed = postgres.on_disk(move |data, _| install(data));
    if let Err(error) = installed.await.context("cannot install logical slots") {
        tracing::warn!("{error:#}");
    }
}
