//! An encrypted repository in a directory, with the keys and the program of age's own authors.

use std::{fs, io::Cursor, path::PathBuf, process::Command};

use pgkeel_common::{
    agent::backup::Location,
    encryption::{Encryption, Identity},
    reason::Reason,
};
use pgkeel_protocol::Timeline;
use pgkeel_repository::{Archive, Error, PackedWal, Repository, WalFile};
use tempfile::{NamedTempFile, TempDir};

use crate::{ARCHIVE, MIB, dump, minio::which, noise, open, read, segment, serves_an_archive, wal};

struct Key {
    file: NamedTempFile,
    identity: Identity,
}

impl Key {
    fn new(flags: &[&str]) -> Self {
        let made = Command::new(which("age").with_file_name("age-keygen")).args(flags).output().unwrap();
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, &made.stdout).unwrap();
        Self { file, identity: Identity::read_all(&made.stdout).unwrap().remove(0) }
    }

    /// What `age -d | zstd -d` makes of an object.
    fn decrypt(&self, object: PathBuf) -> Option<Vec<u8>> {
        let run =
            Command::new(which("age")).args(["-d", "-i"]).arg(self.file.path()).arg(object).output().unwrap();
        run.status.success().then(|| zstd::decode_all(&run.stdout[..]).unwrap())
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn location(&self, keys: Option<Encryption>) -> Location {
        Location::Directory(self.0.path().display().to_string()).with_keys(keys)
    }

    pub fn path(&self, object: &str) -> PathBuf {
        self.0.path().join(ARCHIVE).join(object)
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.path(&format!("wal/{}.zst", segment(number)))
    }

    async fn with(&self, current: &[&Key], retired: &[&Key]) -> Archive {
        let [current, retired] =
            [current, retired].map(|keys| keys.iter().map(|key| key.identity.clone()).collect::<Vec<_>>());
        let keys = Encryption::new(&current, &[]).unwrap().also_reading(&retired);
        open(&self.location((!current.is_empty()).then_some(keys))).await.unwrap()
    }
}

#[tokio::test]
async fn age_reads_every_kind_of_object_with_the_key_of_any_recipient_and_with_no_other() {
    for flags in [&[][..], &["-pq"]] {
        let (folder, [ours, offline, stranger]) = (Folder::new(), [(); 3].map(|()| Key::new(flags)));
        let keys =
            Encryption::new(std::slice::from_ref(&ours.identity), &[offline.identity.recipient()]).unwrap();
        let (archive, content) = (open(&folder.location(Some(keys))).await.unwrap(), noise(MIB));
        archive.put_wal(wal(1), content.clone()).await.unwrap();
        assert!(archive.put_large(segment(2), Cursor::new(content.clone())).await.unwrap());
        archive
            .put_partial(PackedWal::new(wal(3), Cursor::new(content.clone())).await.unwrap())
            .await
            .unwrap();
        dump(&archive, "d1", &content).await;

        let partial = folder.path(&format!("wal/{}.partial.zst", segment(3)));
        for object in [folder.segment(1), folder.segment(2), partial, folder.path("backups/d1/dump.sql.zst")]
        {
            let read =
                [&ours, &offline, &stranger].map(|key| key.decrypt(object.clone()).map(|it| it == content));
            assert_eq!(read, [Some(true), Some(true), None], "{object:?}");
        }
        for number in 1..=3 {
            assert!(read(archive.download_wal(segment(number)).await).await.unwrap() == content);
        }
    }
}

#[tokio::test]
async fn a_dump_that_age_has_encrypted_is_read() {
    let (folder, key) = (Folder::new(), Key::new(&[]));
    folder.with(&[], &[]).await;
    fs::write(folder.path("plain.sql"), "select 1").unwrap();
    let mut age = Command::new(which("age"));
    age.args(["-r", &key.identity.recipient().to_string(), "-o"]);
    assert!(age.args([folder.path("dump.age"), folder.path("plain.sql")]).status().unwrap().success());
    let with = async |keys| {
        let repository = Repository::open(&folder.location(keys)).await.unwrap();
        read(repository.read_file(&format!("{ARCHIVE}/dump.age")).await).await
    };
    assert_eq!(with(Some(Encryption::default().also_reading(&[key.identity]))).await.unwrap(), b"select 1");
    assert_eq!(with(None).await.unwrap_err().reason(), Reason::KeyMissing);
}

