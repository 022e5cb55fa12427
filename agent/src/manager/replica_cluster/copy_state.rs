//! The file in which an instance of a standby cluster keeps its [`CopyState`].

use std::{fs, io};

use pgkeel_protocol::replica_cluster::{CopyState, Fault};
use serde::{Deserialize, Serialize};

use crate::volume::{self, Volume};

const FILE: &str = "standby.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct CopyStateFile {
    version: u32,
    #[serde(flatten)]
    state: CopyState,
}

/// A file that cannot be read may have recorded a divergence, so it counts as one.
pub fn load(volume: &Volume) -> CopyState {
    let file = match fs::read(volume.own_file(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return CopyState::default(),
        text => text.ok().and_then(|text| serde_json::from_slice::<CopyStateFile>(&text).ok()),
    };
    file.filter(|file| file.version <= VERSION).map(|file| file.state).unwrap_or_else(|| {
        tracing::error!("cannot read {FILE}, so the copy counts as diverged");
        CopyState { fault: Some(Fault::RolledBack), ..CopyState::default() }
    })
}

pub fn store(volume: &Volume, state: &CopyState) -> io::Result<()> {
    let file = CopyStateFile { version: VERSION, state: state.clone() };
    volume::replace_durably(&volume.own_file(FILE), &serde_json::to_vec(&file)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_state_opens_and_an_unreadable_one_is_not_taken_for_none() {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path()).unwrap();
        assert_eq!(load(&volume), CopyState::default());
        let state = CopyState { rebuilds: 2, fault: Some(Fault::WalGone), source: Some("old:5432".into()) };
        store(&volume, &state).unwrap();
        let sample = r#"{"version":1,"rebuilds":2,"fault":"WalGone","source":"old:5432"}"#;
        assert_eq!(fs::read_to_string(volume.own_file(FILE)).unwrap(), sample);
        assert_eq!(load(&volume), state);
        for text in ["{", r#"{"version":2}"#] {
            fs::write(volume.own_file(FILE), text).unwrap();
            assert!(load(&volume).has_diverged(), "{text}");
        }
    }
}
