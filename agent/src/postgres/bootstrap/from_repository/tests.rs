//! Clones from a real repository, and the rule that chooses it.

use std::{fs, path::PathBuf, sync::atomic::AtomicU64};

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::backup::VerifyOutcome,
    api::Method,
    encryption::{Encryption, Identity},
};
use pgkeel_protocol::{History, Lsn, Position, Timeline};
use pgkeel_repository::{
    ArchiveInfo, Segment, VERSION, Verified, WalFile,
    pack::{CONTROL_FILE, CopyOptions, LABEL_FILE},
    segments_between,
};

use super::*;
use crate::postgres::{
    backup_session::BackupSession,
    bootstrap::transfer::{
        Source,
        tests::{amcheck, primary, receiver, rows, run, start, table},
    },
    session::testing::TestServer,
    test_data::TestData,
};

/// A primary with one backup, whose WAL is archived only when a test says so.
struct Cluster {
    server: TestServer,
    folder: tempfile::TempDir,
    location: Location,
    archive: Archive,
    backup: BackupInfo,
}

impl Cluster {
    async fn new(major: u32) -> Self {
        Self::with_keys(major, None).await
    }

    async fn with_keys(major: u32, keys: Option<Encryption>) -> Self {
        let (server, folder) = (primary(major), tempfile::tempdir().unwrap());
        let location = location(&folder).with_keys(keys);
        let hold = "select pg_create_physical_replication_slot('archive', true)";
        run(&server.session().await, &format!("{hold}; {}", table("kept", "", 2000))).await;
        let Summary { system, wal_segment_size, .. } = receiver(&server).summary().await.unwrap();
        let repository = Repository::open(&location).await.unwrap();
        let archive = repository.archive(ArchiveName::new("db", "shop", system, None).unwrap());
        let (namespace, cluster) = ("db".into(), "shop".into());
        let info =
            ArchiveInfo { version: VERSION, system_id: system, major, namespace, cluster, wal_segment_size };
        archive.create(&info).await.unwrap();
        let backup = back_up(&server, &archive, "first", None).await;
        Self { server, folder, location, archive, backup }
    }

    async fn run(&self, statements: &str) {
        run(&self.server.session().await, statements).await;
    }

    /// Archives all WAL since the backup, and takes it from the primary.
    async fn archive_wal(&self) -> Vec<Segment> {
        let end = self.server.session().await.value("select pg_switch_wal()").await.unwrap();
        let Summary { history, wal_segment_size, .. } = receiver(&self.server).summary().await.unwrap();
        let segments = segments_between(&history, self.backup.wal.unwrap().start_lsn, end, wal_segment_size);
        for &segment in &segments {
            let path = self.server.data().join(format!("pg_wal/{segment}"));
            self.archive.put_wal(WalFile::Segment(segment), fs::read(&path).unwrap()).await.unwrap();
            fs::remove_file(path).unwrap();
        }
        segments
    }

    fn stored(&self, segment: Segment) -> PathBuf {
        self.folder.path().join(self.archive.name().wal(WalFile::Segment(segment)))
    }

    async fn onto(&self, copy: &TestData) -> FromRepository<Source> {
        let primary = receiver(&self.server);
        FromRepository {
            location: self.location.clone(),
            archive: self.archive.name().clone(),
            summary: primary.summary().await.unwrap(),
            primary,
            partial: PartialClone(copy.dir.path().into()),
            room: u64::MAX,
            used: None,
            workers: 2,
            progress: CopyProgress::default(),
        }
    }

    async fn failure(&self, copy: &TestData) -> String {
        match self.onto(copy).await.run().await.unwrap() {
            Outcome::Failed(error) => format!("{error:#}"),
            outcome => panic!("{outcome:?}"),
        }
    }
}

async fn back_up(
    server: &TestServer,
    archive: &Archive,
    name: &str,
    parent: Option<&BackupInfo>,
) -> BackupInfo {
    let (id, data) = (name.parse().unwrap(), server.data());
    let session = BackupSession::start(&server.endpoint, name).await.unwrap();
    let (checksums, progress) = (session.checksums, &AtomicU64::default());
    let options = CopyOptions { data: &data, id: &id, attempt: 1, parent, checksums, workers: 1, progress };
    let copied = archive.copy_files(options).await.unwrap();
    let end = session.stop(&data).await.unwrap();
    let last = vec![(LABEL_FILE.into(), end.label.into_bytes()), (CONTROL_FILE.into(), end.control)];
    let uploaded = copied.complete(last, end.span).await.unwrap();
    let backup = BackupInfo::begun(id, name, Method::Physical, server.endpoint.major, Timestamp::now())
        .with_packs(&uploaded, end.span);
    archive.finish_packs(&backup, uploaded).await.unwrap();
    backup
}

