//! What a base backup holds of PGDATA, in the order of its paths. The rules are those of `pg_basebackup`.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

/// It is copied last, since on a standby it says how far recovery must go.
pub const CONTROL_FILE: &str = "global/pg_control";
pub const LABEL_FILE: &str = "backup_label";
pub const MANIFEST_FILE: &str = "backup_manifest";
/// The location of each tablespace by its OID, as JSON.
pub const TABLESPACE_MAP: &str = "pgkeel.tablespace_map";
pub const TABLESPACE_LINKS: &str = "pg_tblspc";

/// PostgreSQL empties or rebuilds these when it starts. WAL comes from the archive.
const EMPTIED: [&str; 10] = [
    "pg_dynshmem",
    "pg_notify",
    "pg_replslot",
    "pg_serial",
    "pg_snapshots",
    "pg_stat_tmp",
    "pg_subtrans",
    "pg_wal",
    "pg_wal/archive_status",
    "pg_wal/summaries",
];
const LEFT_OUT: [&str; 9] = [
    CONTROL_FILE,
    LABEL_FILE,
    MANIFEST_FILE,
    TABLESPACE_MAP,
    "current_logfiles.tmp",
    "postgresql.auto.conf.tmp",
    "postmaster.opts",
    "postmaster.pid",
    "tablespace_map",
];
const LEFT_OUT_PREFIXES: [&str; 2] = ["pg_internal.init", "pgsql_tmp"];

/// Paths are below PGDATA. A tablespace is a directory in `pg_tblspc`, wherever it really lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Directory(PathBuf),
    File { path: PathBuf, size: u64 },
}

impl Entry {
    pub fn path(&self) -> &Path {
        match self {
            Self::Directory(path) | Self::File { path, .. } => path,
        }
    }
}

/// It blocks, and holds the names of one directory on each level. What vanishes meanwhile is left out.
///
/// Any file but a relation's may be replaced or removed before it is read. Take the size of such a file from
/// [`BlockReader::size`](super::BlockReader::size), and never fill it with zeros: recovery would fail at it.
pub fn walk(data: &Path) -> io::Result<Walk> {
    let data = fs::canonicalize(data)?;
    let major = fs::read_to_string(data.join("PG_VERSION")).map_err(|error| naming(&data, error))?;
    let links =
        names(&data.join(TABLESPACE_LINKS))?.into_iter().map(|it| data.join(TABLESPACE_LINKS).join(it));
    let tablespaces = links.filter(|link| link.is_symlink()).flat_map(fs::canonicalize).collect();
    let mut walk = Walk { data, own_prefix: format!("PG_{}_", major.trim()), tablespaces, open: Vec::new() };
    walk.enter(PathBuf::new())?;
    Ok(walk)
}

pub struct Walk {
    data: PathBuf,
    /// A tablespace's location may hold the directories of other majors, and anything else.
    own_prefix: String,
    /// One that lies inside PGDATA must not be copied twice.
    tablespaces: Vec<PathBuf>,
    open: Vec<(PathBuf, std::vec::IntoIter<OsString>)>,
}

impl Walk {
    fn enter(&mut self, dir: PathBuf) -> io::Result<()> {
        let real = self.data.join(&dir);
        let mut names = names(&real)?;
        if EMPTIED.iter().any(|it| dir == Path::new(it)) {
            names.retain(|name| EMPTIED.iter().any(|it| dir.join(name) == Path::new(it)));
        } else if is_tablespace(&dir) || self.tablespaces.contains(&real) {
            let is_own = |name: &OsString| name.as_encoded_bytes().starts_with(self.own_prefix.as_bytes());
            names.retain(|name| is_own(name) == is_tablespace(&dir));
        } else if holds_relations(&dir) {
            drop_unlogged_and_temporary(&mut names);
        }
        names.sort_unstable();
        self.open.push((dir, names.into_iter()));
        Ok(())
    }

    fn look_at(&mut self, path: PathBuf) -> io::Result<Option<Entry>> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        if LEFT_OUT.iter().any(|it| path.as_os_str() == *it)
            || LEFT_OUT_PREFIXES.iter().any(|it| name.starts_with(it.as_bytes()))
        {
            return Ok(None);
        }
        let real = self.data.join(&path);
        let may_be_link = is_tablespace(&path) || path.as_os_str() == "pg_wal";
        let found = match if may_be_link { fs::metadata(&real) } else { fs::symlink_metadata(&real) } {
            Ok(found) => found,
            // A link that leads nowhere is a tablespace whose volume is missing.
            Err(error) if error.kind() == ErrorKind::NotFound && !real.is_symlink() => return Ok(None),
            Err(error) => return Err(naming(&real, error)),
        };
        if found.is_dir() {
            self.enter(path.clone())?;
            return Ok(Some(Entry::Directory(path)));
        }
        if !found.is_file() {
            tracing::warn!(path = %real.display(), "leaving out what is neither a file nor a directory");
        }
        Ok(found.is_file().then_some(Entry::File { path, size: found.len() }))
    }
}

