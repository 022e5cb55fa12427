//! Gives a directory the names and sizes that a backup's indexes list, and sorts their runs by pack. It blocks.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File, FileType},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

use super::{
    CONTROL_FILE, LABEL_FILE,
    index::{Index, Line, Run},
    unpack::{UnpackError, at},
    walk::MANIFEST_FILE,
};
use crate::{Error, names::series};

/// A file is written in no order, so room for a large one is taken at once.
const ALLOCATED_FROM: u64 = 1 << 20;

pub struct Tree {
    root: PathBuf,
    /// From the root down: each directory, with what it held that no index has listed yet.
    open: Vec<(PathBuf, HashMap<OsString, FileType>)>,
    /// The last file, its size, how far its runs have come, and whether it was there before.
    file: (Arc<Path>, u64, u64, bool),
    /// For each attempt, the pack that its runs have come to.
    jobs: HashMap<String, Job>,
    last_files: usize,
}

/// What is wanted of one pack.
pub struct Job {
    pub pack: Arc<str>,
    /// Each with whether its file was there before.
    pub runs: Vec<(Run, bool)>,
}

impl Tree {
    pub fn new(root: &Path) -> Result<Self, UnpackError> {
        // Without it, PostgreSQL cannot be started on what is half restored.
        let control = root.join(CONTROL_FILE);
        if control.symlink_metadata().is_ok() && !root.join("global").is_symlink() {
            fs::remove_file(&control).map_err(at(&control))?;
        }
        let (open, file) = (vec![(PathBuf::new(), listing(root)?)], (Path::new("").into(), 0, 0, false));
        Ok(Self { root: root.to_owned(), open, file, jobs: HashMap::new(), last_files: 0 })
    }

    /// Indexes come in their order. Returns the jobs that are complete.
    pub fn add(&mut self, object: &str, index: Index) -> Result<Vec<Job>, UnpackError> {
        let misplaced =
            |path: &Path| Error::damaged(object, format!("{path:?} is out of place, or incomplete"));
        let mut complete = Vec::new();
        for line in index.lines {
            let (file, size, reached, existed) = &mut self.file;
            match line {
                Line::Run(run)
                    if run.path == *file && run.offset == *reached && run.offset + run.length <= *size =>
                {
                    *reached += run.length;
                    let new = || Job { pack: run.pack.clone(), runs: Vec::new() };
                    let job = self.jobs.entry(series(&run.pack).to_owned()).or_insert_with(new);
                    if job.pack != run.pack {
                        complete.push(std::mem::replace(job, new()));
                    }
                    job.runs.push((run, *existed));
                }
                Line::Run(run) => return Err(misplaced(&run.path).into()),
                _ if reached < size => return Err(misplaced(file).into()),
                Line::Directory(path) => {
                    let found = self.enter(&path)?.ok_or_else(|| misplaced(&path))?;
                    self.directory(path, found)?;
                }
                Line::File { path, size } => {
                    let is_control = path.as_os_str() == CONTROL_FILE && self.is_directory("global");
                    let found =
                        if is_control { None } else { self.enter(&path)?.ok_or_else(|| misplaced(&path))? };
                    self.last_files += usize::from(
                        [CONTROL_FILE, LABEL_FILE, MANIFEST_FILE].iter().any(|it| path.as_os_str() == *it),
                    );
                    let real = self.root.join(&path);
                    self.file = (path, size, 0, prepare_file(&real, size, found).map_err(at(&real))?);
                }
            }
        }
        Ok(complete)
    }

    /// After the last index, which is `object`.
    pub fn finish(&mut self, object: &str) -> Result<Vec<Job>, UnpackError> {
        if self.last_files != 3 || self.file.2 < self.file.1 {
            return Err(Error::damaged(object, "the backup does not end with it").into());
        }
        while !self.open.is_empty() {
            self.leave()?;
        }
        Ok(std::mem::take(&mut self.jobs).into_values().collect())
    }

    fn is_directory(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    /// Goes up to the path's parent, and returns what is there under its name. `None` if no index has listed the
    /// parent, which could then be a link out of the root.
    fn enter(&mut self, path: &Path) -> Result<Option<Option<FileType>>, UnpackError> {
        let Some(depth) = self.open.iter().rposition(|(dir, _)| Some(&**dir) == path.parent()) else {
            return Ok(None);
        };
        while self.open.len() > depth + 1 {
            self.leave()?;
        }
        Ok(Some(path.file_name().and_then(|name| self.open[depth].1.remove(name))))
    }

    fn leave(&mut self) -> Result<(), UnpackError> {
        let Some((dir, unlisted)) = self.open.pop() else { return Ok(()) };
        for (name, kind) in unlisted {
            let path = self.root.join(&dir).join(name);
            remove(&path, kind).map_err(at(&path))?;
        }
        Ok(())
    }

    fn directory(&mut self, path: PathBuf, found: Option<FileType>) -> Result<(), UnpackError> {
        let real = self.root.join(&path);
        let held = if found.is_some_and(|kind| kind.is_dir()) {
            listing(&real)?
        } else {
            found.map_or(Ok(()), |kind| remove(&real, kind)).map_err(at(&real))?;
            fs::DirBuilder::new().mode(0o700).create(&real).map_err(at(&real))?;
            HashMap::new()
        };
        self.open.push((path, held));
        Ok(())
    }
}

fn listing(dir: &Path) -> Result<HashMap<OsString, FileType>, UnpackError> {
    let entry = |entry: io::Result<fs::DirEntry>| entry.and_then(|it| Ok((it.file_name(), it.file_type()?)));
    fs::read_dir(dir).and_then(|entries| entries.map(entry).collect()).map_err(at(dir))
}

fn remove(path: &Path, kind: FileType) -> io::Result<()> {
    if kind.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// Returns whether it was there. A small new file is left to the worker that writes it.
fn prepare_file(path: &Path, size: u64, found: Option<FileType>) -> io::Result<bool> {
    if found.is_some_and(|kind| kind.is_file()) {
        if fs::metadata(path)?.len() != size {
            open_file(path)?.set_len(size)?;
        }
        return Ok(true);
    }
    found.map_or(Ok(()), |kind| remove(path, kind))?;
    if size == 0 {
        open_file(path)?;
    } else if size >= ALLOCATED_FROM {
        match fallocate(open_file(path)?, FallocateFlags::empty(), 0, size) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(false)
}

pub fn open_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}
