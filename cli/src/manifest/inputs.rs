//! Which files are meant.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

#[derive(Debug, clap::Args)]
pub struct Inputs {
    /// A file or a directory of manifests, or - for standard input. Repeat it for more
    #[arg(short, long, value_name = "FILE", value_delimiter = ',', required_unless_present = "more")]
    filename: Vec<PathBuf>,
    /// More files or directories
    #[arg(value_name = "FILE")]
    more: Vec<PathBuf>,
    /// Read the directories inside directories too
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

impl Inputs {
    pub fn paths(&self) -> Vec<PathBuf> {
        [self.filename.as_slice(), self.more.as_slice()].concat()
    }
}

/// A file that is named is read whatever its extension.
pub fn files(paths: &[PathBuf], recursive: bool) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let name = path.to_string_lossy();
        ensure!(
            !name.starts_with("http://") && !name.starts_with("https://"),
            "URLs are not read. Download the file, or pipe it in with -f -"
        );
        if name == "-" || !path.is_dir() {
            found.push(path.clone());
            continue;
        }
        let before = found.len();
        descend(path, recursive, &mut found).with_context(|| format!("cannot list {name}"))?;
        let hint = if recursive { "" } else { ". With -R, the folders in it are read too" };
        ensure!(found.len() > before, "{name} has no .yaml, .yml or .json file{hint}");
    }
    Ok(found)
}

/// A link to a directory is not followed, so no loop of links can hold it.
fn descend(directory: &Path, recursive: bool, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            if recursive {
                descend(&path, recursive, found)?;
            }
        } else if path.extension().is_some_and(|end| EXTENSIONS.iter().any(|known| end == *known)) {
            found.push(path);
        }
    }
    Ok(())
}
