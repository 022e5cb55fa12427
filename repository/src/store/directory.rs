//! A repository on a volume. `object_store` writes it, but hides the `NAME#1` files that a killed writer
//! leaves, and does not flush a removal, so those parts are here.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use object_store::local::LocalFileSystem;

use super::{Entry, Store, explain};
use crate::{Error, Result};

pub fn open(root: PathBuf) -> Result<Store> {
    let place = format!("the folder {}", root.display());
    // Creating it would hide a volume that is not mounted.
    let found = unless_gone(fs::metadata(&root)).map_err(|error| explain::disk(&place, &error))?;
    if !found.is_some_and(|found| found.is_dir()) {
        return Err(Error::NoDirectory { place });
    }
    let files =
        LocalFileSystem::new_with_prefix(&root).map_err(|error| explain::request(&place, "", &error))?;
    Ok(Store { root: Some(root), ..Store::new(Arc::new(files.with_fsync(true)), &place) })
}

pub fn list(dir: &Path) -> io::Result<Vec<Entry>> {
    // A directory is read in no order, so of two new segments it may show only the later: a false gap.
    // A first pass finds the last name, and the second leaves out whatever came after it.
    let last = children(dir)?.iter().map(fs::DirEntry::file_name).max();
    let mut entries = Vec::new();
    for child in children(dir)?.into_iter().filter(|child| Some(child.file_name()) <= last) {
        let Ok(name) = child.file_name().into_string() else { continue };
        let Some(found) = unless_gone(fs::metadata(child.path()))? else { continue };
        if found.is_dir() {
            let below = list(&child.path())?.into_iter();
            entries.extend(below.map(|entry| Entry { path: format!("{name}/{}", entry.path), ..entry }));
        } else {
            let modified = Timestamp::try_from(found.modified()?).map_err(io::Error::other)?;
            entries.push(Entry { path: name, modified, size: found.len() });
        }
    }
    Ok(entries)
}

fn children(dir: &Path) -> io::Result<Vec<fs::DirEntry>> {
    unless_gone(fs::read_dir(dir))?.into_iter().flatten().collect()
}

/// The objects must share a directory.
pub fn remove(root: &Path, objects: &[String]) -> io::Result<()> {
    for object in objects {
        unless_gone(fs::remove_file(root.join(object)))?;
    }
    objects.last().map_or(Ok(()), |object| sync_parent(&root.join(object)))
}

pub fn remove_all(dir: &Path) -> io::Result<()> {
    unless_gone(fs::remove_dir_all(dir)).map(drop)
}

pub fn sync_parent(file: &Path) -> io::Result<()> {
    let Some(dir) = file.parent() else { return Ok(()) };
    unless_gone(File::open(dir))?.map_or(Ok(()), |dir| dir.sync_all())
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
