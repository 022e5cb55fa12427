use pgkeel_common::agent::backup::VerifyOutcome;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Position, Timeline};

use super::{super::example::*, *};
use crate::Watermark;

fn chosen(catalogue: &Catalogue, target: &Target) -> String {
    catalogue.plan(None, target).unwrap().backup.id.to_string()
}

fn steady() -> Catalogue {
    archive().wal(1, 1..=9).backup("a", 1, 2).backup("b", 1, 5).dump("d", 8)
}

#[test]
fn the_newest_physical_backup_before_the_target_is_chosen() {
    assert_eq!(chosen(&steady(), &Target::Latest), "b");
    assert_eq!(chosen(&steady(), &Target::Time(hour(5))), "a");
    assert_eq!(chosen(&steady(), &Target::Time(during(5))), "b");
    assert_eq!(chosen(&steady(), &Target::Lsn(at(5, 299))), "a");
    assert_eq!(chosen(&steady(), &Target::Lsn(at(5, 300))), "b");
}

#[test]
fn a_named_point_is_sought_from_the_oldest_backup_with_unbroken_wal() {
    let (mut catalogue, point) = (steady(), Target::Name("before".into()));
    assert_eq!(chosen(&catalogue, &point), "a");
    catalogue.segments.remove(&segment(1, 3));
    assert_eq!(chosen(&catalogue, &point), "b");
}

#[test]
fn a_damaged_backup_is_used_only_when_named() {
    let catalogue = steady().found("b", VerifyOutcome::Damaged);
    assert_eq!(chosen(&catalogue, &Target::Latest), "a");
    assert_eq!(catalogue.plan(Some("name-b"), &Target::Latest).unwrap().backup.id.as_str(), "b");
}

#[test]
fn a_dump_is_used_only_when_named_and_takes_no_target() {
    assert_eq!(steady().plan(Some("d"), &Target::Latest).unwrap().replay, None);
    assert!(matches!(steady().plan(Some("d"), &Target::Time(hour(9))), Err(Error::DumpWithTarget { .. })));
    let message = archive().dump("d", 1).plan(None, &Target::Latest).unwrap_err().to_string();
    assert!(message.contains("name one as `backup`") && message.contains("name-d"), "{message}");
}

#[test]
fn a_target_outside_the_range_is_answered_with_the_range() {
    let range = "from 1970-01-01T02:30:00Z (LSN 0/200012C) to 1970-01-01T10:00:01Z (LSN 0/A000000)";
    for target in
        [Target::Time(hour(2)), Target::Time(hour(11)), Target::Lsn(at(2, 0)), Target::Lsn(at(10, 0))]
    {
        let error = steady().plan(None, &target).unwrap_err();
        assert!(matches!(error, Error::OutOfRange { .. }) && error.to_string().contains(range), "{error}");
    }
    assert!(matches!(steady().plan(Some("b"), &Target::Time(hour(4))), Err(Error::OutOfRange { .. })));
}

#[test]
fn a_hole_is_named_and_what_lies_before_it_can_still_be_reached() {
    let mut catalogue = steady();
    catalogue.segments.remove(&segment(1, 7));
    for target in [Target::Latest, Target::Time(hour(9)), Target::Lsn(at(7, 0))] {
        let message = catalogue.plan(None, &target).unwrap_err().to_string();
        assert!(
            message.contains("000000010000000000000007") && message.contains("LSN 0/6000000"),
            "{message}"
        );
    }
    let replay = catalogue.plan(None, &Target::Lsn(at(6, 0))).unwrap().replay.unwrap();
    assert_eq!((replay.segments, replay.gap), (vec![segment(1, 5), segment(1, 6)], Some(segment(1, 7))));
}

#[test]
fn a_backup_that_lacks_its_own_wal_is_refused_even_at_the_end_of_the_archive() {
    let error = archive().wal(1, 1..=1).backup("a", 1, 2).plan(None, &Target::Name("x".into())).unwrap_err();
    assert!(matches!(error, Error::WalGap { segment: missing, .. } if missing == segment(1, 2)), "{error}");
}

