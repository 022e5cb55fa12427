//! A real S3 server on loopback, behind a link that is cut, silent or slow.
#![allow(clippy::unwrap_used, reason = "helpers fail tests too")]

#[path = "../../tests/src/link.rs"]
mod link;

use std::{
    fs,
    io::Read,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use link::{Link, LinkState};
use pgkeel_common::reason::Reason;
use pgkeel_common::{
    agent::backup::{AccessKey, Bucket, Location},
    api::Method,
};
use pgkeel_repository::{Archive, BackupInfo, Download, Repository, Segment, VERSION, WalFile};
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    time::sleep,
};

const MEGABYTE: usize = 1 << 20;
const SECRET: &str = "only-for-this-test";

struct Server {
    process: Child,
    link: Link,
    _dir: tempfile::TempDir,
}

impl Server {
    async fn start() -> Self {
        let lab = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/lab/lab");
        let found = Command::new(lab).args(["which", "minio"]).output().unwrap();
        assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("data/backups")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = Command::new(String::from_utf8(found.stdout).unwrap().trim())
            .args(["server", "--quiet", "--address", &address.to_string(), "data"])
            .current_dir(&dir)
            .env_clear()
            .envs([("MINIO_ROOT_USER", "test"), ("MINIO_ROOT_PASSWORD", SECRET)])
            .envs([
                ("MINIO_UPDATE", "off"),
                ("MINIO_BROWSER", "off"),
                ("HOME", "."),
                ("PATH", "/usr/bin:/bin"),
            ])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self { process, link: Link::to(address).await.unwrap(), _dir: dir };
        while server.repository("backups", SECRET).await.archives().await.is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "MinIO has ended");
            sleep(Duration::from_millis(100)).await;
        }
        server
    }

    async fn repository(&self, bucket: &str, secret: &str) -> Repository {
        let key = Some(AccessKey { id: "test".into(), secret: secret.into() });
        let endpoint = Some(format!("http://{}", self.link.address));
        let bucket = Bucket { name: bucket.into(), endpoint, key, ..Bucket::default() };
        Repository::open(&Location::S3(bucket)).await.unwrap()
    }

    async fn archive(&self) -> Archive {
        self.repository("backups", SECRET).await.archive("prod.shop.1".parse().unwrap())
    }

    /// Begins the `outage` in the middle of an upload and a download, and before a WAL segment is fetched.
    async fn survives(&self, outage: LinkState, lasting: Duration) {
        let (archive, content, wal) = (self.archive().await.retrying(), noise(20), noise(1));
        archive.put_wal(WalFile::Segment(segment()), wal.clone()).await.unwrap();
        let download = archive.download(&store(&archive, "earlier", &content[..]).await).await.unwrap();
        let (mut program, output) = tokio::io::duplex(MEGABYTE);
        let meanwhile = async {
            program.write_all(&content[..15 * MEGABYTE]).await.unwrap();
            self.link.set(outage);
            let rest = async {
                program.write_all(&content[15 * MEGABYTE..]).await.unwrap();
                program.shutdown().await.unwrap();
            };
            let fetched = async { read(archive.download_wal(segment()).await.unwrap()).await };
            let mending = async {
                sleep(lasting).await;
                while archive.outage().is_none() {
                    sleep(Duration::from_millis(50)).await;
                }
                assert_eq!(archive.outage().unwrap().reason(), Reason::RepositoryUnreachable);
                self.link.set(LinkState::Up);
            };
            let ((), downloaded, fetched, ()) = tokio::join!(rest, read(download), fetched, mending);
            assert!(downloaded == content && fetched == wal);
        };
        let (later, ()) = tokio::join!(store(&archive, "later", output), meanwhile);
        assert!(read(archive.download(&later).await.unwrap()).await == content);
        assert_eq!(archive.outage(), None);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// It does not compress.
fn noise(megabytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; megabytes * MEGABYTE];
    fs::File::open("/dev/urandom").unwrap().read_exact(&mut bytes).unwrap();
    bytes
}

fn segment() -> Segment {
    "000000010000000000000001".parse().unwrap()
}

async fn store(archive: &Archive, id: &str, source: impl AsyncRead + Unpin + Send) -> BackupInfo {
    let (name, id, method, now) = (id.to_owned(), id.parse().unwrap(), Method::Dump, Timestamp::now());
    let size = archive.upload(&id, method, source).await.unwrap();
    let (major, wal) = (18, None);
    let info =
        BackupInfo { version: VERSION, id, name, method, major, start_time: now, end_time: now, wal, size };
    archive.finish(&info).await.unwrap();
    info
}

async fn read(mut download: Download) -> Vec<u8> {
    let mut content = Vec::new();
    let reading = move || download.read_to_end(&mut content).map(|_| content);
    tokio::task::spawn_blocking(reading).await.unwrap().unwrap()
}

#[tokio::test]
async fn long_work_outlasts_an_outage_and_a_wrong_key_or_bucket_is_not_waited_for() {
    let server = Server::start().await;
    server.survives(LinkState::Down, Duration::from_secs(6)).await;
    for (bucket, secret, reason) in [
        ("backups", "a-wrong-secret", Reason::CredentialsRefused),
        ("nowhere", SECRET, Reason::BucketMissing),
    ] {
        let repository = server.repository(bucket, secret).await.retrying();
        assert_eq!(repository.archives().await.unwrap_err().reason(), reason);
    }
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn long_work_outlasts_minutes_of_resets_or_of_silence() {
    let (reset, silent) = tokio::join!(Server::start(), Server::start());
    let minutes = Duration::from_secs(150);
    tokio::join!(reset.survives(LinkState::Down, minutes), silent.survives(LinkState::Stalled, minutes));
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn a_segment_and_a_backup_arrive_over_a_slow_link_and_come_back() {
    let server = Server::start().await;
    let (archive, wal, content) = (server.archive().await, noise(16), noise(9));
    server.link.set(LinkState::Slow { bytes_per_second: 200_000 });
    let shipping = archive.put_wal(WalFile::Segment(segment()), wal.clone());
    let (shipped, backup) = tokio::join!(shipping, store(&archive, "slow", &content[..]));
    shipped.unwrap();
    let downloads =
        (archive.download_wal(segment()).await.unwrap(), archive.download(&backup).await.unwrap());
    assert!(tokio::join!(read(downloads.0), read(downloads.1)) == (wal, content));
}
