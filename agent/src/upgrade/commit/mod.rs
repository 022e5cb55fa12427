//! What an instance does about an upgrade, under the volume's lock and before the protocol sees the volume.
//!
//! The commit point is one compare-and-swap of the leader record, by the instance that has the converted data. It
//! succeeds only if that instance still led last, so no acknowledged commit is anywhere else. From then on the old
//! data is another database to every agent, and none serves it.

use std::{io, path::Path};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use pgkeel_common::{
    agent::{Config, FORMAT, Problem, pod::DATA_DIR, record, upgrade::Lineage},
    names::{ROLE_LABEL, ROLE_PRIMARY},
    reason::Reason,
};
use pgkeel_protocol::{
    Cause, Data, Election, InstanceId, Lead, Member, PvcId, Record, Stored, SystemId, Timeline,
};
use serde_json::json;

use super::marker::{self, Marker};
use crate::{
    kube::{Cluster, Pod, call, record::RecordStore},
    postgres::bootstrap,
    volume::Volume,
};

pub struct UpgradeGate<'a> {
    pub cluster: &'a Cluster,
    pub records: &'a RecordStore,
    pub config: &'a Config,
    pub pvc: PvcId,
}

#[derive(Clone, Copy)]
struct VolumeState<'a> {
    major: u32,
    upgrading: bool,
    /// With the id of the present PVC.
    me: Member,
    stored: &'a Stored,
    /// Of an upgrade that this volume has not taken up yet.
    marker: Option<Marker>,
    ready: Option<SystemId>,
    record: Option<&'a Record>,
    lineage: Option<&'a Lineage>,
}

