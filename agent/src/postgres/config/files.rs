//! Writes the rendered files, in the pod's `emptyDir`.

use std::{fs, io, path::Path, time::SystemTime};

use pgkeel_common::agent::keys;

use super::Inputs;
use crate::{
    files::{remove, write_private},
    postgres::config,
    setup::Setup,
};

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
            remove(&inputs.dir.join(config::STREAM_KEY))?;
        }
        let theirs =
            setup.config.server_certificate.as_ref().filter(|theirs| theirs.is_usable(SystemTime::now()));
        let (certificate, key) = match theirs {
            Some(theirs) => (&theirs.chain, &theirs.key),
            None => (&setup.server.certificate, &setup.server.key),
        };
        let server_cas = setup.ca_bundle.clone() + theirs.map_or("", |theirs| &theirs.authorities);
        let mut changed = false;
        for (name, content) in [
            (keys::CA, setup.ca_bundle.as_str()),
            (config::SERVER_CA_FILE, &server_cas),
            (keys::SERVER_CERT, certificate),
            (keys::SERVER_KEY, key),
            (keys::PEER_CERT, &setup.peer.certificate),
            (keys::PEER_KEY, &setup.peer.key),
            (config::HBA_FILE, &inputs.hba()),
            (config::IDENT_FILE, &inputs.ident()),
        ] {
            changed |= write(name, content)?;
        }
        let settings = inputs.settings();
        if changed || settings != self.settings {
            let generation = config::setting(config::GENERATION, &(self.generation + 1).to_string());
            self.settings.clear();
            write(config::SETTINGS_FILE, &format!("{settings}{generation}"))?;
            *self = Self { settings, generation: self.generation + 1 };
        }
        if inputs.mode.source.is_some() {
            write(config::STREAM_KEY, &setup.peer.key)?;
        }
        Ok(())
    }
}

/// Its settings would override ours, the list included, and it can only be turned off from version 17.
/// Says whether there were any.
pub fn undo_alter_system(data: &Path) -> io::Result<bool> {
    let path = data.join("postgresql.auto.conf");
    let is_empty = fs::metadata(&path).is_ok_and(|file| file.len() == 0);
    if is_empty { Ok(false) } else { fs::write(path, "").map(|()| true) }
}
