//! Decides how a PgBackup and its verification proceed, and when a [`schedule`] creates one.
//!
//! Each attempt is noted in the [`journal`] first. From then until it ends, the cluster's own controller passes
//! its [`order`] on to the agents. Nothing else in a cluster ever waits for a backup.

mod attempt;
pub mod decide;
#[cfg(test)]
pub mod fixture;
pub mod history;
pub mod journal;
pub mod pod;
pub mod schedule;
pub mod snapshot;
#[cfg(test)]
mod tests;
pub mod verify;

use kube::ResourceExt;
use pgkeel_common::agent::backup::{BackupRequest, Resumed};
use pgkeel_common::api::{Method, PgBackup, Repository};

use self::journal::Journal;
use crate::kind::Kind;
use crate::render::Object;
use crate::task::{self, Journal as _, age};

/// Where a complete backup is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupLocation {
    pub repository: Repository,
    pub archive: String,
    pub id: String,
    pub method: Method,
}

#[derive(Debug)]
pub enum Action {
    Create(Object),
    Delete { kind: Kind, name: String, uid: String },
}

impl Action {
    fn delete(kind: Kind, object: &impl ResourceExt) -> Self {
        Self::Delete { kind, name: object.name_any(), uid: object.uid().unwrap_or_default() }
    }
}

/// What a cluster's agents should be working on. An attempt is never sent to another repository than its own.
pub fn order(backups: &[PgBackup], repository: &Repository) -> Option<BackupRequest> {
    let orders = journals(backups).filter_map(|(backup, journal)| {
        let attempt = journal.running().filter(|_| journal.goes_to(repository))?;
        let (asked, number) = (method(backup), journal.attempts.len().try_into().ok()?);
        let request = BackupRequest {
            id: attempt.id.clone(),
            name: backup.name_any(),
            method: if asked.is_physical() { Method::Physical } else { asked },
            instance: attempt.instance,
            incremental: asked == Method::Incremental,
            resumes: attempt::resumed(&journal, asked)
                .filter(|first| first.id != attempt.id)
                .map(|first| Resumed { backup: first.id.clone(), attempt: number }),
        };
        Some((age(backup), request))
    });
    orders.min_by_key(|(age, _)| *age).map(|(_, order)| order)
}

/// The error completes a sentence that begins with the backup's name.
pub fn stored(backup: &PgBackup) -> Result<BackupLocation, String> {
    if task::unreadable::fault::<Journal>(backup).is_some() {
        return Err("has a journal that cannot be read. See its status".into());
    }
    let journal = Journal::of(backup);
    let Some(end) = &journal.end else { return Err("is not complete yet. Wait for it".into()) };
    let (Some(result), Some(origin), Some(id)) = (&end.result, &journal.origin, journal.id()) else {
        return Err("has failed. Name another".into());
    };
    Ok(BackupLocation {
        repository: origin.repository.clone(),
        archive: result.archive.clone(),
        id: id.clone(),
        method: journal.method(method(backup)),
    })
}

/// The one that was asked for.
fn method(backup: &PgBackup) -> Method {
    backup.spec.method.unwrap_or_default()
}

/// One that is being deleted, or cannot be read, counts for nothing.
fn journals(backups: &[PgBackup]) -> impl Iterator<Item = (&PgBackup, Journal)> {
    let staying = backups.iter().filter(|backup| backup.metadata.deletion_timestamp.is_none());
    let staying = staying.filter(|backup| task::unreadable::fault::<Journal>(backup).is_none());
    staying.map(|backup| (backup, Journal::of(backup)))
}
