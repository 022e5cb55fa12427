//! Backups of the cluster `shop`, for unit tests.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::api::{Image, Method, PgBackup, Repository, Storage};
use pgkeel_common::conditions;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Ordinal;
use serde_json::json;

use super::journal::{BackupEnd, BackupOrigin, BackupResult, Journal};
use super::{BackupLocation, attempt};
use crate::fixture::NOW;
use crate::snapshot::topology::Instance;
use crate::task::Journal as _;

pub(super) fn backup(name: &str, method: Method, created: Timestamp) -> PgBackup {
    let metadata = json!({"name": name, "uid": name, "creationTimestamp": conditions::time(created)});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"cluster": "shop", "method": method}}))
        .unwrap()
}

pub(super) fn note(backup: &mut PgBackup, change: impl FnOnce(&mut Journal)) {
    let mut journal = Journal::of(backup);
    change(&mut journal);
    backup.annotations_mut().extend(journal.text().map(|text| (journal.key(), text)));
}

/// Makes it one that `shop-2` has been told to take.
pub(super) fn begin(backup: &mut PgBackup, repository: &Repository, now: Timestamp) {
    note(backup, |journal| {
        let instance = Instance { ordinal: Ordinal(2), ..Instance::default() };
        journal.attempts = vec![attempt::begin(journal, Method::Physical, &instance, now)];
        journal.origin = Some(BackupOrigin {
            repository: repository.clone(),
            image: Image("postgres:17".into()),
            major: Some(17),
            storage: Storage::default(),
            parameters: [].into(),
        });
    });
}

pub(super) fn finish(backup: &mut PgBackup, archive: &str, now: Timestamp) {
    let result = BackupResult { archive: archive.into(), ..BackupResult::default() };
    note(backup, |journal| {
        journal.end = Some(BackupEnd::complete(now, Reason::Stored, "It is stored.", Some(result)))
    });
}

/// A physical backup that `shop-2` has been told to take.
pub fn running(name: &str, repository: &Repository) -> PgBackup {
    let mut backup = backup(name, Method::Physical, NOW);
    begin(&mut backup, repository, NOW);
    backup
}

pub fn complete(name: &str, stored: BackupLocation) -> PgBackup {
    let mut backup = backup(name, stored.method, NOW);
    begin(&mut backup, &stored.repository, NOW);
    note(&mut backup, |journal| journal.attempts[0].id = stored.id);
    finish(&mut backup, &stored.archive, NOW);
    backup
}

pub fn failed(name: &str, now: Timestamp) -> PgBackup {
    let mut backup = backup(name, Method::Physical, now);
    note(&mut backup, |journal| journal.end = Some(BackupEnd::failed(now, Reason::BackupFailed, "No room.")));
    backup
}