#[derive(Debug, PartialEq, Eq)]
enum Action {
    Nothing,
    Commit(Record),
    /// The commit has landed, and the volume does not know yet.
    Adopt(SystemId),
    Undo(Marker),
    /// Another instance is about to commit.
    Wait,
    /// It has, so this copy is out of date.
    Discard,
    Refuse(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn decide(
    VolumeState { major, upgrading, me, stored, marker, ready, record, lineage }: VolumeState,
) -> Action {
    let recorded = record.and_then(|record| record.system);
    let held = stored.data.system().or_else(|| stored.record.as_ref()?.system);
    let superseded = lineage
        .filter(|lineage| Some(lineage.system) == recorded)
        .zip(held)
        .is_some_and(|(lineage, held)| lineage.major == major && lineage.former.contains(&held));
    match (marker, ready) {
        (Some(marker), _) if marker.new.is_some() && marker.new == recorded => match ready {
            Some(new) if major == marker.to => Action::Adopt(new),
            _ => Action::Refuse(is_committed(marker)),
        },
        _ if superseded && recorded != held => Action::Discard,
        (Some(marker), _) if major == marker.from => Action::Undo(marker),
        (Some(marker), ready) => {
            let led_last =
                |record: &&Record| record.system == Some(marker.old) && record.last_primary() == Some(me);
            match record.filter(led_last).zip(ready).filter(|_| major == marker.to) {
                Some((record, new)) => Action::Commit(successor(record, me, new)),
                None => Action::Refuse(format!(
                    "the upgraded data is incomplete, or not the last primary's. Go back to an image of {}",
                    marker.from
                )),
            }
        }
        (None, _) if upgrading => Action::Wait,
        (None, _) => Action::Nothing,
    }
}

fn is_committed(marker: Marker) -> String {
    format!("the upgrade is committed. Use an image of {}", marker.to)
}

/// An older image would take the volume for damaged, and advise deleting the only copy of the upgraded data.
fn is_too_old(major: u32, marker: Marker, stored: &Stored) -> bool {
    major < marker.to && marker.new.is_some_and(|new| stored.data == Data::Complete(new))
}

/// As if the new database had been hibernated with one instance. The protocol takes it from there.
fn successor(record: &Record, me: Member, system: SystemId) -> Record {
    let election = Election {
        cause: Cause::PrimaryStopped,
        last: Some(me),
        final_position: None,
        target: Some(me.ordinal),
    };
    Record {
        system: Some(system),
        serial: record.serial.plus(1),
        term: record.term.plus(1),
        timeline: Timeline(1),
        durability: record.durability,
        lead: Lead::Election(election),
        voters: Vec::new(),
    }
}

fn extend_lineage(earlier: Option<Lineage>, old: SystemId, system: SystemId, major: u32) -> Lineage {
    let mut former = earlier.filter(|it| it.system == old).map(|it| it.former).unwrap_or_default();
    former.push(old);
    Lineage { version: FORMAT, system, major, former, statistics_due: true }
}

impl UpgradeGate<'_> {
    /// It asks the API server only if the volume is in an upgrade, or lacks data of this major.
    pub async fn settle(&self, volume: &Volume) -> Result<(), Problem> {
        self.attempt(volume).await.map_err(|error| Problem {
            reason: if error.is::<Refusal>() { Reason::UpgradeBlocked } else { Reason::Upgrading },
            message: format!("{error:#}"),
        })
    }

    async fn attempt(&self, volume: &Volume) -> anyhow::Result<()> {
        let (major, refusal) = (self.config.major, |error: anyhow::Error| Refusal(format!("{error:#}")));
        let marker = Marker::load(volume).map_err(refusal)?;
        // Without a state nothing can be proved. The usual checks say what is wrong.
        let (Ok(Some(stored)), Ok(held)) = (volume.load(), volume.majors()) else {
            return match marker {
                Some(marker) => bail!(Refusal(format!(
                    "the volume's state.json was lost in the upgrade to {}. Go back to an image of {}, and force \
                     a failover to a standby",
                    marker.to, marker.from
                ))),
                None => Ok(()),
            };
        };
        if let Some(marker) = marker.filter(|marker| is_too_old(major, *marker, &stored)) {
            bail!(Refusal(is_committed(marker)));
        }
        on_disk(volume, marker::erase_discarded).await?;
        let marker = marker.filter(|marker| stored.data == Data::Complete(marker.old));
        let is_usual = marker.is_none() && (held.is_empty() || held.contains(&major));
        if is_usual {
            return Ok(());
        }
        match (bootstrap::major().await.ok() == Some(major), marker) {
            (true, _) => {}
            (false, None) => return Ok(()),
            (false, Some(_)) => bail!("the image does not hold PostgreSQL {major}"),
        }
        let _no_old_server = match marker {
            Some(_) => {
                Some(marker::lock(Path::new(DATA_DIR))?.context("the upgrade's pod still uses the volume")?)
            }
            None => None,
        };

        let map = self.records.map.read().await?.context("the leader record has no ConfigMap")?;
        let (record, lineage) = (record::read(&map)?, Lineage::of(&map));
        let me = Member { ordinal: self.cluster.me.ordinal, id: InstanceId { pvc: self.pvc, ..stored.id } };
        let state = VolumeState {
            major,
            upgrading: self.config.upgrading,
            me,
            stored: &stored,
            marker,
            ready: marker.and_then(|marker| marker.ready(volume)),
            record: record.as_ref(),
            lineage: lineage.as_ref(),
        };
        let adopt = |system: SystemId| {
            volume.store(&Stored { id: stored.id, data: Data::Complete(system), ..Stored::default() })
        };
        match decide(state) {
            Action::Nothing => Ok(()),
            Action::Commit(record) => {
                let (old, new) = stored.data.system().zip(record.system).context("no database is named")?;
                // After a cut in the network, the operator may have gone back without waiting for this pod.
                let pod = call(self.cluster.api::<Pod>().get_opt(&self.cluster.me.pod())).await?;
                ensure!(
                    pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_none()),
                    "the pod is being deleted, so it does not commit the upgrade"
                );
                self.swap(&map, &record, Some(extend_lineage(lineage, old, new, major))).await?;
                tracing::info!(major, "the upgrade is committed");
                adopt(new)
            }
            Action::Adopt(system) => adopt(system),
            Action::Undo(marker) => {
                // A commit that got no reply may land until another write has.
                if let Some(record) =
                    record.filter(|it| marker.new.is_some() && it.last_primary() == Some(me))
                {
                    self.swap(&map, &Record { serial: record.serial.plus(1), ..record }, None).await?;
                }
                tracing::info!(major, "undoing an upgrade");
                on_disk(volume, move |volume| marker.undo(volume).and_then(|()| Marker::remove(volume))).await
            }
            Action::Discard if self.serves(record.as_ref()).await? => {
                let older = held.into_iter().filter(|held| *held < major);
                let outdated: Vec<_> = older.chain(marker.map(|marker| marker.to)).collect();
                tracing::info!(?outdated, "erasing the data from before the upgrade");
                on_disk(volume, move |volume| {
                    outdated.into_iter().try_for_each(|major| marker::discard(volume, major))?;
                    Marker::remove(volume)
                })
                .await
            }
            Action::Wait | Action::Discard => bail!("it keeps its old data until the upgraded primary is up"),
            Action::Refuse(message) => bail!(Refusal(message)),
        }
    }

    async fn swap(&self, map: &ConfigMap, next: &Record, lineage: Option<Lineage>) -> anyhow::Result<()> {
        let mut data = json!({record::KEY: record::write(map, next)?});
        if let Some(lineage) = lineage {
            data[Lineage::KEY] = serde_json::to_string(&lineage)?.into();
        }
        let patch = json!({"metadata": {"resourceVersion": map.metadata.resource_version}, "data": data});
        self.records.map.patch(patch).await.context("cannot write the leader record")
    }

    async fn serves(&self, record: Option<&Record>) -> anyhow::Result<bool> {
        let Some(primary) = record.and_then(Record::primary) else { return Ok(false) };
        let (pods, name) = (self.cluster.api::<Pod>(), self.cluster.me.names().pod(primary.ordinal));
        let pod = call(pods.get_opt(&name)).await?;
        Ok(pod.is_some_and(|pod| pod.labels().get(ROLE_LABEL).is_some_and(|role| role == ROLE_PRIMARY)))
    }
}

/// Erasing a database takes a while, and the probes are answered on this thread.
pub(super) async fn on_disk(
    volume: &Volume,
    work: impl FnOnce(&Volume) -> io::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let volume = volume.clone();
    Ok(tokio::task::spawn_blocking(move || work(&volume)).await??)
}

#[cfg(test)]
mod tests;
