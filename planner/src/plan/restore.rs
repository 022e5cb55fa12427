//! What the first instance restores, while there is no data.

use pgkeel_common::agent::backup::{Location, Restore, Target};
use pgkeel_common::api::{self, Method, PgClusterSpec, Repository};
use pgkeel_protocol::Cause;

use super::archiving::{self, RepositoryError};
use super::{Plan, Wait, bootstrap};
use crate::backup::{self, BackupLocation};
use crate::snapshot::ClusterSnapshot;

/// Replaces the restore once there is data. This removes its credentials from the agents' Secret, and makes an agent
/// that finds every volume empty wait instead of running `initdb`.
const NOT_READ: &str =
    "spec.bootstrap.restore has not been read for a new database yet. The operator does that";

pub fn decide(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, plan: &mut Plan) -> Option<Restore> {
    spec.bootstrap.restore.as_ref()?;
    Some(match request(snapshot, spec) {
        None => unavailable(NOT_READ.to_owned()),
        Some(Ok(request)) => {
            plan.waits.extend(archiving::older_agents(snapshot, &request.location).map(Wait::Restore));
            request
        }
        Some(Err(cause)) => {
            let waiting = unavailable(cause.to_string());
            plan.waits.extend((spec.replicas > 0).then_some(Wait::Restore(cause)));
            waiting
        }
    })
}

fn unavailable(why: String) -> Restore {
    let location = Location::Unavailable(why);
    Restore { location, archive: None, backup: None, dump_file: None, target: Target::Latest }
}

/// Whether the agents have found that no volume holds data.
pub fn is_empty(snapshot: &ClusterSnapshot) -> bool {
    !bootstrap::has_data(snapshot) && snapshot.topology.election_cause() == Some(Cause::NewCluster)
}

/// The spec's restore, unless there is data. A lost leader record says nothing of that, so the last answer stands.
pub fn pending<'a>(snapshot: &ClusterSnapshot, spec: &'a PgClusterSpec) -> Option<&'a api::Restore> {
    let had_data =
        || snapshot.config().and_then(|config| config.restore) == Some(unavailable(NOT_READ.to_owned()));
    spec.bootstrap
        .restore
        .as_ref()
        .filter(|_| is_empty(snapshot) || !(bootstrap::has_data(snapshot) || had_data()))
}

/// The one that a pending restore reads, if that is known.
pub fn repository(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<Repository> {
    let restore = pending(snapshot, spec)?;
    match &restore.backup_ref {
        Some(reference) => Some(stored(snapshot, &reference.name).ok()?.repository),
        None => restore.repository.clone(),
    }
}

/// `None` unless a restore is pending. An applied spec is valid, so it has a source and a readable target.
pub fn request(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<Result<Restore, RepositoryError>> {
    let restore = pending(snapshot, spec)?;
    let target = restore.target().ok()?;
    let Some(reference) = &restore.backup_ref else {
        let api::Restore { archive, backup, dump_file, .. } = restore.clone();
        let location = archiving::reach(snapshot, spec, restore.repository.as_ref()?);
        return Some(location.map(|location| Restore { location, archive, backup, dump_file, target }));
    };
    Some(stored(snapshot, &reference.name).and_then(|BackupLocation { repository, archive, id, method }| {
        if method == Method::Dump && target != Target::Latest {
            return Err(RepositoryError::Target { backup: reference.name.clone() });
        }
        let location = archiving::reach_with_keys(snapshot, spec, &repository, &snapshot.source_keys)?;
        Ok(Restore { location, archive: Some(archive), backup: Some(id), dump_file: None, target })
    }))
}

/// From the PgBackup's own journal, since its cluster may be gone or may have moved to another repository.
fn stored(snapshot: &ClusterSnapshot, name: &str) -> Result<BackupLocation, RepositoryError> {
    let missing = || "does not exist. Create it, or give a repository instead".to_owned();
    let found = snapshot.sources.get(name).ok_or_else(missing);
    found.and_then(backup::stored).map_err(|fault| RepositoryError::Backup { name: name.to_owned(), fault })
}
