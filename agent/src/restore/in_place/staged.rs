//! The restored copy on the volume. Wherever an agent is killed, the next one finds either the old data or the new.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use pgkeel_common::agent::FORMAT;
use pgkeel_protocol::{Data, Stored, SystemId};
use serde::{Deserialize, Serialize};

use crate::{
    files,
    postgres::layout::tablespaces,
    volume::{self, Volume},
};

const COPY: &str = "data";
/// Holds the old PGDATA, until the restored data serves. It shows that the switch is in the leader record.
const REPLACED: &str = "replaced";
const NOTE: &str = "complete.json";

/// It is written once the copy is complete and durable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub version: u32,
    /// The PgOperation's.
    pub uid: String,
    pub replaces: SystemId,
    pub system: SystemId,
}

#[derive(Clone)]
pub struct Staged {
    dir: PathBuf,
    data: PathBuf,
}

impl Staged {
    pub fn on(volume: &Volume, data: &Path) -> Self {
        Self { dir: volume.own_file(volume::RESTORE), data: data.to_owned() }
    }

    pub(super) fn copy(&self) -> PathBuf {
        self.dir.join(COPY)
    }

    fn old(&self) -> PathBuf {
        self.dir.join(REPLACED).join(COPY)
    }

    pub(super) fn note(&self) -> Option<Note> {
        let note: Note = serde_json::from_slice(&fs::read(self.dir.join(NOTE)).ok()?).ok()?;
        (note.version <= FORMAT).then_some(note)
    }

    pub(super) fn complete(&self, note: &Note) -> anyhow::Result<()> {
        volume::replace_durably(&self.dir.join(NOTE), &serde_json::to_vec(note)?)?;
        Ok(self.dir.parent().map_or(Ok(()), volume::sync)?)
    }

    /// The note goes first, so that what is half removed is never taken for complete.
    pub(super) fn discard(&self) -> io::Result<()> {
        if files::if_present(fs::remove_file(self.dir.join(NOTE)))?.is_some() {
            volume::sync(&self.dir)?;
        }
        files::remove_dir(&self.dir)
    }

    /// Removes all, unless it is only a copy that was interrupted.
    pub(super) fn keep_partial(&self) -> io::Result<()> {
        let came_further = self.dir.join(NOTE).try_exists()? || self.dir.join(REPLACED).try_exists()?;
        if came_further { self.discard() } else { Ok(()) }
    }

    /// It can be repeated.
    pub(super) fn install(&self) -> anyhow::Result<SystemId> {
        let note = self.note().context("the restored copy is gone")?;
        files::create_dir(&self.dir.join(REPLACED))?;
        volume::sync(&self.dir)?;
        if !self.old().try_exists()? {
            tablespaces::erase_outside(&self.data)?;
            self.rename(&self.data, &self.old())?;
        }
        if self.copy().try_exists()? {
            self.rename(&self.copy(), &self.data)?;
        }
        tablespaces::move_out(&self.data)?;
        Ok(note.system)
    }

    fn rename(&self, from: &Path, to: &Path) -> anyhow::Result<()> {
        fs::rename(from, to)
            .with_context(|| format!("cannot move {} to {}", from.display(), to.display()))?;
        Ok([to, from].into_iter().filter_map(Path::parent).try_for_each(volume::sync)?)
    }

    /// For an agent's start. It ends an installation that was cut short, and keeps the id that the record names.
    pub fn settle(&self, volume: &Volume) -> anyhow::Result<()> {
        let Some(note) = self.note() else { return Ok(()) };
        let stored = volume.load()?.filter(|stored| stored.data == Data::Complete(note.replaces));
        match stored {
            Some(stored) if self.dir.join(REPLACED).try_exists()? => {
                volume.store(&Stored { data: Data::Complete(self.install()?), ..stored })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_protocol::{InstanceId, PvcId};

    use super::*;

    const OLD: SystemId = SystemId(1);
    const NEW: SystemId = SystemId(2);
    const ID: InstanceId = InstanceId { nonce: 7, pvc: PvcId(8) };
    const STORED_NOTE: &str = r#"{"version":1,"uid":"u","replaces":"1","system":"2"}"#;

    /// What PGDATA holds, and what the state says, after `before_crash`, the next start and the tidying.
    fn after(before_crash: fn(&Staged, &Volume)) -> (String, Data) {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path()).unwrap();
        let staged = Staged::on(&volume, &volume.data_dir(17));
        for (dir, content) in [(staged.data.clone(), "old"), (staged.copy(), "new")] {
            fs::create_dir_all(dir.join("pg_tblspc")).unwrap();
            fs::write(dir.join("file"), content).unwrap();
        }
        volume.store(&Stored { id: ID, data: Data::Complete(OLD), ..Stored::default() }).unwrap();
        staged.complete(&serde_json::from_str(STORED_NOTE).unwrap()).unwrap();
        before_crash(&staged, &volume);
        staged.settle(&volume).unwrap();
        staged.discard().unwrap();
        let stored = volume.load().unwrap().unwrap();
        assert!(stored.id == ID && !staged.dir.exists());
        (fs::read_to_string(staged.data.join("file")).unwrap(), stored.data)
    }

    #[test]
    fn an_installation_that_has_not_begun_is_left_to_the_protocol() {
        assert_eq!(after(|_, _| ()), ("old".into(), Data::Complete(OLD)));
    }

    #[test]
    fn one_that_is_killed_after_any_step_is_finished_under_the_same_id() {
        let steps: [fn(&Staged, &Volume); 5] = [
            |staged, _| fs::create_dir(staged.dir.join(REPLACED)).unwrap(),
            |staged, _| {
                fs::create_dir(staged.dir.join(REPLACED)).unwrap();
                fs::rename(&staged.data, staged.old()).unwrap();
            },
            |staged, _| assert_eq!(staged.install().unwrap(), NEW),
            |staged, _| assert_eq!([staged.install().unwrap(), staged.install().unwrap()], [NEW; 2]),
            |staged, volume| {
                let data = Data::Complete(staged.install().unwrap());
                volume.store(&Stored { id: ID, data, ..Stored::default() }).unwrap();
                fs::remove_file(staged.dir.join(NOTE)).unwrap();
            },
        ];
        for before_crash in steps {
            assert_eq!(after(before_crash), ("new".into(), Data::Complete(NEW)));
        }
    }

    #[test]
    fn what_an_earlier_restore_left_does_not_install_the_next_copy() {
        let builds_again = |staged: &Staged, _: &Volume| {
            fs::remove_file(staged.dir.join(NOTE)).unwrap();
            staged.keep_partial().unwrap();
            assert!(staged.copy().exists());
            fs::create_dir(staged.dir.join(REPLACED)).unwrap();
            staged.keep_partial().unwrap();
            fs::create_dir_all(staged.copy()).unwrap();
            staged.complete(&serde_json::from_str(STORED_NOTE).unwrap()).unwrap();
        };
        assert_eq!(after(builds_again), ("old".into(), Data::Complete(OLD)));
    }

    #[test]
    fn a_copy_with_no_note_or_one_of_a_later_release_is_never_installed() {
        let refuses = |staged: &Staged, _: &Volume| {
            fs::write(staged.dir.join(NOTE), STORED_NOTE.replace(":1,", ":2,")).unwrap();
            assert!(staged.install().is_err());
            fs::remove_file(staged.dir.join(NOTE)).unwrap();
            assert!(staged.install().is_err());
        };
        assert_eq!(after(refuses), ("old".into(), Data::Complete(OLD)));
    }
}
