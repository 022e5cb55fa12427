//! The repository on a real folder.

#![cfg(test)]

use std::{
    fs,
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::reason::Reason;
use pgkeel_common::{
    agent::backup::{Location, Restore, Target, VerifyOutcome},
    api::Method,
};
use pgkeel_protocol::{Lsn, SystemId, Timeline};
use pgkeel_repository::*;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

const MIB: u64 = 1 << 20;

struct Setup {
    root: TempDir,
    location: Location,
    repository: Repository,
    archive: Archive,
}

impl Setup {
    async fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let location = Location::Directory(root.path().display().to_string());
        let repository = Repository::open(&location).await.unwrap();
        let archive = repository.archive("prod.shop.7".parse().unwrap());
        archive.create(&info()).await.unwrap();
        Self { root, location, repository, archive }
    }

    fn path(&self, below: &str) -> PathBuf {
        self.root.path().join("prod.shop.7").join(below)
    }

    fn files(&self, below: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(below)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    async fn restore(&self) -> Result<Plan> {
        let (location, target) = (self.location.clone(), Target::Latest);
        self.repository
            .plan(&Restore { location, archive: None, backup: None, dump_file: None, target })
            .await
    }
}

fn info() -> ArchiveInfo {
    ArchiveInfo {
        version: VERSION,
        system_id: SystemId(7),
        major: 18,
        namespace: "prod".into(),
        cluster: "shop".into(),
        wal_segment_size: SegmentSize::new(MIB).unwrap(),
    }
}

fn segment(timeline: u32, number: u64) -> Segment {
    Segment::containing(Timeline(timeline), Lsn(number * MIB), info().wal_segment_size)
}

/// It does not compress.
fn noise(seed: u64, bytes: u64) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next).take(bytes as usize / 4);
    states.flat_map(|state| ((state >> 32) as u32).to_le_bytes()).collect()
}

/// Stores segment `number` of timeline 1, and a backup that lies in it.
async fn back_up(archive: &Archive, number: u64, content: &[u8]) -> BackupInfo {
    archive.put_wal(WalFile::Segment(segment(1, number)), noise(number, MIB)).await.unwrap();
    let (id, start_time) = (format!("b{number}").parse().unwrap(), Timestamp::now());
    let size = archive.upload(&id, Method::Physical, content).await.unwrap();
    let wal =
        Some(Span { start_lsn: Lsn(number * MIB), end_lsn: Lsn(number * MIB + 9), timeline: Timeline(1) });
    let begun = BackupInfo::begun(id, "nightly", Method::Physical, 18, start_time);
    let info = BackupInfo { end_time: Timestamp::now(), wal, size, ..begun };
    archive.finish(&info).await.unwrap();
    info
}

async fn read(mut download: Download) -> Result<Vec<u8>> {
    let reading = tokio::task::spawn_blocking(move || {
        let mut content = Vec::new();
        download.read_to_end(&mut content).map(|_| content)
    });
    reading.await.unwrap().map_err(|error| Error::within(&error).unwrap().clone())
}

#[tokio::test]
async fn a_missing_folder_is_an_error_and_is_not_made() {
    let root = tempfile::tempdir().unwrap();
    let missing = root.path().join("unmounted");
    let error = Repository::open(&Location::Directory(missing.display().to_string())).await.err().unwrap();
    assert_eq!((error.reason(), missing.exists()), (Reason::FolderMissing, false));
}

