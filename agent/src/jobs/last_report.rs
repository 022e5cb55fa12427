//! The last report of a job or a backup, kept on the volume so that it outlasts the agent.

use std::fs;

use anyhow::Context;
use pgkeel_common::agent::FORMAT;
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::spawn_blocking;

use crate::volume::{self, Volume};

/// `None` if there is none, or it cannot be read.
pub fn read<T: DeserializeOwned>(volume: &Volume, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(volume.own_file(name)).ok()?).ok()
}

pub async fn write(volume: &Volume, name: &str, report: &impl Serialize) -> anyhow::Result<()> {
    let mut note = serde_json::to_value(report)?;
    note.as_object_mut().context("a report must be an object")?.insert("version".into(), FORMAT.into());
    let (path, text) = (volume.own_file(name), serde_json::to_vec(&note)?);
    let written = spawn_blocking(move || volume::replace_durably(&path, &text)).await?;
    written.context("cannot write to the volume. If it is full, raise spec.storage.size")
}

/// Opens a directory of released notes. `stored_as` is where the release kept them, and `name` where we do.
#[cfg(test)]
pub fn released<T: DeserializeOwned + Serialize>(
    folder: &str,
    stored_as: &str,
    name: &str,
) -> std::collections::BTreeMap<String, T> {
    let dir = tempfile::tempdir().unwrap();
    let (volume, path) = (Volume::open(dir.path()).unwrap(), dir.path().join(stored_as));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let open = |text: &str| {
        fs::write(&path, text).unwrap();
        read(&volume, name).unwrap()
    };
    crate::released::FIRST.open_with(folder, open, |report| {
        fs::remove_file(&path).unwrap();
        runtime.block_on(write(&volume, name, report)).unwrap();
        fs::read_to_string(&path).unwrap()
    })
}
