use std::slice;

use pgkeel_common::agent::backup::Target;
use proptest::prelude::*;

use super::{super::example::*, *};
use crate::{Leftover, Partial, Plan};

fn hours(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count * 3600))
}

fn ids(ids: &[BackupId]) -> Vec<&str> {
    ids.iter().map(BackupId::as_str).collect()
}

fn pruned(mut catalogue: Catalogue, pruning: &Pruning) -> Catalogue {
    catalogue.backups.retain(|backup| !pruning.backups.contains(&backup.info.id));
    catalogue.segments.retain(|segment, _| !pruning.segments.contains(segment));
    catalogue
}

fn steady() -> Catalogue {
    archive().wal(1, 1..=9).backup("a", 1, 2).backup("b", 1, 4).backup("c", 1, 6).backup("d", 1, 8)
}

#[test]
fn the_window_keeps_the_backup_before_its_start_and_the_wal_from_there() {
    let pruning = steady().pruning(hour(10), hours(5), None);
    assert_eq!(ids(&pruning.backups), ["a"]);
    assert_eq!(pruning.segments, [segment(1, 1), segment(1, 2), segment(1, 3)]);
}

#[test]
fn without_a_window_or_with_an_endless_one_nothing_finished_is_removed() {
    assert!(steady().pruning(hour(999), None, None).is_empty());
    assert!(steady().pruning(hour(999), Some(Duration::MAX), None).is_empty());
}

#[test]
fn the_window_does_not_rest_on_a_damaged_backup() {
    let pruning = steady().found("b", VerifyOutcome::Damaged).pruning(hour(10), hours(5), None);
    assert_eq!((ids(&pruning.backups), pruning.segments), (vec!["b"], vec![segment(1, 1)]));
}

#[test]
fn the_last_backup_without_bad_pages_stays_with_its_own_wal_until_there_is_another() {
    let mut catalogue = steady();
    for backup in &mut catalogue.backups[2..] {
        backup.info.packs.as_mut().unwrap().bad_pages.count = 1;
    }
    let pruning = catalogue.pruning(hour(99), hours(1), None);
    assert_eq!(ids(&pruning.backups), ["a", "c"]);
    assert_eq!(pruning.segments, [1, 2, 3, 5, 6, 7].map(|number| segment(1, number)));
    assert_eq!(
        ids(&catalogue.backup("e", 1, 9).pruning(hour(99), hours(1), None).backups),
        ["a", "b", "c", "d"]
    );
}

#[test]
fn the_window_does_not_rest_on_a_deposed_primarys_backup() {
    let pruning = steady().fork(1, 2, 7).pruning(hour(99), hours(1), None);
    assert_eq!(ids(&pruning.backups), ["a", "b"]);
    assert_eq!(pruning.segments.last(), Some(&segment(1, 5)));
}

#[test]
fn the_last_verified_backup_keeps_its_wal_until_two_others_have_taken_its_place() {
    let catalogue = steady().found("a", VerifyOutcome::Sound);
    assert_eq!(catalogue.pruning(hour(10), hours(5), None).segments, [segment(1, 1)]);

    let pruning = catalogue.pruning(hour(10), hours(3), None);
    assert_eq!(ids(&pruning.backups), ["b"]);
    assert_eq!(pruning.segments, [1, 3, 4, 5].map(|number| segment(1, number)));
}

#[test]
fn with_only_dumps_the_last_good_one_stays_and_old_wal_goes() {
    let catalogue =
        archive().wal(1, 1..=3).dump("x", 1).dump("y", 2).dump("z", 3).found("z", VerifyOutcome::Damaged);
    let pruning = catalogue.pruning(hour(99), hours(1), None);
    assert_eq!(
        (ids(&pruning.backups), pruning.segments),
        (vec!["x", "z"], vec![segment(1, 1), segment(1, 2)])
    );
}

#[test]
fn no_wal_goes_while_a_backup_runs() {
    let segments =
        |running: &str| steady().pruning(hour(10), hours(5), running.parse().ok().as_ref()).segments;
    assert_eq!((segments("e").len(), segments("d").len()), (0, 3));
}

#[test]
fn a_parent_stays_with_its_own_wal_for_as_long_as_an_increment_does() {
    let catalogue =
        archive().wal(1, 1..=9).backup("a", 1, 2).increment("b", 1, 4).increment("c", 1, 6).backup("d", 1, 8);
    let pruning = catalogue.pruning(hour(10), hours(3), None);
    assert_eq!(ids(&pruning.backups), ["b"]);
    assert_eq!(pruning.segments, [1, 3, 4, 5].map(|number| segment(1, number)));
    assert_eq!(ids(&catalogue.pruning(hour(10), hours(1), None).backups), ["b", "c", "a"]);
    assert_eq!(ids(&catalogue.pruning(hour(10), hours(1), Some(&"e".parse().unwrap())).backups), ["b", "c"]);
}

