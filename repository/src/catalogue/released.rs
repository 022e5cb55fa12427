//! A repository as a release laid it out.

use pgkeel_common::{
    agent::backup::{Location, Restore, Target, VerifyOutcome},
    api::Method,
};
use pgkeel_protocol::{Lsn, SystemId, Timeline};
use serde::Serialize;

use crate::{Plan, Repository, SegmentSize, Size, Span, WalFile, descriptors::encode, released::FIRST};

const SHOP: &str = "examples-cjbg5.shop.7725561817046843411";

fn location() -> Location {
    Location::Directory(FIRST.path("repository").display().to_string())
}

fn assert_kept(object: String, descriptor: &impl Serialize) {
    let written = String::from_utf8(encode(&object, descriptor).unwrap()).unwrap();
    FIRST.assert_kept(&format!("repository/{object}"), &written);
}

#[tokio::test]
async fn released_descriptors_open_whole() {
    let catalogues = Repository::open(&location()).await.unwrap().catalogues(None).await.unwrap();
    for catalogue in &catalogues {
        let name = &catalogue.name;
        assert!(catalogue.partial.is_empty() && catalogue.unreadable.is_empty(), "{name}");
        assert_kept(name.descriptor(), &catalogue.info);
        for backup in &catalogue.backups {
            assert_kept(name.backup_file(&backup.info.id, "backup.json"), &backup.info);
            if let Some(verified) = &backup.verified {
                assert_kept(name.backup_file(&backup.info.id, "verified.json"), verified);
            }
        }
    }
    let [damaged, dump, shop, copy] = catalogues.as_slice() else { panic!("{catalogues:#?}") };
    let info = &shop.info;
    assert_eq!((info.namespace.as_str(), info.cluster.as_str()), ("examples-cjbg5", "shop"));
    assert_eq!(
        (info.system_id, info.major, info.wal_segment_size),
        (SystemId(7725561817046843411), 17, SegmentSize::DEFAULT)
    );
    assert_eq!((shop.backups.len(), shop.segments.len(), shop.histories.len()), (2, 8, 2));

    let first = &shop.backups[0].info;
    assert_eq!((first.name.as_str(), first.method), ("shop-first-eaf43787", Method::Physical));
    assert_eq!(first.end_time.to_string(), "2026-12-31T20:06:06.758937537Z");
    assert_eq!(
        first.wal,
        Some(Span { start_lsn: Lsn(0x700_01A8), end_lsn: Lsn(0x700_0278), timeline: Timeline(3) })
    );
    assert_eq!(first.size, Size { raw_bytes: 31_639_552, stored_bytes: 3_548_167, pieces: 1 });
    assert!(shop.backups[0].was_found(VerifyOutcome::Sound) && shop.backups[1].verified.is_none());
    assert!(damaged.backups[0].was_found(VerifyOutcome::Damaged));
    assert_eq!((dump.backups[0].info.method, dump.backups[0].info.wal), (Method::Dump, None));
    assert_eq!(copy.name.as_str(), "lifetimes-zlzz4.copy.7725561926389997585.c5c0c0d8817bb413");
}

#[tokio::test]
async fn a_restore_is_planned_from_a_released_repository() {
    let repository = Repository::open(&location()).await.unwrap();
    let plan = async |archive: &str, backup: Option<&str>, target| {
        let (archive, backup) = (Some(archive.to_owned()), backup.map(str::to_owned));
        let restore = Restore { location: location(), archive, backup, dump_file: None, target };
        repository.plan(&restore).await.unwrap()
    };
    let has_data = |plan: &Plan| {
        FIRST.path("repository").join(plan.archive.data(&plan.backup.id, plan.backup.method)).is_file()
    };

    let latest = plan("examples-cjbg5.shop", None, Target::Latest).await;
    assert_eq!((latest.archive.as_str(), latest.backup.name.as_str()), (SHOP, "later"));
    assert!(has_data(&latest));

    let earlier = plan(SHOP, None, Target::Lsn(Lsn(0x800_0100))).await;
    assert_eq!(earlier.backup.id.as_str(), "20261231T200604Z-909f4180");
    let replay = earlier.replay.unwrap();
    let forks: Vec<_> = replay.history.forks.iter().map(|fork| fork.lsn).collect();
    assert_eq!((replay.history.current, forks), (Timeline(3), vec![Lsn(0x173_A8C8), Lsn(0x600_01A8)]));
    assert_eq!((replay.segments[0].to_string().as_str(), replay.gap), ("000000030000000000000007", None));
    let archive = repository.archive(earlier.archive);
    for segment in replay.segments {
        assert_eq!(archive.get_wal(WalFile::Segment(segment)).await.unwrap().len(), 16 << 20);
    }

    let dump = plan("dump-kz8bl.shop", Some("dump"), Target::Latest).await;
    assert!(dump.replay.is_none() && has_data(&dump));
}
