//! Where the agents send WAL and backups, and the PVCs that the pods need for it.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::backup::{Archiving, Location};
use pgkeel_common::agent::pod::REPOSITORY_DIR;
use pgkeel_common::api::{Method, PgClusterSpec, Repository};
use serde_json::json;

use super::{Action, Plan, mount_check, restore};
use crate::backup;
use crate::backup::history::{self, BackupState};
use crate::kind::Kind;
use crate::render::mounts::Mounts;
use crate::render::{Object, short_digest};
use crate::repository::locate;
use crate::snapshot::ClusterSnapshot;

/// An older backup is taken again before an upgrade.
const RECENT: SignedDuration = SignedDuration::from_hours(1);
/// With a maintenance window it is taken ahead, since it may take longer than that is open.
const RECENT_WITH_WINDOW: SignedDuration = SignedDuration::from_hours(8 * 24);
/// After a backup for an upgrade has failed. It doubles with each further one, up to about five hours.
const RETRY_PAUSE: SignedDuration = SignedDuration::from_secs(20);
const MAX_DOUBLINGS: u32 = 10;

/// Why the agents cannot be given a repository.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RepositoryError {
    #[error("{fault}")]
    Secret { fault: String },
    #[error("PVC {name} does not exist, or is being deleted. Create it")]
    Pvc { name: String },
    #[error("PVC {pvc} cannot be mounted, so new pods start without it: {}", .cause.trim_end_matches('.'))]
    Unmountable { pvc: String, cause: String },
    #[error("{pod} gets the PVC {pvc} when it is replaced")]
    Mount { pvc: String, pod: String },
    #[error(
        "the agent in {} is from before encryption, Azure, GCS and s3.addressing. A PgOperation with \
         `restart: {{}}` brings today's", .pods.join(", ")
    )]
    OlderAgent { pods: Vec<String> },
    /// The PgBackup to restore.
    #[error("PgBackup {name} {fault}")]
    Backup { name: String, fault: String },
    /// A target was given, and the PgBackup is a dump.
    #[error(
        "PgBackup {backup} is a dump, which holds one moment. Remove the target, or name a physical backup"
    )]
    Target { backup: String },
}

