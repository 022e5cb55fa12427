//! Puts a new copy of a standby cluster's source in PGDATA's place. Wherever it is killed, one complete copy is left.

use std::{fs, io, path::Path};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{
    files,
    volume::{self, Volume},
};

/// On the volume: a copy that is not complete yet, or no longer. It may be erased whenever none is being made.
pub const PARTIAL: &str = "copy";
/// The old PGDATA, between two renames. Nothing is erased under this name, so it is always complete.
const ASIDE: &str = "replaced";

/// Afterwards the old data is [`PARTIAL`].
pub fn install(volume: &Volume, data: &Path) -> io::Result<()> {
    let partial = volume.own_file(PARTIAL);
    // Some file systems cannot exchange, and the first copy has nothing to exchange with.
    if renameat_with(CWD, &partial, CWD, data, RenameFlags::EXCHANGE).is_ok() {
        return sync(volume, data);
    }
    in_two_steps(volume, data)
}

fn in_two_steps(volume: &Volume, data: &Path) -> io::Result<()> {
    let moved = files::if_present(fs::rename(data, volume.own_file(ASIDE)))
        .and_then(|_| fs::rename(volume.own_file(PARTIAL), data))
        .and_then(|()| sync(volume, data));
    moved.and(settle(volume, data))
}

/// Ends a swap that was cut short: the old data comes back, unless the new is in its place.
pub fn settle(volume: &Volume, data: &Path) -> io::Result<()> {
    let aside = volume.own_file(ASIDE);
    if !aside.try_exists()? {
        return Ok(());
    }
    if data.try_exists()? {
        remove_partial(volume)?;
        fs::rename(aside, volume.own_file(PARTIAL))?;
    } else {
        fs::rename(aside, data)?;
    }
    sync(volume, data)
}

pub fn remove_partial(volume: &Volume) -> io::Result<()> {
    files::remove_dir(&volume.own_file(PARTIAL))
}

fn sync(volume: &Volume, data: &Path) -> io::Result<()> {
    data.parent().map_or(Ok(()), volume::sync)?;
    volume::sync(&volume.own_file("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What PGDATA holds once `work` and the next start have run on these directories, which must leave no other.
    fn left(folders: &[(&str, &str)], work: fn(&Volume, &Path) -> io::Result<()>) -> String {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path()).unwrap();
        let data = volume.data_dir(17);
        for &(name, content) in folders {
            let folder = if name == "data" { data.clone() } else { volume.own_file(name) };
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("file"), content).unwrap();
        }
        work(&volume, &data).unwrap();
        remove_partial(&volume).unwrap();
        assert!(!volume.own_file(ASIDE).exists() && !volume.own_file(PARTIAL).exists());
        fs::read_to_string(data.join("file")).unwrap()
    }

    #[test]
    fn a_copy_takes_the_place_of_old_data_or_of_none() {
        for work in [install, in_two_steps] {
            assert_eq!(left(&[("data", "old"), (PARTIAL, "new")], work), "new");
            assert_eq!(left(&[(PARTIAL, "new")], work), "new");
        }
    }

    #[test]
    fn a_swap_that_is_killed_after_any_rename_leaves_a_whole_copy() {
        assert_eq!(left(&[("data", "old"), (PARTIAL, "new")], settle), "old");
        assert_eq!(left(&[(ASIDE, "old"), (PARTIAL, "new")], settle), "old");
        assert_eq!(left(&[(ASIDE, "old"), ("data", "new")], settle), "new");
        assert_eq!(left(&[(PARTIAL, "old"), ("data", "new")], settle), "new");
    }
}
