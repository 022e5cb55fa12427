//! Packs of made-up files in a directory. `agent/tests/restore/` has them of a real database.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, symlink},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, atomic::AtomicU64},
};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{agent::backup::Location, api::Method};
use pgkeel_protocol::{Lsn, Timeline};
use proptest::prelude::*;
use tempfile::TempDir;

use super::{index::Index, tree::Tree, walk::MANIFEST_FILE, *};
use crate::{Archive, BackupInfo, Error, Repository, Span};

const LARGE: &str = "base/5/100";
const SPAN: Span = Span { start_lsn: Lsn(1), end_lsn: Lsn(2), timeline: Timeline(1) };

struct Setup {
    root: TempDir,
    archive: Archive,
}

fn noise(seed: &str, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut noise);
    noise
}

/// Every directory and file, but those that a backup adds.
fn content(root: &Path) -> BTreeMap<PathBuf, Option<blake3::Hash>> {
    let (mut found, mut dirs) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            assert!(!path.is_symlink(), "{path:?}");
            dirs.extend(path.is_dir().then(|| path.clone()));
            found.insert(
                path.strip_prefix(root).unwrap().to_owned(),
                fs::read(&path).ok().map(|it| blake3::hash(&it)),
            );
        }
    }
    found.retain(|path, _| ![CONTROL_FILE, LABEL_FILE, MANIFEST_FILE].iter().any(|it| path == Path::new(it)));
    found
}

impl Setup {
    /// Its large file fills two slices and begins a third. None of it compresses, so packs go in parts.
    async fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for dir in ["repository", "data/base/5", "data/global", "data/pg_twophase", "copy"] {
            fs::create_dir_all(root.path().join(dir)).unwrap();
        }
        let location = Location::Directory(root.path().join("repository").display().to_string());
        let archive = Repository::open(&location).await.unwrap().archive("prod.shop.7".parse().unwrap());
        let setup = Self { root, archive };
        setup.write("PG_VERSION", b"17\n");
        setup.write(LARGE, &noise("large", 34 << 20));
        setup.write("base/5/200", &noise("small", 3 * 8192));
        setup.write("base/5/300", b"");
        setup.write(OsStr::from_bytes(b"odd \\0name\n\xFF"), b"odd");
        setup.write("long".repeat(50), b"long");
        setup
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(name)
    }

    fn object(&self, name: &str) -> PathBuf {
        self.path("repository/prod.shop.7/backups").join(name)
    }

    fn write(&self, name: impl AsRef<Path>, content: &[u8]) {
        fs::write(self.path("data").join(name), content).unwrap();
    }

    fn change(&self, dir: &str, offset: u64) {
        let file = fs::File::options().write(true).open(self.path(dir).join(LARGE)).unwrap();
        file.write_all_at(b"changed", offset).unwrap();
    }

    async fn copy(&self, id: &str, attempt: u32, parent: Option<&BackupInfo>) -> Copied {
        let (data, id, progress) = (&self.path("data"), &id.parse().unwrap(), &AtomicU64::new(0));
        let options = CopyOptions { data, id, attempt, parent, checksums: None, workers: 2, progress };
        self.archive.copy_files(options).await.unwrap()
    }

    async fn back_up(&self, id: &str, attempt: u32, parent: Option<&BackupInfo>) -> BackupInfo {
        let last = [CONTROL_FILE, LABEL_FILE].map(|name| (name.into(), id.as_bytes().to_vec()));
        let uploaded = self.copy(id, attempt, parent).await.complete(last.into(), SPAN).await.unwrap();
        let info = BackupInfo::begun(id.parse().unwrap(), id, Method::Physical, 17, Timestamp::UNIX_EPOCH)
            .with_packs(&uploaded, SPAN);
        self.archive.finish_packs(&info, uploaded).await.unwrap();
        info
    }

    /// Returns how many bytes it fetched.
    async fn unpack(&self, backup: &BackupInfo) -> Result<u64, UnpackError> {
        let (data, progress) = (&self.path("copy"), &Arc::default());
        self.archive.unpack(backup, UnpackOptions { data, workers: 2, progress, lock: Arc::new(()) }).await?;
        assert_eq!(progress.done(), backup.size.raw_bytes);
        assert_eq!(content(data), content(&self.path("data")));
        assert_eq!(fs::read_to_string(data.join(CONTROL_FILE)).unwrap(), backup.name);
        Ok(progress.done() - progress.kept())
    }
}

