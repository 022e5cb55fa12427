//! What a volume remembers of an upgrade. It is written before anything else changes, and removed last.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use pgkeel_common::agent::FORMAT;
use pgkeel_protocol::SystemId;
use serde::{Deserialize, Serialize};

use super::toolchain::EXTENSIONS_SCRIPT;
use crate::{
    files,
    volume::{self, Volume},
};

const FILE: &str = "upgrade.json";
/// A data directory is moved here first, so that none is ever half there.
const DISCARDED: &str = "discarded";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub version: u32,
    pub from: u32,
    pub to: u32,
    pub old: SystemId,
    /// Set once the new data is complete and durable.
    pub new: Option<SystemId>,
    pub failures: u32,
}

impl Marker {
    pub fn load(volume: &Volume) -> anyhow::Result<Option<Self>> {
        let path = volume.own_file(FILE);
        let Some(text) = files::if_present(fs::read(&path))? else { return Ok(None) };
        let marker: Self =
            serde_json::from_slice(&text).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(marker.version <= FORMAT, "{} has format {}. Upgrade pgkeel", path.display(), marker.version);
        Ok(Some(marker))
    }

    pub fn store(&self, volume: &Volume) -> anyhow::Result<()> {
        Ok(volume::replace_durably(&volume.own_file(FILE), &serde_json::to_vec(self)?)?)
    }

    pub fn remove(volume: &Volume) -> io::Result<()> {
        files::remove(&volume.own_file(FILE))?;
        volume::sync(&volume.own_file("."))
    }

    /// `pg_upgrade` renames this file, so that the old server cannot start.
    fn disabled_control(&self, volume: &Volume) -> io::Result<Option<PathBuf>> {
        let control = volume.data_dir(self.from).join("global/pg_control");
        Ok((!control.try_exists()?).then(|| control.with_extension("old")))
    }

    /// The new data, if the old cannot have changed since it was made.
    pub fn ready(&self, volume: &Volume) -> Option<SystemId> {
        self.new.filter(|_| self.disabled_control(volume).ok().flatten().is_some_and(|it| it.exists()))
    }

    /// Makes the old data usable again. The two share their files, so the new must never have been served.
    pub fn undo(&self, volume: &Volume) -> io::Result<()> {
        if let Some(disabled) = self.disabled_control(volume)? {
            fs::rename(&disabled, disabled.with_extension(""))?;
            volume::sync(&volume.data_dir(self.from).join("global"))?;
        }
        files::remove(&volume.own_file(EXTENSIONS_SCRIPT))?;
        discard(volume, self.to)
    }

    /// Ends an upgrade that was committed.
    pub fn retire(&self, volume: &Volume, in_use: u32) -> io::Result<()> {
        if self.from < in_use {
            discard(volume, self.from)?;
        }
        Self::remove(volume)
    }
}

pub fn discard(volume: &Volume, major: u32) -> io::Result<()> {
    erase_discarded(volume)?;
    let data = volume.data_dir(major);
    if data.try_exists()? {
        fs::rename(&data, volume.own_file(DISCARDED))?;
        data.parent().map_or(Ok(()), volume::sync)?;
    }
    erase_discarded(volume)
}

pub fn erase_discarded(volume: &Volume) -> io::Result<()> {
    files::remove_dir(&volume.own_file(DISCARDED))
}

/// Held by the old image's container, whose server could otherwise outlast the lock on the volume. `None` if taken.
pub fn lock(root: &Path) -> io::Result<Option<File>> {
    let own = root.join(volume::OWN);
    fs::create_dir_all(&own)?;
    let file = File::create(own.join("upgrade.lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::released::FIRST;

    const NEW: SystemId = SystemId(7725564749228761106);

    #[test]
    fn released_notes_of_upgrades_open_whole() {
        let dir = tempfile::tempdir().unwrap();
        let (volume, path) = (Volume::open(dir.path()).unwrap(), dir.path().join("pgkeel/upgrade.json"));
        let read = |text: &str| {
            fs::write(&path, text).unwrap();
            Marker::load(&volume).unwrap().unwrap()
        };
        let notes = FIRST.open_with("upgrade-note", read, |marker| {
            fs::remove_file(&path).unwrap();
            marker.store(&volume).unwrap();
            fs::read_to_string(&path).unwrap()
        });
        let old = SystemId(7725564611808698386);
        let converted = Marker { version: 1, from: 17, to: 18, old, new: Some(NEW), failures: 0 };
        assert_eq!(
            (notes["converted"], notes["begun"]),
            (converted, Marker { new: None, failures: 2, ..converted })
        );
    }

    #[test]
    fn undoing_brings_the_old_data_back_and_can_be_repeated() {
        let dir = tempfile::tempdir().unwrap();
        let (volume, path) = (Volume::open(dir.path()).unwrap(), |name: &str| dir.path().join(name));
        for file in ["17/global/pg_control.old", "17/base/table", "18/base/PG_VERSION"] {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), file).unwrap();
        }
        fs::hard_link(path("17/base/table"), path("18/base/table")).unwrap();
        fs::write(path("pgkeel/upgrade.json"), FIRST.text("upgrade-note/converted.json")).unwrap();
        let marker = Marker::load(&volume).unwrap().unwrap();
        assert_eq!(marker.ready(&volume), Some(NEW));
        for _ in 0..2 {
            marker.undo(&volume).unwrap();
            assert!(
                path("17/global/pg_control").exists()
                    && path("17/base/table").exists()
                    && !path("18").exists()
            );
            assert_eq!(marker.ready(&volume), None);
        }
    }
}