#[tokio::test]
async fn an_encrypted_store_does_all_that_a_plain_one_does() {
    let keys = Encryption::new(&[Key::new(&[]).identity], &[]).unwrap();
    serves_an_archive(&Folder::new().location(Some(keys))).await;
}

#[tokio::test]
async fn a_wrong_or_missing_key_is_named_and_is_no_damage_and_listing_needs_none() {
    let (folder, key, other) = (Folder::new(), Key::new(&[]), Key::new(&[]));
    let archive = folder.with(&[&key], &[]).await;
    archive.put_wal(wal(1), noise(MIB)).await.unwrap();
    archive.put_wal(WalFile::History(Timeline(2)), b"1\t0/200000\tx\n".to_vec()).await.unwrap();
    let info = dump(&archive, "d1", b"select 1").await;

    for (keys, way_out) in [(&[][..], "no key was given"), (&[&other], "is another one")] {
        let reader = folder.with(keys, &[]).await;
        for (object, error) in [
            ("1.zst", reader.get_wal(wal(1)).await.unwrap_err()),
            ("1.zst", read(reader.download_wal(segment(1)).await).await.unwrap_err()),
            ("1.zst", reader.put_wal(wal(1), noise(MIB)).await.unwrap_err()),
            ("d1/dump.sql.zst", read(reader.download(&info).await).await.unwrap_err()),
        ] {
            let (message, needed) = (error.to_string(), key.identity.recipient());
            assert_eq!((error.reason(), error.is_damage()), (Reason::KeyMissing, false));
            assert!(message.contains(&format!("{object} is encrypted to {needed}")), "{message}");
            assert!(message.contains(way_out), "{message}");
        }
        let catalogue = reader.catalogue().await.unwrap();
        assert_eq!((catalogue.histories.len(), &catalogue), (1, &archive.catalogue().await.unwrap()));
    }
}

#[tokio::test]
async fn through_turning_it_on_and_rotations_old_wal_is_read_and_compared_by_its_content() {
    let (folder, old, new) = (Folder::new(), Key::new(&[]), Key::new(&[]));
    let stages: [(&[&Key], &[&Key]); 4] =
        [(&[], &[]), (&[&old], &[]), (&[&old, &new], &[]), (&[&new], &[&old])];
    let mut written = Vec::new();
    for ((current, retired), number) in stages.into_iter().zip(1..) {
        let archive = folder.with(current, retired).await;
        written.push((number, noise(MIB)));
        for (number, content) in &written {
            archive.put_wal(wal(*number), content.clone()).await.unwrap();
            let rival = archive.put_wal(wal(*number), noise(MIB)).await;
            assert!(matches!(rival, Err(Error::Conflict { .. })), "{rival:?}");
            assert!(archive.get_wal(wal(*number)).await.unwrap() == *content);
        }
    }
    let readers = |number| [&old, &new].map(|key| key.decrypt(folder.segment(number)).is_some());
    assert_eq!([2, 3, 4].map(readers), [[true, false], [true, true], [false, true]]);
}

#[tokio::test]
async fn an_altered_or_truncated_object_is_damage_and_never_a_wrong_key() {
    let folder = Folder::new();
    let archive = folder.with(&[&Key::new(&[])], &[]).await;
    // Three of age's chunks.
    archive.put_wal(wal(1), [noise(150_000), vec![0; MIB - 150_000]].concat()).await.unwrap();
    let stored = fs::read(folder.segment(1)).unwrap();
    let payload = stored.windows(5).position(|it| it == b"\n--- ").unwrap() + 5 + 43 + 1 + 16;
    let places = || (0..payload).step_by(3).chain([payload, payload + (64 << 10) + 16, stored.len() - 1]);
    let flipped = places().map(|at| [&stored[..at], &[stored[at] ^ 1], &stored[at + 1..]].concat());
    let cut = places().map(|at| stored[..at].to_vec());
    for changed in flipped.chain(cut).chain([[&stored[..], b"\n"].concat()]) {
        fs::write(folder.segment(1), changed).unwrap();
        for outcome in [archive.get_wal(wal(1)).await, read(archive.download_wal(segment(1)).await).await] {
            assert!(matches!(outcome, Err(Error::Damaged { .. })), "{:?}", outcome.err());
        }
    }
}
