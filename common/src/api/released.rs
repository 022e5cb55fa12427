//! The resources as the API server stored them for a release.

use super::*;
use crate::released::FIRST;

#[test]
fn released_clusters_open_whole() {
    let clusters = FIRST.open("pgcluster", |text| serde_json::from_str::<PgCluster>(text).unwrap());
    let (spec, status) = (&clusters["ready"].spec, clusters["ready"].status.as_ref().unwrap());
    assert_eq!((spec.replicas, spec.image.0.as_str()), (2, "lab.local/postgres:17"));
    let backup = spec.backup.as_ref().unwrap();
    assert_eq!((backup.repository.pvc(), backup.verify), (Some("backups"), Some(false)));
    assert_eq!(
        (status.primary.as_deref(), status.term, status.postgres_version),
        (Some("shop-0"), Some(1), Some(17))
    );
    assert!(status.voters == ["shop-1"] && status.instances[1].voter);
    let archive = status.backup.as_ref().unwrap();
    assert_eq!(archive.last_verified_backup.as_ref().unwrap().id, "20261231T200505Z-acb88ae7");

    assert_eq!(clusters["standby"].spec.standby.as_ref().unwrap().host, "old.example.test");
    assert!(!clusters["electing"].status.as_ref().unwrap().awaited.is_empty());
    assert!(clusters["protected"].spec.deletion_protection && clusters["protected"].spec.paused);
    let class = &clusters["storage-class"].spec.storage.storage_class_name;
    assert_eq!(class.as_deref(), Some("shrink-jvht5-first"));
}

#[test]
fn released_backups_open_whole() {
    let backups = FIRST.open("pgbackup", |text| serde_json::from_str::<PgBackup>(text).unwrap());
    let (spec, status) = (&backups["dump"].spec, backups["dump"].status.as_ref().unwrap());
    assert_eq!((spec.cluster.as_str(), spec.method), ("shop", Some(Method::Dump)));
    assert_eq!(status.archive.as_deref(), Some("dump-kz8bl.shop.7725562162640166931"));
    assert_eq!((status.id.as_deref(), status.stored_bytes), (Some("20261231T200657Z-cfcd8de2"), Some(1840)));
    assert_eq!(backups["verified"].spec.method, Some(Method::Physical));
}

#[test]
fn released_operations_open_whole() {
    let operations = FIRST.open("pgoperation", |text| serde_json::from_str::<PgOperation>(text).unwrap());
    let spec = |name: &str| operations[name].spec.clone();
    let failover = spec("failover").failover.unwrap();
    assert_eq!((failover.instance.as_str(), failover.term, failover.accept_data_loss), ("shop-1", 1, true));
    assert_eq!(spec("switchover").switchover.unwrap().instance.as_deref(), Some("shop-2"));
    assert_eq!(spec("rebuild").rebuild.unwrap().id, "31331d10516ebb5e");
    assert!(spec("restart").restart.is_some());
    assert!(spec("vacuum-full").vacuum.unwrap().full && spec("analyze").vacuum.unwrap().analyze);
    assert_eq!(
        (spec("deadline").deadline_seconds, spec("ttl").ttl_seconds_after_finished),
        (Some(12), Some(1))
    );
    assert_eq!(spec("benchmark").benchmark.unwrap().seconds, Some(2));
    let status = operations["benchmark"].status.clone().unwrap();
    assert_eq!(
        (status.phase.as_deref(), status.previous_primary.as_deref()),
        (Some("Complete"), Some("shop-0"))
    );
    assert_eq!(status.benchmark.unwrap().transactions_per_second, 1980);
}
