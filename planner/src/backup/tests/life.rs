//! Waiting, turns and memory.

use super::*;

#[test]
fn a_complete_backup_says_where_it_is_even_after_its_cluster_has_gone() {
    let mut run = Run::started();
    let id = run.order().unwrap().id;
    assert!(id.starts_with("20270115T080000Z-"), "{id}");
    assert_eq!(stored(&run.backup).unwrap_err(), "is not complete yet. Wait for it");
    run.agent_says(JobState::Running, "half way").becomes("Running", "half way");

    let mut run = run.complete().with(Run::delete_cluster);
    let (status, place) = (run.status(), stored(&run.backup).unwrap());
    assert_eq!((place.repository, &*place.archive, &place.id), (repository(), ARCHIVE, &id));
    assert_eq!(
        (status.id, status.archive.as_deref(), status.stored_bytes),
        (Some(id), Some(ARCHIVE), Some(42))
    );
    assert_eq!(run.order(), None);
    assert_eq!(run.events, ["Started", "Stored"]);
}

#[test]
fn one_whose_cluster_is_deleted_half_way_does_not_wait_for_another() {
    let mut run = Run::started().with(Run::delete_cluster);
    run.becomes("Running", "has gone");
    run.after(5)
        .becomes("Failed ClusterNotFound", "PgCluster shop was deleted before the backup was complete");
}

#[test]
fn it_names_what_is_wrong_and_waits_a_while_for_the_cure() {
    let unavailable: Change = |run| {
        run.snapshot.archiving.as_mut().unwrap().location =
            Location::Unavailable("Secret s3 is missing".into());
    };
    let cases: [(Change, _, _); 6] = [
        (Run::delete_cluster, "ClusterNotFound", "PgCluster shop does not exist"),
        (|run| run.spec().backup = None, "NotConfigured", "spec.backup"),
        (|run| run.cluster().paused = true, "Paused", "spec.paused"),
        (|run| run.cluster().replicas = 0, "Hibernated", "spec.replicas"),
        (|run| run.instance(0).ready = false, "NoPrimary", "has no primary"),
        (unavailable, "RepositoryUnavailable", "Secret s3 is missing."),
    ];
    for (fault, reason, words) in cases {
        let mut run = Run::new().with(fault);
        run.becomes("Pending", words);
        run.after(899).becomes("Pending", words);
        assert_eq!(run.order(), None);
        run.clone().with(|run| run.snapshot = Run::new().snapshot).becomes("Running", "shop-2");
        run.after(1).becomes(&format!("Failed {reason}"), words);
        assert_eq!(stored(&run.backup).unwrap_err(), "has failed. Name another");
    }
}

#[test]
fn one_that_has_begun_goes_first_and_then_the_oldest() {
    let waiting = |name| fixture::backup(name, Method::Dump, NOW);
    let mut run = Run::new();
    run.snapshot.backups = vec![waiting("a2"), waiting("a1"), run.backup.clone(), waiting("c1")];
    run.becomes("Pending", "PgBackup a1 goes first.");
    run.snapshot.backups.push(fixture::running("z1", &repository()));
    run.becomes("Pending", "PgBackup z1 goes first.");

    run.snapshot.backups[0].metadata.deletion_timestamp = Some(conditions::time(NOW));
    fixture::finish(&mut run.snapshot.backups[1], ARCHIVE, NOW);
    fixture::finish(&mut run.snapshot.backups[4], ARCHIVE, NOW);
    run.becomes("Running", "shop-2");

    run.snapshot.backups = vec![waiting("a0")];
    run.agent_says(JobState::Interrupted, "stopped").settle();
    run.after(5).becomes("Running", "It is taken from shop-1");
}

#[test]
fn waiting_for_its_turn_does_not_count_as_a_fault_but_ends_after_a_day() {
    let mut run = Run::new().with(|run| run.snapshot.backups = vec![fixture::running("z1", &repository())]);
    for _ in 0..2 {
        run.instance(0).ready = false;
        run.after(3600).becomes("Pending", "no primary");
        run.instance(0).ready = true;
        run.becomes("Pending", "goes first");
    }
    run.after(22 * 3600).becomes("Failed DeadlineExceeded", "24 hours. PgBackup z1 goes first.");
}

#[test]
fn a_rollout_or_a_restart_goes_first() {
    let restart: Change = |run| {
        let cluster = run.cluster();
        cluster.operations =
            vec![operation::fixture::started("op", json!({"restart": {}}), &cluster.topology)];
    };
    for change in [restart, |run| run.cluster().new_template = true] {
        Run::new().with(change).becomes("Pending", "The rollout of PgCluster shop goes first.");
    }
}

#[test]
fn deleting_it_withdraws_its_order_and_no_order_goes_to_another_repository() {
    let mut run = Run::started();
    assert_eq!(run.order().map(|it| (it.name, it.instance)), Some(("b1".into(), Ordinal(2))));
    assert_eq!(order(std::slice::from_ref(&run.backup), &Repository::default()), None);
    run.backup.metadata.deletion_timestamp = Some(conditions::time(NOW));
    assert_eq!(run.order(), None);
}

#[test]
fn erased_or_forged_status_and_a_replaced_manifest_change_nothing() {
    let forged =
        Run::new().with(|run| run.backup = fixture::backup("b2", Method::Dump, NOW)).complete().status();
    let changes: [Change; 2] = [|run| run.backup.status = None, |run| run.backup.metadata.annotations = None];
    for before in [Run::started(), Run::new().complete()] {
        let forgery = before.clone().with(|run| run.backup.status = Some(forged.clone()));
        for mut run in changes.map(|change| before.clone().with(change)).into_iter().chain([forgery]) {
            run.after(10).settle();
            assert_eq!(run.backup, before.backup);
        }
    }
}

#[test]
fn a_copy_with_another_uid_is_a_new_backup() {
    let mut run = Run::new().complete();
    let first = run.status().id;
    run.backup.metadata.uid = Some("copy".into());
    run.becomes("Running", "shop-2");
    assert_ne!(run.status().id, first);
}