#[test]
fn a_damaged_or_otherwise_encrypted_backup_is_no_parent_and_its_increments_are_not_offered() {
    let catalogue = archive().wal(1, 1..=9).backup("a", 1, 2).backup("b", 1, 4).increment("c", 1, 6);
    let chosen = |it: &Catalogue| {
        Plan::choose(slice::from_ref(it), None, &Target::Latest).unwrap().backup.id.to_string()
    };
    assert_eq!((chosen(&catalogue).as_str(), catalogue.parent(&[]).unwrap().id.as_str()), ("c", "b"));
    assert_eq!(catalogue.parent(&["age1new".into()]), None);

    let damaged = catalogue.clone().found("b", VerifyOutcome::Damaged);
    assert_eq!((chosen(&damaged).as_str(), damaged.parent(&[]).unwrap().id.as_str()), ("a", "a"));
    assert_eq!(chosen(&damaged.found("c", VerifyOutcome::Sound)), "c");
    assert_eq!(
        chosen(&pruned(catalogue, &Pruning { backups: vec!["b".parse().unwrap()], ..Pruning::default() })),
        "a"
    );
}

#[test]
fn what_is_unfinished_goes_once_it_is_stale_and_not_on_order() {
    let mut catalogue = steady();
    for (name, modified) in [("stale", hour(1)), ("fresh", hour(10)), ("running", hour(1))] {
        catalogue.partial.push(Partial { id: name.parse().unwrap(), modified });
    }
    for (name, modified) in [("stale", hour(1)), ("fresh", hour(10))] {
        catalogue.leftovers.push(Leftover { name: name.into(), modified });
    }
    let pruning = catalogue.pruning(hour(10), None, Some(&"running".parse().unwrap()));
    assert_eq!((ids(&pruning.partial), pruning.leftovers), (vec!["stale"], vec!["stale".to_owned()]));
}

/// A life of one event an hour: backups, dumps, lost segments, and failovers that may lose the last hour.
fn life() -> impl Strategy<Value = Catalogue> {
    let result = prop::option::of(prop_oneof![Just(VerifyOutcome::Sound), Just(VerifyOutcome::Damaged)]);
    prop::collection::vec((0..12, result), 1..30).prop_map(|events| {
        let (mut catalogue, mut timeline) = (archive().wal(1, 1..=1), 1);
        for (number, (event, result)) in (2..).zip(events) {
            let id = format!("b{number}");
            catalogue = match event {
                0 | 1 => catalogue.backup(&id, timeline, number),
                2 | 3 => catalogue.increment(&id, timeline, number),
                4 => catalogue.dump(&id, number),
                5 => continue,
                6 | 7 => {
                    let (parent, from) = (timeline, if event == 6 { number } else { number - 1 });
                    timeline += 100;
                    catalogue.fork(parent, timeline, from).wal(timeline, from..=number)
                }
                _ => catalogue,
            };
            catalogue = catalogue.wal(timeline, number..=number);
            if let (0..=4, Some(outcome)) = (event, result) {
                catalogue = catalogue.found(&id, outcome);
            }
        }
        catalogue
    })
}

proptest! {
    #[test]
    fn every_point_in_the_window_is_restored_as_before(before in life(), now in 30..40_u64, window in 0..30_u64) {
        let after = pruned(before.clone(), &before.pruning(hour(now), hours(window), None));
        let times = (now - window..now).flat_map(|number| [hour(number), during(number)]);
        for target in times.map(Target::Time).chain([Target::Latest]) {
            let plan = |catalogue| Plan::choose(slice::from_ref(catalogue), None, &target).map(|it| (it.backup, it.replay));
            if let Ok(expected) = plan(&before) {
                prop_assert_eq!(plan(&after), Ok(expected));
            }
        }
    }

    #[test]
    fn the_last_good_and_the_last_verified_of_each_method_stay_whole(before in life(), window in 0..40_u64) {
        let after = pruned(before.clone(), &before.pruning(hour(40), hours(window), None));
        for is_physical in [true, false] {
            let last_good = before.of_kind(is_physical).rfind(|backup| before.is_good(backup));
            for backup in last_good.into_iter().chain(before.last_verified(is_physical)) {
                prop_assert!(after.backups.contains(backup));
            }
        }
        for span in after.backups.iter().filter_map(|backup| backup.info.wal) {
            prop_assert_eq!(after.missing(&span), before.missing(&span));
        }
    }

    #[test]
    fn no_increment_is_without_its_parent_wherever_pruning_stops(before in life(), window in 0..40_u64) {
        let pruning = before.pruning(hour(40), hours(window), None);
        for count in 0..=pruning.backups.len() {
            let done = Pruning { backups: pruning.backups[..count].to_vec(), ..Pruning::default() };
            let left = pruned(before.clone(), &done).backups;
            for parent in left.iter().filter_map(|backup| backup.info.parent()) {
                prop_assert!(left.iter().any(|backup| backup.info.id == *parent));
            }
        }
    }

    #[test]
    fn pruning_again_removes_nothing(before in life(), window in 0..40_u64) {
        let after = pruned(before.clone(), &before.pruning(hour(40), hours(window), None));
        prop_assert_eq!(after.pruning(hour(40), hours(window), None), Pruning::default());
    }
}