fn location(folder: &tempfile::TempDir) -> Location {
    Location::Directory(folder.path().display().to_string())
}

#[tokio::test]
async fn a_standby_is_built_from_a_backup_and_the_wal_of_two_timelines_on_every_major() {
    for major in 14..=18 {
        let (cluster, copy) = (Cluster::new(major).await, TestData::empty(major));
        cluster.run("update kept set body = 'first timeline' where id < 100").await;
        cluster.server.stop();
        fs::write(cluster.server.data().join("standby.signal"), "").unwrap();
        cluster.server.start();
        cluster.run("select pg_promote(); delete from kept where id > 1900").await;
        assert_eq!(cluster.archive_wal().await.last().unwrap().timeline, Timeline(2));
        cluster.run(&table("unarchived", "", 10)).await;

        let build = async || match cluster.onto(&copy).await.run().await.unwrap() {
            Outcome::Built(built) => built,
            outcome => panic!("{major}: {outcome:?}"),
        };
        let (first, total) = (build().await, cluster.backup.size.raw_bytes);
        assert_eq!((first.fetched, first.wal_of_primary >> 20), (total, 1), "{major}");
        fs::remove_dir_all(copy.data().join("global")).unwrap();
        let again = build().await;
        assert!(again.fetched > 0 && again.kept > total / 10 * 9, "{major}: {again:?}");

        fs::write(copy.data().join("standby.signal"), "").unwrap();
        let copy = start(copy, major, "");
        copy.run("pg_ctl", &["promote"]);
        for table in ["kept", "unarchived"] {
            assert_eq!(rows(&copy, table).await, rows(&cluster.server, table).await, "{major}: {table}");
        }
        amcheck(&copy);
    }
}

#[tokio::test]
async fn a_standby_is_built_from_an_encrypted_increment_and_only_with_its_key() {
    const KEY: &[u8] = b"AGE-SECRET-KEY-1835R340L0YECESZ2635WE7YZF667WDSNN99L0XNUWG24REZGVD3Q8HL4RJ";
    let keys = Encryption::new(&Identity::read_all(KEY).unwrap(), &[]).unwrap();
    let (mut cluster, copy) = (Cluster::with_keys(17, Some(keys)).await, TestData::empty(17));
    cluster
        .run(&format!("update kept set body = 'increment' where id < 100; {}", table("added", "", 10)))
        .await;
    let increment = back_up(&cluster.server, &cluster.archive, "second", Some(&cluster.backup)).await;
    assert!(increment.size.stored_bytes < cluster.backup.size.stored_bytes / 2, "{increment:?}");
    // The parent's WAL is never archived, as after retention.
    cluster.backup = increment;
    cluster.run("delete from kept where id > 1900").await;
    let archived = cluster.archive_wal().await;
    assert!(fs::read(cluster.stored(archived[0])).unwrap().starts_with(b"age-encryption.org/"));
    cluster.run("insert into added values (11, 'unarchived')").await;

    let keyless = FromRepository { location: location(&cluster.folder), ..cluster.onto(&copy).await };
    let Outcome::Failed(error) = keyless.run().await.unwrap() else { panic!("it needs no key") };
    assert!(format!("{error:#}").contains("is encrypted"), "{error:#}");

    let Outcome::Built(built) = cluster.onto(&copy).await.run().await.unwrap() else {
        panic!("it is not built")
    };
    assert_eq!((built.backup.as_str(), built.fetched), ("second", cluster.backup.size.raw_bytes));
    assert_eq!(built.wal_of_primary >> 20, 1);
    let copy = start(copy, 17, "");
    for table in ["kept", "added"] {
        assert_eq!(rows(&copy, table).await, rows(&cluster.server, table).await, "{table}");
    }
    amcheck(&copy);
}

