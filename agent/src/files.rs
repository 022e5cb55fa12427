//! Small files that hold keys, passwords or settings.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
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

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
