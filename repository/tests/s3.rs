//! A real S3 server on loopback, behind a link that is cut, silent or slow.
#![allow(clippy::unwrap_used, reason = "helpers fail tests too")]

#[path = "../../tests/src/link.rs"]
mod link;
#[path = "stores/minio.rs"]
mod minio;

use std::{fs, io::Read, time::Duration};

use k8s_openapi::jiff::Timestamp;
use link::{Link, LinkState};
use minio::{Minio, SECRET, USER};
use pgkeel_common::reason::Reason;
use pgkeel_common::{
    agent::backup::{AccessKey, Bucket, Location},
    api::Method,
};
use pgkeel_repository::{Archive, BackupInfo, Download, Repository, Segment, WalFile};
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    time::sleep,
};

const MEGABYTE: usize = 1 << 20;

struct Server {
    link: Link,
    _minio: Minio,
}

impl Server {
    async fn start() -> Self {
        let minio = Minio::start().await;
        Self { link: Link::to(minio.address).await.unwrap(), _minio: minio }
    }

    async fn repository(&self, bucket: &str, secret: &str) -> Repository {
        let key = Some(AccessKey { id: USER.into(), secret: secret.into() });
        let bucket = Bucket { name: bucket.into(), key, ..minio::bucket(self.link.address) };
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
    let begun = BackupInfo::begun(id.parse().unwrap(), id, Method::Dump, 18, Timestamp::now());
    let info = BackupInfo { size: archive.upload(&begun.id, begun.method, source).await.unwrap(), ..begun };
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
