//! Private files and directories, and those that may be absent.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// Replaces a file unless it is already right, and says whether it did.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<bool> {
    // `fsGroup` opens files up at each mount, and PostgreSQL refuses a key that its group can read.
    let private = fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o077 == 0);
    if private && fs::read(path).is_ok_and(|held| held == content) {
        return Ok(false);
    }
    let partial = path.with_extension("partial");
    remove(&partial)?;
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial)?.write_all(content)?;
    fs::rename(&partial, path)?;
    Ok(true)
}

pub fn create_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn remove(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path)).map(drop)
}

pub fn remove_dir(path: &Path) -> io::Result<()> {
    if_present(fs::remove_dir_all(path)).map(drop)
}

/// `None` if the file does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
