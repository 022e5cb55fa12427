//! Writes the rendered files, in the pod's `emptyDir`.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
    time::SystemTime,
};

use pgkeel_common::agent::keys;

use super::conf::{self, Inputs};
use crate::setup::Setup;

#[derive(Default)]
pub struct Files {
    settings: String,
    pub generation: u64,
}

impl Files {
    /// Brings every file up to date. The generation rises if any changed.
    pub fn write(&mut self, inputs: &Inputs, setup: &Setup) -> io::Result<()> {
        let write = |name, content: &str| write_private(&inputs.dir.join(name), content.as_bytes());
        // First, so that a fence holds even when nothing can be written.
        if inputs.mode.source.is_none() {
            remove(&inputs.dir.join(conf::STREAM_KEY))?;
        }
        let theirs =
            setup.config.server_certificate.as_ref().filter(|theirs| theirs.is_usable(SystemTime::now()));
        let (certificate, key) = match theirs {
            Some(theirs) => (&theirs.chain, &theirs.key),
            None => (&setup.server.certificate, &setup.server.key),
        };
        let server_authorities = setup.authorities.clone() + theirs.map_or("", |theirs| &theirs.authorities);
        let mut changed = false;
        for (name, content) in [
            (keys::CA, setup.authorities.as_str()),
            (conf::SERVER_AUTHORITIES, &server_authorities),
            (keys::SERVER_CERT, certificate),
            (keys::SERVER_KEY, key),
            (keys::PEER_CERT, &setup.peer.certificate),
            (keys::PEER_KEY, &setup.peer.key),
            (conf::HBA_FILE, &inputs.hba()),
            (conf::IDENT_FILE, &inputs.ident()),
        ] {
            changed |= write(name, content)?;
        }
        let settings = inputs.settings();
        if changed || settings != self.settings {
            let generation = conf::setting(conf::GENERATION, &(self.generation + 1).to_string());
            self.settings.clear();
            write(conf::SETTINGS_FILE, &format!("{settings}{generation}"))?;
            *self = Self { settings, generation: self.generation + 1 };
        }
        if inputs.mode.source.is_some() {
            write(conf::STREAM_KEY, &setup.peer.key)?;
        }
        Ok(())
    }
}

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

/// Its settings would override ours, the list included, and it can only be turned off from version 17.
/// Says whether there were any.
pub fn undo_alter_system(data: &Path) -> io::Result<bool> {
    let path = data.join("postgresql.auto.conf");
    let is_empty = fs::metadata(&path).is_ok_and(|file| file.len() == 0);
    if is_empty { Ok(false) } else { fs::write(path, "").map(|()| true) }
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