impl Iterator for Walk {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (dir, names) = self.open.last_mut()?;
            let Some(path) = names.next().map(|name| dir.join(name)) else {
                self.open.pop();
                continue;
            };
            if let Some(entry) = self.look_at(path).transpose() {
                return Some(entry);
            }
        }
    }
}

fn names(dir: &Path) -> io::Result<Vec<OsString>> {
    let read = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| naming(dir, error)),
    }
}

pub(super) fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn is_tablespace(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.as_os_str() == TABLESPACE_LINKS)
}

fn holds_relations(dir: &Path) -> bool {
    let depth = dir.iter().count();
    match dir.iter().next().and_then(|top| top.to_str()) {
        Some("global") => depth == 1,
        Some("base") => depth == 2,
        Some(TABLESPACE_LINKS) => depth == 4,
        _ => false,
    }
}

fn drop_unlogged_and_temporary(names: &mut Vec<OsString>) {
    let init_fork =
        |name: &OsString| RelationFile::named(name.to_str()?).filter(|it| it.is_init).map(|it| it.node);
    let unlogged: HashSet<_> = names.iter().filter_map(init_fork).collect();
    names.retain(|name| {
        let name = name.to_str().unwrap_or_default();
        let temporary = name.strip_prefix('t').and_then(|rest| rest.split_once('_'));
        if temporary.is_some_and(|(backend, rest)| number(backend).and(RelationFile::named(rest)).is_some()) {
            return false;
        }
        RelationFile::named(name).is_none_or(|it| it.is_init || !unlogged.contains(&it.node))
    });
}

/// A file of pages, which replay repairs if it changes while it is read.
#[derive(Clone, Copy)]
pub struct RelationFile {
    node: u32,
    is_init: bool,
    pub(super) segment: u32,
}

impl RelationFile {
    /// `path` is below PGDATA.
    pub fn at(path: &Path) -> Option<Self> {
        Self::named(path.file_name()?.to_str()?).filter(|_| path.parent().is_some_and(holds_relations))
    }

    fn named(name: &str) -> Option<Self> {
        let (name, segment) = name.split_once('.').unwrap_or((name, "0"));
        let (node, fork) = name.split_once('_').unwrap_or((name, "main"));
        let (node, segment) = (number(node)?, number(segment)?);
        ["main", "fsm", "vm", "init"].contains(&fork).then_some(Self {
            node,
            is_init: fork == "init",
            segment,
        })
    }
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn it_leaves_out_what_postgres_rebuilds_and_holds_each_tablespace_once() {
        let root = tempfile::tempdir().unwrap();
        let data = root.path().join("17");
        let kept = [
            "PG_VERSION",
            "base/5/10",
            "base/5/10.1",
            "base/5/11_init",
            "base/5/t1",
            "global/1262",
            "inside/notes",
        ];
        let left_out = [
            "backup_label",
            "base/5/11",
            "base/5/11_vm",
            "base/5/11.1",
            "base/5/pg_internal.init.77",
            "base/5/t3_12.1",
            "base/pgsql_tmp/pgsql_tmp1.0",
            "global/pg_control",
            "pg_replslot/a/state",
            "pg_wal/000000010000000000000001",
            "pg_wal/archive_status/a.done",
            "../fast/PG_16_1/5/20",
        ];
        for path in kept.iter().chain(&left_out).chain(&["../fast/PG_17_2/5/20", "inside/PG_17_2/5/21"]) {
            fs::create_dir_all(data.join(path).parent().unwrap()).unwrap();
            fs::write(data.join(path), "17\n").unwrap();
        }
        fs::create_dir(data.join(TABLESPACE_LINKS)).unwrap();
        symlink(root.path().join("fast"), data.join("pg_tblspc/7")).unwrap();
        symlink(data.join("inside"), data.join("pg_tblspc/8")).unwrap();
        symlink("/etc", data.join("elsewhere")).unwrap();

        let entries: Vec<_> = walk(&data).unwrap().map(Result::unwrap).collect();
        assert!(entries.iter().map(Entry::path).is_sorted());
        assert!(entries.contains(&Entry::Directory("pg_wal/archive_status".into())));
        let files = entries.iter().filter(|it| matches!(it, Entry::File { size: 3, .. }));
        let in_tablespaces = ["pg_tblspc/7/PG_17_2/5/20", "pg_tblspc/8/PG_17_2/5/21"];
        assert_eq!(
            Vec::from_iter(files.map(|it| it.path().to_str().unwrap())),
            [&kept[..], &in_tablespaces].concat()
        );

        fs::remove_dir_all(root.path().join("fast")).unwrap();
        let error = walk(&data).unwrap().find_map(Result::err).unwrap();
        assert!(error.to_string().contains("pg_tblspc/7"), "{error}");
    }
}