#[tokio::test]
async fn any_trouble_with_the_repository_is_named_and_leaves_what_has_arrived_for_the_primary() {
    let (cluster, copy) = (Cluster::new(17).await, TestData::empty(17));
    let forget_wal = || files::remove_dir(&PartialClone(copy.dir.path().into()).archived_wal()).unwrap();
    let fails_with = async |words: &str| {
        forget_wal();
        let failure = cluster.failure(&copy).await;
        assert!(failure.contains(words), "{failure}");
    };
    cluster.server.run("mkdir", &["near"]);
    let near = cluster.server.dir.path().join("near");
    cluster.run(&format!("create tablespace near location '{}'; drop tablespace near", near.display())).await;
    let segments = cluster.archive_wal().await;
    let (first, last) = (segments[0], *segments.last().unwrap());
    fails_with("a tablespace was created since the newest backup").await;

    fs::write(cluster.stored(last), "damage").unwrap();
    fails_with(&format!("cannot fetch WAL segment {last}")).await;
    fs::remove_file(cluster.stored(last)).unwrap();
    fails_with(&format!("the archive lacks WAL segment {last}")).await;
    cluster.archive.put_wal(WalFile::Segment(last), vec![0; 1 << 20]).await.unwrap();
    fails_with("the archived WAL cannot be read past").await;
    fs::remove_file(cluster.stored(first)).unwrap();
    fails_with(&format!("the archive lacks WAL segment {first}")).await;
    fs::remove_dir_all(&cluster.folder).unwrap();
    fails_with(cluster.folder.path().to_str().unwrap()).await;

    let received = receiver(&cluster.server).copy(&copy.data(), drop).await.unwrap();
    assert!(received.kept > 10 * received.sent, "{received:?}");
    assert_eq!(rows(&start(copy, 17, ""), "kept").await, rows(&cluster.server, "kept").await);
}

#[tokio::test]
async fn a_limit_that_has_changed_since_the_backup_is_found_in_the_wal() {
    let (cluster, copy) = (Cluster::new(17).await, TestData::empty(17));
    cluster.server.stop();
    cluster.server.configure("max_connections = 150");
    cluster.server.start();
    assert!(cluster.failure(&copy).await.contains("max_connections has changed"));
}

#[tokio::test]
async fn the_newest_good_backup_on_the_primarys_history_is_chosen_while_it_pays() {
    const GB: u64 = 1 << 30;
    let cluster = Cluster::new(17).await;
    let mut catalogue = cluster.archive.catalogue().await.unwrap();
    let template = catalogue.backups.remove(0);
    for (id, at) in [
        ("old", GB),
        ("good", 2 * GB),
        ("damaged", 3 * GB),
        ("bad-page", 3 * GB),
        ("one-tar", 3 * GB),
        ("forked", 5 * GB),
    ] {
        let mut backup = template.clone();
        (backup.info.id, backup.info.size.raw_bytes) = (id.parse().unwrap(), 10 * GB);
        backup.info.wal = Some(Span { start_lsn: Lsn(at), end_lsn: Lsn(at + 1), timeline: Timeline(1) });
        match id {
            "damaged" => {
                backup.verified = Some(Verified::new(VerifyOutcome::Damaged, String::new(), Timestamp::now()))
            }
            "bad-page" => backup.info.packs.as_mut().unwrap().bad_pages.count = 1,
            "one-tar" => backup.info.packs = None,
            _ => {}
        }
        catalogue.backups.push(backup);
    }
    let fork = |lsn| History {
        forks: vec![Position { timeline: Timeline(1), lsn: Lsn(lsn) }],
        current: Timeline(2),
    };
    let summary = receiver(&cluster.server).summary().await.unwrap();
    let primary = Summary { bytes: 10 * GB, lsn: Lsn(7 * GB), history: fork(4 * GB), ..summary };
    let chosen =
        |catalogue: &_, primary: &Summary, room, used| match rule::choose(catalogue, primary, room, used) {
            Choice::Backup(backup, _) => backup.id.to_string(),
            Choice::Primary(cause) => cause.to_owned(),
            Choice::Gap(segment) => segment.to_string(),
        };
    assert_eq!(chosen(&catalogue, &primary, 15 * GB, Some("old")), "good");
    for (primary, room, used, words) in [
        (primary.clone(), 15 * GB - 1, None, "no room"),
        (primary.clone(), 15 * GB, Some("good"), "the copy that it replaces"),
        (Summary { lsn: Lsn(7 * GB + 1), ..primary.clone() }, u64::MAX, None, "too much has changed"),
        (
            Summary { bytes: 4 * GB, lsn: Lsn(4 * GB), ..primary.clone() },
            u64::MAX,
            None,
            "too much has changed",
        ),
        (Summary { history: fork(GB), ..primary.clone() }, u64::MAX, None, "no backup that leads"),
    ] {
        assert!(chosen(&catalogue, &primary, room, used).contains(words), "{words}");
    }

    let [first, second, third] = ["800", "801", "802"].map(|low| format!("000000010000000000000{low}"));
    catalogue.segments.insert(first.parse().unwrap(), Timestamp::now());
    assert_eq!(chosen(&catalogue, &primary, u64::MAX, None), "good");
    catalogue.segments.insert(third.parse().unwrap(), Timestamp::now());
    assert_eq!(chosen(&catalogue, &primary, u64::MAX, None), second);
}
