//! Creates the PgBackups that a cluster's schedules ask for, and a base backup whenever nothing can be restored.
//! It deletes the old ones.
//!
//! The PgBackups are the only memory. They have no owner, so that a restore can name one after the cluster has gone.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_client::read::{ReadFrom, Reader};
use pgkeel_client::{Error, parse};
use pgkeel_common::annotations::UPGRADE;
use pgkeel_common::api::PgCluster;
use pgkeel_common::upgrade_journal::UpgradeStage;
use pgkeel_planner::backup::schedule::{self, ScheduleSnapshot};
use pgkeel_planner::kind::Kind;

use super::observe::accepted_spec;
use crate::controller::Context;

/// Returns when to look again, if nothing changes before then.
pub async fn reconcile(context: &Context, namespace: &str, name: &str) -> Result<Option<Duration>, Error> {
    let (mut reader, writer) = (context.reader(namespace), context.writer(namespace));
    loop {
        let Some(snapshot) = observe(reader, name).await? else { return Ok(None) };
        let now = Timestamp::now();
        let actions = schedule::plan(&snapshot, now);
        if reader.source == ReadFrom::Cache && !actions.is_empty() {
            reader = reader.live();
            continue;
        }
        // One that is refused must not keep the others from being tried.
        let mut outcome = Ok(());
        for action in actions {
            outcome = outcome.and(super::execute(writer, &action).await);
        }
        return outcome.map(|()| Some(schedule::pause(&snapshot.settings, now)));
    }
}

/// `None` unless the cluster exists, and has backups.
async fn observe(reader: Reader<'_>, name: &str) -> Result<Option<ScheduleSnapshot>, Error> {
    let found =
        reader.get(Kind::PgCluster, name).await?.filter(|it| it.metadata.deletion_timestamp.is_none());
    let Some(cluster) = found.and_then(|it| parse::<PgCluster>(&it).ok()) else { return Ok(None) };
    let Some(settings) = accepted_spec(reader, name).await?.and_then(|spec| spec.backup) else {
        return Ok(None);
    };
    let (topology, backups) = futures::try_join!(
        pgkeel_client::observe::topology(reader, name),
        reader.of_cluster(Kind::PgBackup, name)
    )?;
    Ok(Some(ScheduleSnapshot {
        cluster: name.to_owned(),
        uid: cluster.uid().unwrap_or_default(),
        created: cluster.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        suspended: cluster.spec.paused || cluster.spec.replicas == 0,
        upgraded: is_upgraded(reader, name).await?,
        settings,
        topology,
        backups,
    }))
}

/// Whether an upgrade's journal is at one of the steps in which the new major runs.
async fn is_upgraded(reader: Reader<'_>, name: &str) -> Result<bool, Error> {
    let set = reader.get(Kind::StatefulSet, name).await?;
    let journal = set.and_then(|set| UPGRADE.get(&set.metadata)?);
    Ok(journal.is_some_and(|it| matches!(it.stage, UpgradeStage::Starting { .. } | UpgradeStage::Finishing)))
}
