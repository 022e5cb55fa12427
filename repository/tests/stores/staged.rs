//! WAL that is sent ahead of its turn.

use std::io::Cursor;

use pgkeel_common::encryption::{Encryption, Identity};
use pgkeel_repository::{PackedWal, StagedWal};

use super::*;
use crate::{
    encryption::Folder,
    minio::{Minio, bucket},
};

async fn stage(archive: &Archive, number: u64, content: &[u8]) -> StagedWal {
    archive.stage(PackedWal::new(wal(number), Cursor::new(content.to_vec())).await.unwrap()).await.unwrap()
}

/// For any store that stages, in an archive that lacks segment 9.
pub async fn shows_only_in_its_turn_and_replaces_nothing(archive: &Archive) {
    let (content, rival) = (noise(MIB), noise(MIB));
    let staged = stage(archive, 9, &content).await;
    assert!(!archive.catalogue().await.unwrap().segments.contains_key(&segment(9)));
    assert!(!archive.has_wal(wal(9)).await.unwrap());
    assert!(staged.publish().await.unwrap());
    assert!(!stage(archive, 9, &rival).await.publish().await.unwrap());
    assert!(read(archive.download_wal(segment(9)).await).await.unwrap() == content);
}

#[tokio::test]
async fn it_is_encrypted_like_any_other_and_a_directory_takes_none() {
    let (server, identity) =
        (Minio::start().await, Identity::PostQuantum(Box::new(age::pq::Identity::generate())));
    let plain = Location::S3(bucket(server.address));
    let keys = Encryption::new(&[identity], &[]).unwrap();
    let archive = open(&plain.clone().with_keys(Some(keys))).await.unwrap();
    assert!(archive.can_stage());
    shows_only_in_its_turn_and_replaces_nothing(&archive).await;
    let keyless = read(open(&plain).await.unwrap().download_wal(segment(9)).await).await;
    assert_eq!(keyless.unwrap_err().reason(), Reason::KeyMissing);
    assert!(!open(&Folder::new().location(None)).await.unwrap().can_stage());
}
