//! A clone that is not in place yet. It stays on the volume between attempts, and each goes on from what it holds.

use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf};

use walkdir::WalkDir;

use crate::{
    files::{self, if_present},
    postgres::layout::history::WalDir,
    volume::{self, Volume},
};

const DIR: &str = "clone";
/// The clone has turned to the primary, and an older backup must not overwrite what came from there. It holds the cause.
const FROM_PRIMARY: &str = "from-primary";

#[derive(Clone)]
pub struct PartialClone(pub PathBuf);

impl PartialClone {
    pub fn of(volume: &Volume) -> Self {
        Self(volume.own_file(DIR))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// The future PGDATA.
    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    /// The WAL that has come from the repository.
    pub fn archived_wal(&self) -> PathBuf {
        self.0.join("wal")
    }

    /// The space that it takes.
    pub fn bytes(&self) -> u64 {
        let found = WalkDir::new(&self.0).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        found.map(|it| it.blocks() * 512).sum()
    }

    /// Why an earlier attempt has turned to the primary, if one has. The cause may be empty.
    pub fn cause_for_primary(&self) -> io::Result<Option<String>> {
        if_present(fs::read_to_string(self.0.join(FROM_PRIMARY)))
    }

    pub fn turn_to_primary(&self, cause: &str) -> io::Result<()> {
        files::remove_dir(&self.archived_wal())?;
        // The repository may have filled the volume.
        files::remove_dir(&WalDir::of(&self.data()).0)?;
        files::create_dir(&self.0)?;
        volume::replace_durably(&self.0.join(FROM_PRIMARY), cause.as_bytes())
    }

    /// The next attempt chooses its source again.
    pub fn turn_from_primary(&self) -> io::Result<()> {
        files::remove(&self.0.join(FROM_PRIMARY))
    }

    /// After it has filled the volume. What the source no longer has is removed only when a transfer comes to it, so
    /// a clone that is larger than its source might never get there.
    pub fn make_room(&self, source_bytes: u64) -> io::Result<()> {
        files::remove_dir(&WalDir::of(&self.data()).0)?;
        if self.bytes() > source_bytes { self.remove() } else { Ok(()) }
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(&self.0)?)?)
    }

    pub fn remove(&self) -> io::Result<()> {
        files::remove_dir(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_a_full_volume_it_gives_up_its_wal_and_its_data_only_if_the_source_has_less() {
        let root = tempfile::tempdir().unwrap();
        let partial = PartialClone(root.path().join(DIR));
        let (table, segment) = (partial.data().join("table"), partial.data().join("pg_wal/segment"));
        files::create_dir(segment.parent().unwrap()).unwrap();
        for path in [&table, &segment] {
            fs::write(path, vec![1; 1 << 20]).unwrap();
        }
        partial.make_room(3 << 19).unwrap();
        assert!(table.exists() && !segment.exists());
        partial.make_room(1 << 19).unwrap();
        assert!(!partial.exists());
    }
}