#[tokio::test]
async fn a_full_backup_unpacks_and_its_packs_are_also_one_tar() {
    let setup = Setup::new().await;
    let full = setup.back_up("full", 1, None).await;
    assert_eq!((full.size.pieces, setup.unpack(&full).await.unwrap()), (4, full.size.raw_bytes));

    fs::create_dir(setup.path("tar")).unwrap();
    let packs =
        (0..4).flat_map(|number| fs::read(setup.object(&format!("full/base.tar.zst.{number:06}"))).unwrap());
    fs::write(setup.path("all.tar"), zstd::decode_all(Vec::from_iter(packs).as_slice()).unwrap()).unwrap();
    let tar =
        Command::new("tar").args(["-xf", "all.tar", "-C", "tar"]).current_dir(&setup.root).output().unwrap();
    assert!(tar.status.success() && tar.stderr.is_empty(), "{tar:?}");
    assert_eq!(content(&setup.path("tar")), content(&setup.path("data")));
}

#[tokio::test]
async fn an_increment_holds_only_what_has_changed_and_a_restore_fetches_only_what_differs() {
    let setup = Setup::new().await;
    let full = setup.back_up("full", 1, None).await;
    setup.unpack(&full).await.unwrap();
    [0, 20 << 20].into_iter().for_each(|offset| setup.change("data", offset));
    fs::File::options()
        .write(true)
        .open(setup.path("data").join(LARGE))
        .unwrap()
        .set_len((33 << 20) + 8192)
        .unwrap();
    fs::remove_file(setup.path("data/base/5/200")).unwrap();
    fs::remove_dir(setup.path("data/pg_twophase")).unwrap();
    setup.write("base/5/099", &noise("new", 8192));
    let increment = setup.back_up("increment", 1, Some(&full)).await;
    assert!(increment.size.stored_bytes < 100_000, "{increment:?}");

    // A link is replaced, and what it leads to is left alone.
    setup.change("copy", 1 << 20);
    fs::remove_dir_all(setup.path("copy/global")).unwrap();
    symlink(setup.path("data/base/5"), setup.path("copy/global")).unwrap();
    let fetched = setup.unpack(&increment).await.unwrap();
    assert!((3 * BLOCK_BYTES as u64..4 * BLOCK_BYTES as u64).contains(&fetched), "{fetched}");
    assert!(setup.path("data").join(LARGE).exists());

    fs::remove_dir_all(setup.path("copy/base")).unwrap();
    assert!(setup.unpack(&increment).await.unwrap() > 33 << 20);
    fs::remove_file(setup.object("full/base.tar.zst.000001")).unwrap();
    setup.unpack(&increment).await.unwrap();
    setup.change("copy", 21 << 20);
    let error = setup.unpack(&increment).await.unwrap_err().to_string();
    assert!(error.contains("full/base.tar.zst.000001 is missing"), "{error}");
}

