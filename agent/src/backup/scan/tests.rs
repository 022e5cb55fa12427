use pgkeel_common::api::Method;
use pgkeel_protocol::{SystemId, Timeline};
use pgkeel_repository::{ArchiveInfo, ArchiveName, BackupInfo, SegmentSize, Span, VERSION};

use super::*;

const SIZE: SegmentSize = SegmentSize::DEFAULT;

fn at(number: u64) -> Lsn {
    Lsn(number * SIZE.bytes())
}

fn segment(timeline: u32, number: u64) -> Segment {
    Segment::containing(Timeline(timeline), at(number), SIZE)
}

/// Timeline 2 forks in segment 5.
fn history() -> History {
    History { forks: vec![Position { timeline: Timeline(1), lsn: Lsn(at(5).0 + 64) }], current: Timeline(2) }
}

/// It has one backup, in a segment of timeline 1.
fn catalogue(backup_in: u64, segments: &[(u32, u64)]) -> Catalogue {
    let (system_id, time, start_lsn) = (SystemId(7), Timestamp::UNIX_EPOCH, at(backup_in));
    let info = BackupInfo {
        wal: Some(Span { start_lsn, end_lsn: Lsn(start_lsn.0 + 256), timeline: Timeline(1) }),
        ..BackupInfo::begun("b1".parse().unwrap(), "nightly", Method::Physical, 17, time)
    };
    let (namespace, cluster) = ("db".to_owned(), "shop".to_owned());
    let name = ArchiveName::new(&namespace, &cluster, system_id, None).unwrap();
    let archive =
        ArchiveInfo { version: VERSION, system_id, major: 17, namespace, cluster, wal_segment_size: SIZE };
    Catalogue {
        backups: vec![Backup { info, verified: None }],
        segments: segments.iter().map(|&(timeline, number)| (segment(timeline, number), time)).collect(),
        ..Catalogue::empty(name, archive)
    }
}

fn is_broken(mut catalogue: Catalogue, archived: u64, finished: u64) -> bool {
    expect(&mut catalogue, &history(), at(archived), at(finished));
    assert_eq!(catalogue.status().earliest_restore_time.is_none(), catalogue.is_broken());
    catalogue.is_broken()
}

#[test]
fn a_new_primary_looks_for_older_segments_and_takes_the_fork_from_its_own_timeline() {
    let held = catalogue(2, &[(1, 2), (1, 3), (1, 5), (1, 6)]);
    assert_eq!(lacking(&held, &history(), at(7)), [segment(1, 4), segment(2, 5), segment(2, 6)]);
    assert_eq!(lacking(&held, &history(), at(4)), []);
}

#[test]
fn wal_that_still_waits_is_no_hole() {
    assert!(!is_broken(catalogue(2, &[(1, 2)]), 3, 8));
}

#[test]
fn wal_that_was_given_up_is_a_hole_even_at_the_very_end() {
    assert!(is_broken(catalogue(2, &[(1, 2), (1, 3), (1, 4), (2, 5)]), 7, 7));
    assert!(!is_broken(catalogue(2, &[(1, 2), (1, 3), (1, 4), (2, 5)]), 6, 6));
}

#[test]
fn a_backup_that_a_deposed_primary_took_past_the_fork_does_not_lead_to_the_present() {
    let held = catalogue(6, &[(1, 5), (1, 6), (2, 5), (2, 6)]);
    assert_eq!(lacking(&held, &history(), at(9)), []);
    assert!(is_broken(held, 7, 7));
}