/// Timeline 1 went on past its fork, and timeline 2 was abandoned.
fn branched() -> Catalogue {
    let first = archive().wal(1, 1..=6).backup("a", 1, 2).backup("deposed", 1, 6);
    first.fork(1, 2, 3).wal(2, 3..=9).fork(1, 102, 4).wal(102, 4..=4).fork(102, 103, 5).wal(103, 5..=5)
}

#[test]
fn the_wal_follows_the_newest_history_past_abandoned_timelines() {
    let plan = branched().plan(None, &Target::Latest).unwrap();
    let replay = plan.replay.unwrap();
    assert_eq!((plan.backup.id.as_str(), replay.history.current), ("a", Timeline(103)));
    assert_eq!(replay.segments, [segment(1, 2), segment(1, 3), segment(102, 4), segment(103, 5)]);
}

#[test]
fn a_backup_off_the_newest_history_is_restored_along_its_own_when_named() {
    let replay = branched().plan(Some("deposed"), &Target::Latest).unwrap().replay.unwrap();
    assert_eq!((replay.history.current, replay.segments), (Timeline(1), vec![segment(1, 6)]));
}

#[test]
fn a_lost_history_does_not_pass_an_older_timeline_off_as_the_latest() {
    let mut catalogue = branched();
    catalogue.histories.remove(&Timeline(103));
    let message = catalogue.plan(None, &Target::Latest).unwrap_err().to_string();
    assert!(message.contains("00000067.history"), "{message}");
}

#[test]
fn two_lives_of_a_cluster_are_told_apart_by_a_time_or_a_backup_only() {
    let both = [steady(), archive_of("shop", 2).wal(1, 20..=22).backup("z", 1, 20)];
    let archive = |backup, target| Plan::choose(&both, backup, &target).map(|plan| plan.archive.to_string());
    assert_eq!(archive(None, Target::Time(hour(4))).unwrap(), "prod.shop.1");
    assert_eq!(archive(Some("z"), Target::Latest).unwrap(), "prod.shop.2");
    for (target, reason) in
        [(Target::Latest, Reason::ArchiveAmbiguous), (Target::Time(hour(15)), Reason::TargetUnreachable)]
    {
        let error = archive(None, target).unwrap_err();
        assert_eq!(error.reason(), reason);
        assert!(both.iter().all(|catalogue| error.to_string().contains(&catalogue.range())), "{error}");
    }
    assert!(matches!(archive(Some("y"), Target::Latest), Err(Error::NotHeld { .. })));
}

#[test]
fn a_time_does_not_choose_between_different_clusters() {
    let both = [steady(), archive_of("blog", 2).wal(1, 20..=22).backup("z", 1, 20)];
    assert!(matches!(Plan::choose(&both, None, &Target::Time(hour(21))), Err(Error::Ambiguous { .. })));
}

#[test]
fn a_watermark_extends_the_range_only_if_its_wal_is_there() {
    let marked = |mut catalogue: Catalogue, timeline, number| {
        let position = Position { timeline: Timeline(timeline), lsn: at(number, 0) };
        catalogue.watermark = Some(Watermark { version: 1, time: hour(50), position, expires: None });
        catalogue
    };
    let idle = marked(steady(), 1, 10);
    assert_eq!(idle.status().latest_restore_time.unwrap().0, hour(50));
    assert!(idle.plan(None, &Target::Time(hour(50))).unwrap().covers_target);
    let refusal = idle.plan(None, &Target::Time(during(50))).unwrap_err().to_string();
    assert!(refusal.contains(&format!("to {}", hour(50))), "{refusal}");

    let mut gap = idle;
    gap.segments.remove(&segment(1, 7));
    let (cut_short, deposed) = (marked(steady(), 1, 11), marked(branched(), 1, 6));
    for catalogue in [gap, cut_short, deposed] {
        assert_eq!(catalogue.status().latest_restore_time, None);
        assert!(catalogue.plan(None, &Target::Time(hour(50))).is_err());
    }
}