#[tokio::test]
async fn a_later_attempt_keeps_the_finished_packs_and_stores_what_has_changed_in_them() {
    let setup = Setup::new().await;
    drop(setup.copy("full", 1, None).await);
    fs::remove_file(setup.object("full/index.1.000002.zst")).unwrap();
    setup.change("data", 0);
    drop(setup.copy("full", 2, None).await);
    setup.change("data", 17 << 20);
    let full = setup.back_up("full", 3, None).await;
    let new = full.size.raw_bytes - full.packs.as_ref().unwrap().reused_bytes;
    assert!(new < 2 * BLOCK_BYTES as u64, "{new}");
    setup.unpack(&full).await.unwrap();
    let left =
        fs::read_dir(setup.object("full")).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    assert_eq!(
        left.sum::<u64>() - fs::metadata(setup.object("full/backup.json")).unwrap().len(),
        full.size.stored_bytes
    );
    assert!(
        !setup.object("full/base.tar.zst.000002").exists()
            && setup.object("full/base.tar.zst.000001").exists()
    );

    // What the parent has lost is stored again.
    fs::remove_file(setup.object("full/base.tar.zst.000001")).unwrap();
    let increment = setup.back_up("increment", 1, Some(&full)).await;
    assert!((15 << 20..17 << 20).contains(&increment.size.stored_bytes), "{increment:?}");
    fs::remove_dir_all(setup.path("copy/base")).unwrap();
    setup.unpack(&increment).await.unwrap();
}

#[tokio::test]
async fn a_valid_pack_in_anothers_place_is_damage() {
    let setup = Setup::new().await;
    let full = setup.back_up("full", 1, None).await;
    fs::copy(setup.object("full/base.tar.zst.000000"), setup.object("full/base.tar.zst.000001")).unwrap();
    let UnpackError::Repository(Error::Damaged { object, cause }) = setup.unpack(&full).await.unwrap_err()
    else {
        panic!()
    };
    assert!(object.ends_with("000001") && cause.contains(LARGE), "{object}: {cause}");
}

const INDEX: &str = "recipients age1a,age1b\ndirectory base\nfile base/a\\0040b 16385\n\
    run base/a\\0040b 0 16385 b1/changes.1.000000.zst 512 \
    0123456789abcdef0123456789abcdeffedcba9876543210fedcba9876543210\ndirectory global\nfile global/pg_control 0\n";

#[test]
fn an_index_reads_and_prints_as_the_manual_says() {
    let index = Index::parse(INDEX).unwrap();
    assert_eq!(index.to_string(), INDEX);
    let run = index.into_runs().next().unwrap();
    assert_eq!(Vec::from_iter(run.blocks().map(|it| (it.length, it.position))), [(16384, 512), (1, 16896)]);
    for path in ["..", "/etc", "a/../..", "a//b", "\\0056\\0056", "\\0057"] {
        assert_eq!(Index::parse(&format!("recipients \ndirectory {path}")), Err(2), "{path}");
    }
}

proptest! {
    /// `make fuzz` runs it for long.
    #[test]
    fn no_index_panics_or_leads_out_of_its_directory(
        edits in prop::collection::vec((0..INDEX.len(), 0..8_usize, r"[ \n./0-9\\é]{0,3}|\.\./|\\0057|99999999999999999999|link/"), 1..4),
    ) {
        let mut text = INDEX.as_bytes().to_vec();
        for (at, length, new) in edits {
            text.splice(at.min(text.len())..(at + length).min(text.len()), new.bytes());
        }
        let Ok(index) = Index::parse(&String::from_utf8_lossy(&text)) else { return Ok(()) };
        prop_assert_eq!(Index::parse(&index.to_string()), Ok(index.clone()));
        // Room is taken for a large file.
        if index.lines.iter().any(|line| matches!(line, index::Line::File { size: 1_000_000.., .. })) {
            return Ok(());
        }
        let root = tempfile::tempdir().unwrap();
        let (data, outside) = (root.path().join("data"), root.path().join("outside"));
        [&data, &outside].into_iter().for_each(|dir| fs::create_dir(dir).unwrap());
        ["link", "base", "global"].into_iter().for_each(|name| symlink(&outside, data.join(name)).unwrap());
        let _refused_or_not = Tree::new(&data).unwrap().add("index", index.clone());
        prop_assert_eq!((fs::read_dir(&root).unwrap().count(), fs::read_dir(outside).unwrap().count()), (2, 0));
        for run in index.into_runs() {
            prop_assert_eq!(run.blocks().map(|block| block.length as u64).sum::<u64>(), run.length);
        }
    }
}
