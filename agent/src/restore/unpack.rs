//! Unpacks a base backup. It holds only files and directories, so that no link can lead out of PGDATA.

use std::{
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use pgkeel_repository::WriteBehind;
use tar::EntryType;

use super::{
    damage::Damage,
    workspace::{cannot_write, create_file},
};
use crate::files;

const BUFFER_BYTES: usize = 256 << 10;
/// `pg_control` and the manifest come last, so a tar that ends early lacks them.
const NEEDED: [&str; 4] = ["backup_label", "PG_VERSION", "global/pg_control", "backup_manifest"];

pub fn unpack(object: &str, tar: &mut dyn Read, data: &Path) -> anyhow::Result<()> {
    let damaged = |cause: String| anyhow::Error::from(Damage(format!("{object} is damaged: {cause}")));
    let unreadable = |error: io::Error| damaged(error.to_string());
    let (mut archive, mut buffer) = (tar::Archive::new(tar), vec![0; BUFFER_BYTES]);
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let name = entry.path().map_err(unreadable)?.into_owned();
        let path = within(data, &name).ok_or_else(|| damaged(format!("{name:?} lies outside PGDATA")))?;
        let unwritable = |error| cannot_write(&path, error);
        match entry.header().entry_type() {
            EntryType::Directory => files::create_dir(&path).map_err(unwritable)?,
            EntryType::Regular => {
                let (mut file, mut written) = (WriteBehind::new(create_file(&path).map_err(unwritable)?), 0);
                while let bytes @ 1.. = entry.read(&mut buffer).map_err(unreadable)? {
                    file.write(&buffer[..bytes], written).map_err(unwritable)?;
                    written += bytes as u64;
                }
                if written != entry.size() {
                    return Err(damaged(format!("it ends within {name:?}")));
                }
            }
            _ => return Err(damaged(format!("{name:?} is neither a file nor a folder"))),
        }
    }
    // The checksum comes after the tar's end.
    io::copy(archive.into_inner(), &mut io::sink()).map_err(unreadable)?;
    match NEEDED.iter().find(|name| !data.join(name).is_file()) {
        Some(name) => Err(damaged(format!("it lacks {name}"))),
        None => Ok(()),
    }
}

fn within(data: &Path, name: &Path) -> Option<PathBuf> {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    name.components().all(is_plain).then(|| data.join(name))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    fn tar_with(name: &str, kind: EntryType) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        let files = NEEDED.map(|name| (name, EntryType::Regular));
        for (name, kind) in [("./global/", EntryType::Directory), (name, kind)].into_iter().chain(files) {
            let content: &[u8] = if kind == EntryType::Regular { b"content" } else { b"" };
            let mut header = tar::Header::new_ustar();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o777);
            header.set_size(content.len() as u64);
            header.set_cksum();
            tar.append(&header, content).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn refusal(tar: &[u8]) -> String {
        let dir = tempfile::tempdir().unwrap();
        let data = dir.path().join("data");
        let error = unpack("base.tar.zst", &mut &*tar, &data).unwrap_err();
        assert!(error.is::<Damage>() && fs::read_dir(&dir).unwrap().count() == 1, "{error}");
        error.to_string()
    }

    #[test]
    fn files_arrive_with_modes_that_postgres_accepts() {
        let dir = tempfile::tempdir().unwrap();
        unpack("tar", &mut tar_with("global/1262", EntryType::Regular).as_slice(), dir.path()).unwrap();
        let mode = |name| dir.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(fs::read(dir.path().join("global/1262")).unwrap(), b"content");
        assert_eq!((mode("global"), mode("global/1262")), (0o700, 0o600));
    }

    #[test]
    fn nothing_lands_outside_pgdata() {
        assert!(refusal(&tar_with("global/../../x", EntryType::Regular)).contains("outside PGDATA"));
        assert_eq!(within(Path::new("/data"), Path::new("/x")), None);
        for link in [EntryType::Symlink, EntryType::Link] {
            assert!(refusal(&tar_with("global/x", link)).contains("neither a file nor a folder"));
        }
    }

    #[test]
    fn a_tar_that_ends_early_is_refused_wherever_it_is_cut() {
        let tar = tar_with("global/1262", EntryType::Regular);
        assert!(refusal(&tar[..1027]).contains("ends within"));
        assert!(refusal(&tar[..1536]).contains("lacks backup_label"));
    }
}
