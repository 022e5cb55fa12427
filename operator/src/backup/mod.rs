//! Runs PgBackups, verifies them, and creates those of a [`schedule`].
//!
//! Each attempt is noted in the [`journal`] first. From then until it ends, the cluster's own controller passes
//! its [`order`] on to the agents. Nothing else in a cluster ever waits for a backup.

mod attempt;
mod decide;
#[cfg(test)]
pub mod fixture;
pub mod history;
mod journal;
mod lock;
mod observe;
mod scene;
mod schedule;
#[cfg(test)]
mod tests;
mod verify;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::backup::Order;
use pgkeel_common::api::{Method, PgBackup, Repository};
pub use schedule::reconcile as follow_schedules;
use serde_json::Value;

use self::decide::Decision;
use self::journal::Journal;
use crate::api::read::Source;
use crate::api::write::Writer;
use crate::api::{Error, Kind};
use crate::cluster::render::Object;
use crate::controller::Context;
use crate::task::{self, Journal as _, WHILE_OPEN, age, unless_stale};

/// No watch reports what is done to a verification's pod.
const AFTER_ACTION: Duration = Duration::from_millis(100);

/// Where a complete backup is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub repository: Repository,
    pub archive: String,
    pub id: String,
    pub method: Method,
}

#[derive(Debug)]
enum Action {
    Create(Object),
    Delete { kind: Kind, name: String, uid: String },
}

impl Action {
    fn delete(kind: Kind, object: &impl ResourceExt) -> Self {
        Self::Delete { kind, name: object.name_any(), uid: object.uid().unwrap_or_default() }
    }

    async fn take(&self, writer: Writer<'_>) -> Result<(), Error> {
        match self {
            Self::Create(object) => writer.create(object.kind, &object.name, &object.body).await,
            Self::Delete { kind, name, uid } => unless_stale(writer.delete(*kind, name, uid).await),
        }
    }
}

/// Returns when to look again, if nothing changes before then.
pub async fn reconcile(context: &Context, namespace: &str, name: &str) -> Result<Option<Duration>, Error> {
    let (mut reader, writer) = (context.reader(namespace), context.writer(namespace));
    let mut _turn = None;
    loop {
        let found: Option<PgBackup> = reader.get_as(Kind::PgBackup, name).await?;
        let Some(backup) = found.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        if task::unreadable::stalls::<Journal>(writer, &backup).await? {
            return Ok(None);
        }
        let scene = observe::scene(reader, writer, &backup, &context.settings).await?;
        let Decision { journal, status, action } = decide::decide(&backup, &scene, Timestamp::now());
        let told = journal.unwritten(&backup).is_none() && backup.status.as_ref() == Some(&status);

        if told && action.is_none() {
            return Ok(journal.is_busy().then_some(WHILE_OPEN));
        }
        if reader.source == Source::Cache {
            _turn = Some(lock::cluster(namespace, &backup.spec.cluster).await);
            reader = reader.live();
            continue;
        }
        // One write in each pass, and no action that the journal does not account for yet.
        return match action.filter(|_| told) {
            Some(action) => action.take(writer).await.map(|()| Some(AFTER_ACTION)),
            None => task::write(writer, &backup, &journal, &status).await.map(|()| Some(WHILE_OPEN)),
        };
    }
}

/// What a cluster's agents should be working on. An attempt is never sent to another repository than its own.
pub fn order(backups: &[PgBackup], repository: &Repository) -> Option<Order> {
    let orders = journals(backups).filter_map(|(backup, journal)| {
        let attempt = journal.running().filter(|_| journal.goes_to(repository))?;
        let (id, instance) = (attempt.id.clone(), attempt.instance);
        Some((age(backup), Order { id, name: backup.name_any(), method: method(backup), instance }))
    });
    orders.min_by_key(|(age, _)| *age).map(|(_, order)| order)
}

/// The error completes a sentence that begins with the backup's name.
pub fn stored(backup: &PgBackup) -> Result<Stored, String> {
    if task::unreadable::fault::<Journal>(backup).is_some() {
        return Err("has a journal that cannot be read. See its status".into());
    }
    let journal = Journal::of(backup);
    let Some(end) = &journal.end else { return Err("is not complete yet. Wait for it".into()) };
    let (Some(receipt), Some(origin), Some(attempt)) =
        (&end.result, &journal.origin, journal.attempts.last())
    else {
        return Err("has failed. Name another".into());
    };
    Ok(Stored {
        repository: origin.repository.clone(),
        archive: receipt.archive.clone(),
        id: attempt.id.clone(),
        method: method(backup),
    })
}

fn method(backup: &PgBackup) -> Method {
    backup.spec.method.unwrap_or_default()
}

/// One that is being deleted, or cannot be read, counts for nothing.
fn journals(backups: &[PgBackup]) -> impl Iterator<Item = (&PgBackup, Journal)> {
    let staying = backups.iter().filter(|backup| backup.metadata.deletion_timestamp.is_none());
    let staying = staying.filter(|backup| task::unreadable::fault::<Journal>(backup).is_none());
    staying.map(|backup| (backup, Journal::of(backup)))
}

/// Eight hexadecimal digits for a name.
fn mark(of: Value) -> String {
    crate::cluster::render::digest(&of).chars().take(8).collect()
}

fn object(kind: Kind, name: &str, mut body: Value) -> Object {
    (body["apiVersion"], body["kind"]) = (kind.resource().api_version.into(), kind.to_string().into());
    body["metadata"]["name"] = name.into();
    Object { kind, name: name.to_owned(), body }
}
