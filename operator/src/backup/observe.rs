//! Reads what a backup is decided on. A failed read is an error, never an empty value.

use std::collections::BTreeMap;

use futures::try_join;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use pgkeel_client::Error;
use pgkeel_client::read::Reader;
use pgkeel_client::write::{Mode, Writer};
use pgkeel_common::agent::backup::Location;
use pgkeel_common::agent::pod::REPOSITORY_DIR;
use pgkeel_common::agent::{Config, keys};
use pgkeel_common::annotations::ACCEPTED_SPEC;
use pgkeel_common::api::{PgBackup, PgClusterSpec, Repository};
use pgkeel_common::names::Names;
use pgkeel_planner::backup::journal::{Journal, VerificationStage};
use pgkeel_planner::backup::snapshot::{BackupSnapshot, VerifyPod};
use pgkeel_planner::backup::verify;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::render::pod::Release;
use pgkeel_planner::render::task_pod::ends_the_search;
use pgkeel_planner::repository::{later_keys, locate};
use pgkeel_planner::settings::Settings;
use pgkeel_planner::task::Journal as _;

use crate::operation;

pub async fn snapshot(
    reader: Reader<'_>,
    writer: Writer<'_>,
    backup: &PgBackup,
    settings: &Settings,
) -> Result<BackupSnapshot, Error> {
    let (name, journal) = (&backup.spec.cluster, Journal::of(backup));
    let mut snapshot = BackupSnapshot {
        agent_image: settings.agent_image.clone(),
        omits_ids: settings.omits_ids,
        ..BackupSnapshot::default()
    };
    if !journal.is_busy() {
        return Ok(snapshot);
    }
    (snapshot.cluster, snapshot.backups) = try_join!(
        operation::observe(reader, name, &backup.metadata),
        reader.of_cluster(Kind::PgBackup, name)
    )?;
    if snapshot.cluster.is_some() {
        let agents = Names(name).agent();
        let (set, secret, pvcs) = try_join!(
            reader.get(Kind::StatefulSet, name),
            reader.get_as::<Secret>(Kind::Secret, &agents),
            reader.of_cluster(Kind::PersistentVolumeClaim, name),
        )?;
        let stored = set.as_ref().map(|set| &set.metadata);
        let spec = ACCEPTED_SPEC.get(stored);
        if let Some(release) = stored.and_then(Release::recorded_on) {
            snapshot.omits_ids = release.omits_ids;
        }
        let config = secret.and_then(|secret| secret.data?.remove(keys::CONFIG));
        let config = config.and_then(|text| serde_json::from_slice::<Config>(&text.0).ok());
        (snapshot.spec, snapshot.archiving, snapshot.pvcs) = (spec, config.and_then(|it| it.archiving), pvcs);
    }
    snapshot.verify_pod = verify_pod(reader.live(), writer, backup, &journal, &snapshot).await?;
    Ok(snapshot)
}

/// The last spec that the cluster's controller accepted. Backups go on under it while a newer one is refused.
pub async fn accepted_spec(reader: Reader<'_>, cluster: &str) -> Result<Option<PgClusterSpec>, Error> {
    let set = reader.get(Kind::StatefulSet, cluster).await?;
    Ok(set.and_then(|set| ACCEPTED_SPEC.get(&set.metadata)))
}

/// The pod and its Secret lack the cluster's label, so the cache lacks them.
async fn verify_pod(
    reader: Reader<'_>,
    writer: Writer<'_>,
    backup: &PgBackup,
    journal: &Journal,
    snapshot: &BackupSnapshot,
) -> Result<VerifyPod, Error> {
    let (Some(name), Some(origin)) = (journal.pod(), &journal.origin) else {
        return Ok(VerifyPod::default());
    };
    let ours = |pod: &Pod| pod.owner_references().iter().any(|owner| owner.uid == journal.uid());
    let mut verify_pod =
        VerifyPod { pod: reader.get_as(Kind::Pod, name).await?.filter(ours), ..VerifyPod::default() };
    let running =
        journal.verification.as_ref().is_some_and(|it| matches!(it.stage, VerificationStage::Running { .. }));
    if !running || verify_pod.pod.is_some() && reader.get(Kind::Secret, name).await?.is_some() {
        return Ok(verify_pod);
    }
    let keys = later_keys(snapshot.spec.as_ref(), &snapshot.backups);
    verify_pod.location = Some(location(reader, &origin.repository, &keys).await?);
    let forms = verify::render::pods(backup, name, snapshot).filter(|_| verify_pod.pod.is_none());
    for (index, form) in forms.iter().flatten().enumerate() {
        verify_pod.form = index;
        verify_pod.refusal = match writer.create(form, Mode::DryRun).await {
            Ok(()) => None,
            Err(error) if error.is_refusal() || error.is_conflict() => Some(error.cause()),
            Err(error) => return Err(error),
        };
        if verify_pod.refusal.as_deref().is_none_or(ends_the_search) {
            break;
        }
    }
    Ok(verify_pod)
}

async fn location(reader: Reader<'_>, repository: &Repository, keys: &[String]) -> Result<Location, Error> {
    let names: Vec<String> =
        repository.secrets().map(|(_, name)| name.to_owned()).chain(keys.to_vec()).collect();
    let mut secrets = BTreeMap::new();
    for name in names {
        if let Some(secret) = reader.get(Kind::Secret, &name).await? {
            secrets.insert(name, secret);
        }
    }
    Ok(locate(repository, keys, REPOSITORY_DIR, |name| secrets.get(name).map(|secret| &**secret)))
}