#[tokio::test]
async fn an_archive_belongs_to_one_database_and_one_version() {
    let setup = Setup::new().await;
    setup.archive.create(&info()).await.unwrap();
    let other = ArchiveInfo { system_id: SystemId(8), ..info() };
    assert_eq!(setup.archive.create(&other).await.unwrap_err().reason(), Reason::ObjectConflict);

    fs::write(setup.path("archive.json"), r#"{"version": 2}"#).unwrap();
    assert_eq!(setup.archive.create(&info()).await.unwrap_err().reason(), Reason::NewerFormat);
    assert_eq!(setup.restore().await.unwrap_err().reason(), Reason::NewerFormat);
}

#[tokio::test]
async fn a_segment_is_accepted_again_however_it_was_compressed_but_never_replaced() {
    let (setup, file) = (Setup::new().await, WalFile::Segment(segment(1, 1)));
    setup.archive.put_wal(file, noise(1, MIB)).await.unwrap();
    setup.archive.put_wal(file, noise(1, MIB)).await.unwrap();
    fs::write(setup.path(&format!("wal/{file}.zst")), zstd::encode_all(&noise(1, MIB)[..], 1).unwrap())
        .unwrap();
    setup.archive.put_wal(file, noise(1, MIB)).await.unwrap();

    let object = format!("prod.shop.7/wal/{file}.zst");
    assert_eq!(setup.archive.put_wal(file, noise(2, MIB)).await, Err(Error::Conflict { object }));
    assert!(setup.archive.get_wal(file).await.unwrap() == noise(1, MIB));
}

#[tokio::test]
async fn of_two_writers_of_one_segment_exactly_one_wins() {
    let (setup, file) = (Setup::new().await, WalFile::Segment(segment(1, 1)));
    let (a, b) =
        tokio::join!(setup.archive.put_wal(file, noise(1, MIB)), setup.archive.put_wal(file, noise(2, MIB)));
    assert_ne!(a.is_ok(), b.is_ok());
    assert!(setup.archive.get_wal(file).await.unwrap() == noise(if a.is_ok() { 1 } else { 2 }, MIB));
}

#[tokio::test]
async fn a_missing_cut_or_emptied_segment_is_named() {
    let (setup, file) = (Setup::new().await, WalFile::Segment(segment(1, 1)));
    let object = format!("prod.shop.7/wal/{file}.zst");
    assert_eq!(setup.archive.get_wal(file).await.err(), Some(Error::Missing { object: object.clone() }));

    setup.archive.put_wal(file, noise(1, MIB)).await.unwrap();
    let stored = fs::read(setup.root.path().join(&object)).unwrap();
    for length in [stored.len() - 1, 0] {
        fs::write(setup.root.path().join(&object), &stored[..length]).unwrap();
        let error = setup.archive.get_wal(file).await.err().unwrap();
        assert!(matches!(&error, Error::Damaged { object: named, .. } if *named == object), "{error}");
    }
}

#[tokio::test]
async fn a_backup_of_several_parts_reads_back_and_is_plain_zstd() {
    let (setup, content) = (Setup::new().await, noise(1, 17 * MIB));
    let info = back_up(&setup.archive, 1, &content).await;
    let stored = fs::read(setup.path("backups/b1/base.tar.zst")).unwrap();
    assert_eq!(info.size, Size { raw_bytes: 17 * MIB, stored_bytes: stored.len() as u64, pieces: 1 });
    assert!(zstd::decode_all(&stored[..]).unwrap() == content);

    let download = setup.archive.download(&info).await.unwrap();
    let progress = download.progress();
    assert!(read(download).await.unwrap() == content);
    assert_eq!(progress.done(), info.size.stored_bytes);
    assert_eq!(
        setup.archive.upload(&info.id, info.method, &b"x"[..]).await.unwrap_err().reason(),
        Reason::ObjectConflict
    );
}

#[tokio::test]
async fn a_flipped_bit_or_a_cut_in_a_backup_is_named() {
    let setup = Setup::new().await;
    let (info, path) =
        (back_up(&setup.archive, 1, &noise(1, MIB)).await, setup.path("backups/b1/base.tar.zst"));
    let mut stored = fs::read(&path).unwrap();
    stored[5000] ^= 1;
    fs::write(&path, &stored).unwrap();
    let flipped = read(setup.archive.download(&info).await.unwrap()).await.err().unwrap();
    fs::write(&path, &stored[..4000]).unwrap();
    let cut = setup.archive.download(&info).await.err().unwrap();
    for error in [flipped, cut] {
        assert!(error.to_string().starts_with("prod.shop.7/backups/b1/base.tar.zst is damaged"), "{error}");
    }
}

#[tokio::test]
async fn an_upload_that_is_dropped_leaves_no_file() {
    let (setup, id) = (Setup::new().await, "b1".parse().unwrap());
    let (mut writer, reader) = tokio::io::duplex(1 << 16);
    let until = async |count| {
        while setup.files("backups/b1").len() != count {
            tokio::task::yield_now().await;
        }
    };
    let scenario = async {
        tokio::select! {
            ended = setup.archive.upload(&id, Method::Dump, reader) => panic!("it ended: {ended:?}"),
            () = async { writer.write_all(&noise(1, 10 * MIB)).await.unwrap(); until(1).await } => {}
        }
        until(0).await;
    };
    tokio::time::timeout(Duration::from_secs(60), scenario).await.unwrap();
    assert_eq!(setup.archive.catalogue().await.unwrap().backups, []);
}

#[tokio::test]
async fn a_source_that_fails_stores_nothing() {
    let setup = Setup::new().await;
    let folder = || fs::File::open(setup.root.path()).unwrap();
    let uploaded =
        setup.archive.upload(&"b1".parse().unwrap(), Method::Dump, tokio::fs::File::from(folder())).await;
    assert!(matches!(uploaded, Err(Error::Source(_))), "{uploaded:?}");
    assert!(!setup.path("backups/b1/dump.sql.zst").exists());
    let packed =
        PackedWal::new(WalFile::Segment(segment(1, 1)), io::repeat(0).take(MIB).chain(folder())).await;
    assert!(matches!(packed, Err(Error::Source(_))));
}

#[tokio::test]
async fn a_restore_is_planned_from_the_files_alone_past_partial_and_damaged_backups() {
    let setup = Setup::new().await;
    for number in 1..=3 {
        back_up(&setup.archive, number, b"tar").await;
    }
    setup
        .archive
        .put_wal(WalFile::History(Timeline(101)), b"1\t0/400100\tfailover\n".to_vec())
        .await
        .unwrap();
    setup.archive.put_wal(WalFile::Segment(segment(101, 4)), noise(4, MIB)).await.unwrap();
    setup.archive.upload(&"b4".parse().unwrap(), Method::Physical, &b"tar"[..]).await.unwrap();
    fs::write(setup.path("backups/b3/backup.json"), "{").unwrap();
    let result = Verified::new(VerifyOutcome::Damaged, "a bad page".into(), Timestamp::now());
    setup.archive.record(&"b2".parse().unwrap(), &result).await.unwrap();
    fs::create_dir(setup.root.path().join("lost+found")).unwrap();

    let plan = setup.restore().await.unwrap();
    assert_eq!(plan.backup.id.as_str(), "b1");
    assert_eq!(plan.replay.unwrap().segments, [segment(1, 1), segment(1, 2), segment(1, 3), segment(101, 4)]);
}

#[tokio::test]
async fn pruning_removes_old_backups_and_leftovers_from_its_own_archive_only() {
    let setup = Setup::new().await;
    let copy = setup.repository.archive("prod.shop.7.ab".parse().unwrap());
    copy.create(&info()).await.unwrap();
    for number in 1..=2 {
        back_up(&setup.archive, number, b"tar").await;
        back_up(&copy, number, b"tar").await;
    }
    setup.archive.put_wal(WalFile::History(Timeline(2)), b"1\t0/300000\tfailover\n".to_vec()).await.unwrap();
    fs::create_dir(setup.path("backups/killed")).unwrap();
    fs::write(setup.path("backups/killed/base.tar.zst#1"), "half").unwrap();
    fs::write(setup.path("wal/000000010000000000000003.zst#1"), "half").unwrap();
    let untouched = copy.catalogue().await.unwrap();

    let (later, window) = (Timestamp::now() + Duration::from_secs(7200), Duration::from_secs(3600));
    let pruning = setup.archive.catalogue().await.unwrap().pruning(later, Some(window), None);
    setup.archive.prune(&pruning).await.unwrap();
    setup.archive.prune(&pruning).await.unwrap();
    assert_eq!(setup.files("backups"), ["b2"]);
    assert_eq!(setup.files("wal"), ["000000010000000000000002.zst", "00000002.history.zst"]);
    assert_eq!(copy.catalogue().await.unwrap(), untouched);
}

#[tokio::test]
async fn another_tools_file_is_read_as_it_is_but_only_from_inside() {
    let setup = Setup::new().await;
    fs::write(setup.root.path().join("db-backup-02_01_2026_03:04 %.gz"), "raw").unwrap();
    let download = setup.repository.read_file("db-backup-02_01_2026_03:04 %.gz").await.unwrap();
    assert_eq!(read(download).await.unwrap(), b"raw");
    assert_eq!(setup.repository.read_file("../x").await.err().unwrap().reason(), Reason::InvalidSettings);
    assert_eq!(setup.repository.read_file("x").await.err(), Some(Error::Missing { object: "x".into() }));
}
