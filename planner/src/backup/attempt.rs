//! One attempt at a backup: which instance makes it, and what has become of it. Pure.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::JobState;
use pgkeel_common::agent::backup::BackupReport;
use pgkeel_common::api::{Method, PgBackup, Storage};
use pgkeel_common::conditions::{self, bounded};
use pgkeel_common::names::Names;
use pgkeel_common::reason::Reason;
use serde_json::json;

use self::AttemptProgress::{Complete, Delivered, Failed, Lost, Running};
use super::decide::BLOCKED_TIMEOUT;
use super::journal::{Attempt, BackupResult, Journal};
use super::snapshot::BackupSnapshot;
use crate::operation;
use crate::render::short_digest;
use crate::snapshot::topology::Instance;
use crate::task::Journal as _;

/// A standby is unready during a failover and its backup goes on, but a pod on a dead node shows nothing more.
/// So an attempt is given up after half the time that it had run, within these bounds.
const MIN_UNREADY: SignedDuration = SignedDuration::from_secs(30);
const MAX_UNREADY: SignedDuration = SignedDuration::from_mins(10);
/// How long an agent may take to answer a backup request.
const AGENT_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

pub enum AttemptProgress {
    Running(String),
    /// The request has reached the agents' Secret.
    Delivered,
    Complete(String, BackupResult),
    Failed(Reason, String),
    /// Another attempt may succeed.
    Lost(String),
}

/// `None` without a primary, which has to archive the backup's WAL. Recovery on a standby would cancel a dump.
pub fn instance<'a>(
    cluster: &'a operation::OperationSnapshot,
    method: Method,
    lost: Option<&Attempt>,
) -> Option<&'a Instance> {
    let (topology, primary) = (&cluster.topology, cluster.topology.serving()?);
    let fit = |it: &&Instance| {
        let has_repository = it.mounts.repository == primary.mounts.repository;
        method.is_physical() && topology.streams(it) && it.ordinal.0 < cluster.replicas && has_repository
    };
    // Prefer a standby that has not just failed, and then one that commits do not wait for.
    let preference = |it: &&Instance| {
        (lost.is_none_or(|lost| lost.instance != it.ordinal), !topology.votes(it), it.ordinal)
    };
    Some(topology.instances.values().filter(fit).max_by_key(preference).unwrap_or(primary))
}

/// The attempt in whose directory later ones go on. A dump starts again.
pub fn resumed(journal: &Journal, method: Method) -> Option<&Attempt> {
    journal.attempts.first().filter(|_| method.is_physical())
}

pub fn begin(journal: &Journal, method: Method, instance: &Instance, now: Timestamp) -> Attempt {
    let id = format!(
        "{}-{}",
        now.strftime("%Y%m%dT%H%M%SZ"),
        short_digest(json!([journal.uid(), journal.attempts.len()]))
    );
    let directory = resumed(journal, method).map_or(&id, |first| &first.id);
    Attempt {
        message: format!("It is taken from {} as {directory}.", instance.name),
        id,
        at: conditions::time(now),
        instance: instance.ordinal,
        pod: instance.uid.clone(),
        delivered: None,
        stored: None,
        loss: None,
    }
}

/// The PVC may have grown past the spec, and the default class may change.
pub fn storage(pvcs: &[PersistentVolumeClaim], name: &str, asked: &Storage) -> Storage {
    let pvc = pvcs.iter().find(|pvc| pvc.name_any() == name).and_then(|pvc| pvc.spec.as_ref());
    let size = pvc.and_then(|pvc| pvc.resources.as_ref()?.requests.as_ref()?.get("storage"));
    Storage {
        size: size.unwrap_or(&asked.size).clone(),
        storage_class_name: pvc.map_or(&asked.storage_class_name, |it| &it.storage_class_name).clone(),
        auto_grow: None,
    }
}

/// What its instance says of it.
pub fn report<'a>(attempt: &Attempt, snapshot: &'a BackupSnapshot) -> Option<&'a BackupReport> {
    let instance = snapshot.cluster.as_ref()?.topology.instances.get(&attempt.instance)?;
    instance.report.as_ref()?.backup.as_ref().filter(|it| it.id == attempt.id)
}

pub fn follow(
    backup: &PgBackup,
    journal: &Journal,
    attempt: &Attempt,
    snapshot: &BackupSnapshot,
    now: Timestamp,
) -> AttemptProgress {
    let (cluster, name) = (&backup.spec.cluster, Names(&backup.spec.cluster).pod(attempt.instance));
    let Some(instance) =
        snapshot.cluster.as_ref().and_then(|it| it.topology.instances.get(&attempt.instance))
    else {
        return Lost(format!("{name} has gone."));
    };
    let report = report(attempt, snapshot);
    // What an agent said of this id stays true, whatever has become of its pod.
    if let Some(ended) = report.and_then(|report| ending(report, &name)) {
        return ended;
    }
    let unready = (instance.ready_changed.duration_since(attempt.at.0) / 2).clamp(MIN_UNREADY, MAX_UNREADY);
    if instance.uid != attempt.pod || instance.terminating || !instance.running {
        return Lost(format!("{name} has stopped, or has been replaced."));
    } else if !instance.ready && now.duration_since(instance.ready_changed.max(attempt.at.0)) >= unready {
        return Lost(format!("{name} has not been ready for {} seconds.", unready.as_secs()));
    } else if snapshot.spec.is_some()
        && !snapshot.settings().is_some_and(|it| journal.goes_to(&it.repository))
    {
        return Lost(format!("The repository of PgCluster {cluster} has changed."));
    }
    if let Some(report) = report {
        return Running(report.message.clone());
    }
    let order = snapshot.archiving.as_ref().and_then(|archiving| archiving.order.as_ref());
    // The agent's time runs from the delivery, which may be long after the start if the operator was down.
    match &attempt.delivered {
        None if order.is_some_and(|order| order.id == attempt.id) => Delivered,
        None if now.duration_since(attempt.at.0) >= BLOCKED_TIMEOUT => Failed(
            Reason::NotDelivered,
            format!("Its order did not reach the agents. See the status of PgCluster {cluster}."),
        ),
        Some(delivered) if now.duration_since(delivered.0) >= AGENT_TIMEOUT => Lost(format!(
            "{name} did not answer within {} seconds. See that pod's log.",
            AGENT_TIMEOUT.as_secs()
        )),
        None | Some(_) => Running(attempt.message.clone()),
    }
}

fn ending(report: &BackupReport, instance: &str) -> Option<AttemptProgress> {
    let message = report.message.clone();
    Some(match (report.state, report.archive.clone()) {
        (JobState::Running, _) => return None,
        (JobState::Done, Some(archive)) => {
            let text = |text: &Option<String>| text.as_deref().map(bounded);
            let result = BackupResult {
                archive,
                bytes: report.stored_bytes,
                id: text(&report.backup),
                parent: text(&report.parent).filter(|_| report.method == Some(Method::Incremental)),
                bad_pages: text(&report.bad_pages),
            };
            let pages = result.bad_pages.as_deref().filter(|pages| !message.contains(pages));
            let pages = pages.map(|pages| format!("{}. ", pages.trim_end_matches('.'))).unwrap_or_default();
            Complete(pages + &message, result)
        }
        (JobState::Done, None) => Failed(
            Reason::BackupFailed,
            format!("{instance} did not say where it stored it. See that pod's log."),
        ),
        (JobState::Failed, _) => Failed(Reason::BackupFailed, message),
        (JobState::Interrupted, _) => Lost(format!("{instance}: {message}")),
    })
}
