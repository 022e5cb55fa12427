//! Encryption, and the stores other than plain S3: Azure on Azurite, and the rest on MinIO behind a proxy.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail tests too")]

mod azure;
#[path = "../../../tests/src/azurite.rs"]
mod azurite;
mod encryption;
mod fuzz;
mod lookalikes;
mod minio;
mod proxy;
mod staged;

use std::{fs::File, io::Read};

use pgkeel_common::{agent::backup::Location, api::Method, reason::Reason};
use pgkeel_protocol::{Lsn, SystemId, Timeline};
use pgkeel_repository::{
    Archive, ArchiveInfo, BackupInfo, Download, Error, Pruning, Repository, Result, Segment, SegmentSize,
    WalFile,
};
use serde_json::json;

const MIB: usize = 1 << 20;
const ARCHIVE: &str = "prod.shop.7";

/// It does not compress.
fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    File::open("/dev/urandom").unwrap().read_exact(&mut noise).unwrap();
    noise
}

fn segment_size() -> SegmentSize {
    SegmentSize::new(MIB as u64).unwrap()
}

fn segment(number: u64) -> Segment {
    Segment::containing(Timeline(1), Lsn(number * MIB as u64), segment_size())
}

fn wal(number: u64) -> WalFile {
    WalFile::Segment(segment(number))
}

async fn open(location: &Location) -> Result<Archive> {
    let archive = Repository::open(location).await?.archive(ARCHIVE.parse().unwrap());
    let (namespace, cluster, wal_segment_size) = ("prod".into(), "shop".into(), segment_size());
    let info =
        ArchiveInfo { version: 1, system_id: SystemId(7), major: 18, namespace, cluster, wal_segment_size };
    archive.create(&info).await.map(|()| archive)
}

async fn refusal(location: &Location) -> Error {
    open(location).await.err().unwrap()
}

async fn dump(archive: &Archive, id: &str, content: &[u8]) -> BackupInfo {
    let size = archive.upload(&id.parse().unwrap(), Method::Dump, content).await.unwrap();
    let time = "2026-01-02T03:04:05Z";
    let info = json!({"version": 1, "id": id, "name": id, "method": "Dump", "major": 18, "size": size,
        "startTime": time, "endTime": time});
    let info = serde_json::from_value(info).unwrap();
    archive.finish(&info).await.unwrap();
    info
}

async fn read(download: Result<Download>) -> Result<Vec<u8>> {
    let (mut download, mut content) = (download?, Vec::new());
    let reading = tokio::task::spawn_blocking(move || download.read_to_end(&mut content).map(|_| content));
    reading.await.unwrap().map_err(|error| Error::within(&error).unwrap().clone())
}

/// All that an archive asks of an empty store.
async fn serves_an_archive(location: &Location) {
    let (archive, first, sql) = (open(location).await.unwrap(), noise(MIB), noise(9 * MIB));
    for (number, content) in [(1, &first), (1, &first), (2, &noise(MIB))] {
        archive.put_wal(wal(number), content.clone()).await.unwrap();
    }
    assert_eq!(archive.put_wal(wal(1), noise(MIB)).await.unwrap_err().reason(), Reason::ObjectConflict);
    assert!(read(archive.download_wal(segment(1)).await).await.unwrap() == first);
    assert!(matches!(read(archive.download_wal(segment(3)).await).await, Err(Error::Missing { .. })));
    // This takes two parts.
    let info = dump(&archive, "d1", &sql).await;
    assert!(read(archive.download(&info).await).await.unwrap() == sql);

    let held = async || {
        let catalogues = Repository::open(location).await.unwrap().catalogues(None).await.unwrap();
        let [catalogue] = &catalogues[..] else { panic!("{catalogues:?}") };
        (catalogue.backups.len() + catalogue.partial.len(), catalogue.segments.keys().copied().collect())
    };
    assert_eq!(held().await, (1, vec![segment(1), segment(2)]));
    // Segment 0 is not there, as after a removal that was cut short.
    let segments = vec![segment(0), segment(1)];
    archive.prune(&Pruning { backups: vec![info.id], segments, ..Pruning::default() }).await.unwrap();
    assert_eq!(held().await, (0, vec![segment(2)]));
    if archive.can_stage() {
        staged::shows_only_in_its_turn_and_replaces_nothing(&archive).await;
    }
}
