//! Opens the samples of what releases wrote. Each crate that reads a stored format includes this file.
#![allow(dead_code, reason = "no crate needs all of it")]

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::Value;

pub const FIRST: Release = Release("4afaf1d");

/// The name of its directory.
pub struct Release(&'static str);

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released")
}

/// The names in a folder, sorted.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

impl Release {
    pub fn path(&self, sample: &str) -> PathBuf {
        root().join(self.0).join(sample)
    }

    pub fn text(&self, sample: &str) -> String {
        fs::read_to_string(self.path(sample)).unwrap_or_else(|error| panic!("{sample}: {error}"))
    }

    /// Reads every sample in a folder, and asserts that writing it again loses nothing. Gives them by name.
    pub fn open<T: Serialize>(&self, folder: &str, read: impl Fn(&str) -> T) -> BTreeMap<String, T> {
        self.open_with(folder, read, |value| serde_json::to_string(value).unwrap())
    }

    /// `write` must start from nothing: a writer that keeps unknown fields would hide one that was not read.
    pub fn open_with<T>(
        &self,
        folder: &str,
        read: impl Fn(&str) -> T,
        write: impl Fn(&T) -> String,
    ) -> BTreeMap<String, T> {
        let open = |name: String| {
            let sample = format!("{folder}/{name}");
            // A failed test shows this, and so names the sample that could not be read.
            println!("reading {sample}");
            let value = read(&self.text(&sample));
            self.assert_kept(&sample, &write(&value));
            (name.trim_end_matches(".json").to_owned(), value)
        };
        names(&self.path(folder)).into_iter().map(open).collect()
    }

    /// Later releases may add fields.
    pub fn assert_kept(&self, sample: &str, written: &str) {
        println!("{sample} is written as {written}");
        let [stored, written] = [&self.text(sample), written].map(|text| serde_json::from_str(text).unwrap());
        assert_holds(&written, &stored, sample);
    }
}

/// Asserts that `whole` has every field of `part`, with the same value.
fn assert_holds(whole: &Value, part: &Value, place: &str) {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            for (key, part) in part {
                let place = format!("{place}: {key}");
                assert_holds(whole.get(key).unwrap_or_else(|| panic!("{place} is lost")), part, &place);
            }
        }
        (Value::Array(whole), Value::Array(part)) if whole.len() == part.len() => {
            whole.iter().zip(part).for_each(|(whole, part)| assert_holds(whole, part, place));
        }
        _ => assert_eq!(whole, part, "{place}"),
    }
}
