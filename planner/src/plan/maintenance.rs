//! Whether restarts wait for the maintenance window.
//!
//! Most changes are written at once, and only the replacement of pods waits. The few that would do harm before
//! their restart are kept out of the applied spec.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::annotations::Data;
use pgkeel_common::api::{BackupSettings, PgClusterSpec};
use pgkeel_common::parameters::{self, STANDBY_LIMITS};
use pgkeel_common::time::Opening;

use super::{Plan, archiving, rollout};
use crate::operation::Requests;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::topology::Instance;

const MEMORY_SETTINGS: [&str; 8] = [
    "autovacuum_work_mem",
    "logical_decoding_work_mem",
    "maintenance_work_mem",
    "min_dynamic_shared_memory",
    "shared_buffers",
    "temp_buffers",
    "wal_buffers",
    "work_mem",
];

/// By default there is no window, and nothing waits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Maintenance {
    /// Present while the window is closed.
    pub opens: Option<Opening>,
    /// No pod that serves is replaced. False outside the window too, if a restart was asked for or is a repair.
    pub holds_restarts: bool,
    /// There is a window, and it is open or a restart was asked for. An older agent is then replaced too.
    pub is_open: bool,
    /// A sentence on each change that waits.
    pub pending: Vec<String>,
}

/// Returns the spec to apply.
pub fn decide(
    snapshot: &ClusterSnapshot,
    mut spec: PgClusterSpec,
    now: Timestamp,
    plan: &mut Plan,
) -> PgClusterSpec {
    let Some(window) = &spec.maintenance else { return spec };
    let opens = window.closed_until(now);
    let has_clients = snapshot.count() > 0 && spec.replicas > 0 && snapshot.data() == Data::Present;
    let is_asked = !Requests::of(&snapshot.operations, snapshot.names()).restart.is_empty();
    let waits = opens.is_some() && has_clients && !is_asked;
    let mut pending = Vec::new();
    if let Some(accepted) = snapshot.accepted_spec().filter(|_| waits) {
        pending.extend(hold_limits(snapshot, &accepted, &mut spec, now));
        pending.extend(hold_memory_settings(snapshot, &accepted, &mut spec));
        pending.extend(hold_repository(snapshot, &accepted, &mut spec));
        pending.extend(hold_pool_mode(&accepted, &mut spec));
    }
    let holds_restarts = waits && !limits_are_changing(snapshot) && !lacks_repository(snapshot, &spec);
    plan.maintenance = Maintenance { opens, holds_restarts, is_open: !waits, pending };
    spec
}

/// A primary restarts by itself for a lower limit, and a standby cannot follow one that has started with a higher.
fn hold_limits(
    snapshot: &ClusterSnapshot,
    accepted: &PgClusterSpec,
    spec: &mut PgClusterSpec,
    now: Timestamp,
) -> Option<String> {
    let instances = || snapshot.topology.instances.values();
    if instances().all(|instance| rollout::is_overdue(instance, now)) {
        return None;
    }
    let (old, new) = (parameters::canonical(accepted), parameters::canonical(spec));
    let is_blamed = |name: &str| instances().flat_map(Instance::reported).any(|it| it.message.contains(name));
    let limits = STANDBY_LIMITS.into_iter().filter(|(name, default)| {
        let [old, new] =
            [&old, &new].map(|all| all.get(*name).cloned().unwrap_or_else(|| default.to_string()));
        old != new && !is_blamed(name)
    });
    let names: Vec<_> = limits.map(|(name, _)| name).collect();
    keep_parameters(&names, accepted, spec);
    (!names.is_empty()).then(|| format!("A restart for {}.", names.join(", ")))
}

/// Admission judged them against the spec's memory. A reload or a crash would apply them in a pod that has less.
fn hold_memory_settings(
    snapshot: &ClusterSnapshot,
    accepted: &PgClusterSpec,
    spec: &mut PgClusterSpec,
) -> Option<String> {
    let (request, limit) = (spec.resources.request("memory"), spec.resources.limit("memory"));
    let has_less = |instance: &Instance| {
        let held = |name: &str| instance.size.applied.0.get(name).copied();
        held("requests.memory") < request.or(limit)
            || held("limits.memory").is_some_and(|held| limit.is_none_or(|limit| held < limit))
    };
    snapshot.topology.instances.values().find(|it| it.running && has_less(it))?;
    let (old, new) = (parameters::canonical(accepted), parameters::canonical(spec));
    let rises = |name: &&str| {
        let [old, new] = [&old, &new].map(|all| parameters::memory_bytes(all.get(*name)?));
        new > old
    };
    let names: Vec<_> = MEMORY_SETTINGS.into_iter().filter(rises).collect();
    keep_parameters(&names, accepted, spec);
    (!names.is_empty()).then(|| format!("Raising {}, once every pod has its new memory.", names.join(", ")))
}

fn keep_parameters(names: &[&str], accepted: &PgClusterSpec, spec: &mut PgClusterSpec) {
    let is_held = |key: &str| names.iter().any(|name| key.eq_ignore_ascii_case(name));
    spec.parameters.retain(|key, _| !is_held(key));
    spec.parameters.extend(accepted.parameters.clone().into_iter().filter(|(key, _)| is_held(key)));
}

/// Archiving would stop until every pod has the new PVC, so it goes on as before, unless the old PVC is unusable.
fn hold_repository(
    snapshot: &ClusterSnapshot,
    accepted: &PgClusterSpec,
    spec: &mut PgClusterSpec,
) -> Option<String> {
    let new = spec.backup.clone()?;
    let (pvc, old) = (new.repository.pvc()?.to_owned(), accepted.backup.as_ref().map(|it| &it.repository));
    if let Some(old) = old.and_then(|old| old.pvc())
        && (old == pvc || archiving::mounts(snapshot, accepted).repository.is_none())
    {
        return None;
    }
    spec.backup = old.map(|old| BackupSettings { repository: old.clone(), ..new });
    Some(format!("Backups to PVC {pvc}, which only new pods can mount."))
}

/// The pools' default size follows the mode, and would be reloaded at once.
fn hold_pool_mode(accepted: &PgClusterSpec, spec: &mut PgClusterSpec) -> Option<String> {
    let (old, pooler) = (accepted.pooler.as_ref()?.mode, spec.pooler.as_mut()?);
    let new = std::mem::replace(&mut pooler.mode, old);
    (new != old).then(|| format!("Replacing the pooler's pods, for the mode {new:?}."))
}

/// Instances with different limits may be unable to follow one another, so such a rollout is finished.
fn limits_are_changing(snapshot: &ClusterSnapshot) -> bool {
    let topology = &snapshot.topology;
    let reports = || topology.instances.values().filter_map(|it| Some((it, it.report.as_ref()?)));
    let is_limit = |name: &String| STANDBY_LIMITS.iter().any(|(limit, _)| limit == name);
    // A standby that cannot lower its limits before the primary has reports no applied version.
    let awaits_primary = reports()
        .any(|(it, report)| topology.streams(it) && !report.unchecked && report.applied.is_none())
        && reports().any(|(it, report)| topology.serves(it) && !report.pending_restart.is_empty());
    awaits_primary || reports().any(|(_, report)| report.pending_restart.iter().any(is_limit))
}

/// No WAL is archived until every pod has the repository's PVC.
fn lacks_repository(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> bool {
    let wanted = archiving::mounts(snapshot, spec).repository;
    wanted.is_some() && snapshot.topology.instances.values().any(|it| it.mounts.repository != wanted)
}