pub fn decide(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<Archiving> {
    let settings = spec.backup.as_ref()?;
    Some(Archiving {
        location: reach(snapshot, spec, &settings.repository)
            .unwrap_or_else(|cause| Location::Unavailable(cause.to_string())),
        timeout_seconds: settings.archive_timeout_seconds(),
        window_seconds: settings.window().map(|window| window.seconds()),
        order: backup::order(&snapshot.backups, &settings.repository),
        parallelism: settings.parallelism(),
    })
}

/// Asks for a base backup before an upgrade to the major `to`, since a restore is the only way back from that.
/// Returns what the upgrade still waits for, in a sentence.
pub fn back_up_for_upgrade(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    to: u32,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<String> {
    let (repository, system) = (&spec.backup.as_ref()?.repository, snapshot.topology.system());
    let (mut failure, mut failures) = (None, 0);
    let recent = if spec.maintenance.is_some() { RECENT_WITH_WINDOW } else { RECENT };
    // Each try has the next name, so that a repeat creates nothing twice.
    for number in 0..=snapshot.backups.len() {
        let mark = short_digest(json!([snapshot.cluster.uid(), system, repository, number]));
        let name = format!("{}-before-{to}-{mark}", snapshot.name());
        let running = format!("PgBackup {name} is being taken.");
        match snapshot.backups.iter().find(|backup| backup.name_any() == name).map(history::state) {
            Some(BackupState::Open) => return Some(running),
            Some(BackupState::Complete { at }) if now.duration_since(at) < recent => return None,
            Some(BackupState::Complete { .. }) => (failure, failures) = (None, 0),
            Some(BackupState::Useless { at, why }) => {
                let pause = RETRY_PAUSE.saturating_mul(1 << failures.min(MAX_DOUBLINGS));
                (failure, failures) = ((now.duration_since(at) < pause).then_some(why), failures + 1);
            }
            None if failure.is_some() => break,
            None => {
                let fields = json!({"spec": {"cluster": snapshot.name(), "method": Method::Physical}});
                plan.push(Action::Create(Object::unowned(snapshot, Kind::PgBackup, &name, fields)), None);
                return Some(running);
            }
        }
    }
    failure.map(|why| format!("{why} It is tried again later, or when the failed PgBackups are deleted."))
}

fn existing(snapshot: &ClusterSnapshot, repository: &Repository) -> Option<String> {
    let name = repository.pvc()?;
    let pvc = snapshot.object(Kind::PersistentVolumeClaim, name)?;
    pvc.metadata.deletion_timestamp.is_none().then(|| name.to_owned())
}

/// The PVC of `spec.backup`, unless it is gone or going.
pub fn existing_pvc(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<String> {
    existing(snapshot, &spec.backup.as_ref()?.repository)
}

/// A PVC that is gone, going or unmountable is left out, because no pod could start with it.
pub fn mounts(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Mounts {
    let unmountable = mount_check::failure(snapshot).map(|(pvc, _)| pvc);
    let repository = existing_pvc(snapshot, spec).filter(|pvc| Some(pvc) != unmountable.as_ref());
    let restore = restore::repository(snapshot, spec).and_then(|repository| existing(snapshot, &repository));
    Mounts { restore: restore.filter(|pvc| Some(pvc) != repository.as_ref()), repository }
}

/// One of the spec's repositories, as the agents reach it.
pub fn reach(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    repository: &Repository,
) -> Result<Location, RepositoryError> {
    reach_with_keys(snapshot, spec, repository, &[])
}

/// For reading an earlier backup: see [`locate`].
pub fn reach_with_keys(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    repository: &Repository,
    later_keys: &[String],
) -> Result<Location, RepositoryError> {
    let directory = repository.pvc().map(|pvc| directory(snapshot, spec, pvc)).transpose()?;
    match locate(repository, later_keys, directory.unwrap_or_default(), |name| {
        snapshot.object(Kind::Secret, name)
    }) {
        Location::Unavailable(fault) => Err(RepositoryError::Secret { fault }),
        location => Ok(location),
    }
}

/// The instances whose agent takes `location` for unavailable.
pub fn older_agents(snapshot: &ClusterSnapshot, location: &Location) -> Option<RepositoryError> {
    let instances = snapshot.topology.instances.values();
    let older = instances.filter(|it| it.report.as_ref().is_some_and(|report| !report.encrypts));
    let pods: Vec<_> = older.map(|instance| instance.name.clone()).collect();
    (!pods.is_empty() && !location.is_in_first_release()).then_some(RepositoryError::OlderAgent { pods })
}

/// An older pod may have another PVC in the same directory, so nobody is sent there until all have this one.
fn directory(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    pvc: &str,
) -> Result<&'static str, RepositoryError> {
    if let Some((pvc, cause)) = mount_check::failure(snapshot).filter(|(failed, _)| failed == pvc) {
        // A primary that has it archives on. A pod without it has no such directory, and so writes nothing.
        let topology = &snapshot.topology;
        let primary = topology.last_primary().and_then(|last| topology.instances.get(&last.ordinal));
        let mut mounted = topology.instances.values().filter_map(|it| it.mounts.repository.as_ref());
        let archives =
            primary.is_some_and(|it| it.mounts.repository.is_some()) && mounted.all(|it| *it == pvc);
        return if archives { Ok(REPOSITORY_DIR) } else { Err(RepositoryError::Unmountable { pvc, cause }) };
    }
    let missing = || RepositoryError::Pvc { name: pvc.to_owned() };
    let directory = mounts(snapshot, spec).directory(pvc).ok_or_else(missing)?;
    let mut instances = snapshot.topology.instances.values();
    match instances.find(|instance| instance.mounts.directory(pvc) != Some(directory)) {
        Some(older) => Err(RepositoryError::Mount { pvc: pvc.to_owned(), pod: older.name.clone() }),
        None => Ok(directory),
    }
}
