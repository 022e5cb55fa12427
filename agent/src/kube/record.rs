//! The leader record's ConfigMap.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use pgkeel_common::agent::{
    in_place::{RestoreHistory, Switch},
    record, standby,
};
use pgkeel_protocol::{Record, Seen, SystemId, ha::Api};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use super::{Cluster, ObjectWatch, RETRY};

/// A read that proves the way to the API server.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// A quiet watch proves nothing, so an instance in doubt keeps asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Polling {
    #[default]
    Never,
    Slow,
    Fast,
}

pub struct RecordStore {
    pub map: ObjectWatch<ConfigMap>,
    contact: watch::Sender<Contact>,
    polling: watch::Sender<Polling>,
}

#[derive(Clone, Copy, Default)]
struct Contact {
    /// When the last call that succeeded began.
    confirmed: Option<Instant>,
    failed: Option<Instant>,
    /// When the last call ended, and whether it succeeded.
    last: Option<(Instant, bool)>,
}

/// One version of the ConfigMap, and what it says.
#[derive(Clone, Default)]
pub struct RecordSnapshot {
    map: Option<Arc<ConfigMap>>,
    pub seen: Seen,
    /// Who leads a standby cluster.
    pub lead: Seen,
    pub restores: RestoreHistory,
    pub error: Option<String>,
}

impl RecordSnapshot {
    pub fn of(map: Option<Arc<ConfigMap>>) -> Self {
        let see = |read: Option<Result<Option<Record>, record::Error>>| match read {
            None => (Seen::Unknown, None),
            Some(Ok(record)) => (record.map_or(Seen::Empty, Seen::Holds), None),
            Some(Err(error)) => (Seen::Unknown, Some(error.to_string())),
        };
        let (seen, error) = see(map.as_deref().map(record::read));
        // A leader record that cannot be read may be the one that ended the lead.
        let (lead, fault) = see(map.as_deref().filter(|_| error.is_none()).map(standby::read));
        let restores = map.as_deref().map(RestoreHistory::of).unwrap_or_default();
        Self { map, seen, lead, restores, error: error.or(fault) }
    }

    /// The databases that restores have replaced, on the way to the record's.
    pub fn replaced(&self) -> Vec<SystemId> {
        match &self.seen {
            Seen::Holds(Record { system: Some(system), .. }) => self.restores.replaced_by(*system),
            _ => Vec::new(),
        }
    }

    fn map(&self) -> anyhow::Result<&ConfigMap> {
        self.map.as_deref().context("the leader record has no ConfigMap")
    }
}

impl RecordStore {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            map: ObjectWatch::new(cluster.api(), cluster.me.names().leader_record()),
            contact: watch::Sender::default(),
            polling: watch::Sender::default(),
        }
    }

    /// Never ends.
    pub async fn follow(&self) {
        let poll = async {
            let mut polling = self.polling.subscribe();
            while polling.wait_for(|&it| it != Polling::Never).await.is_ok() {
                let read = self.read().await;
                tokio::time::sleep(RETRY).await;
                match read {
                    Ok(_) => {
                        drop(timeout(SLOW_POLL_INTERVAL, polling.wait_for(|&it| it == Polling::Fast)).await)
                    }
                    Err(error) => {
                        tracing::debug!(error = format!("{error:#}"), "cannot read the leader record")
                    }
                }
            }
        };
        tokio::join!(self.map.follow(), poll);
    }

    pub fn poll(&self, wanted: Polling) {
        self.polling.send_if_modified(|polling| std::mem::replace(polling, wanted) != wanted);
    }

    /// By the last call, if one has ended lately.
    pub fn reaches_api(&self) -> Option<bool> {
        let (ended, succeeded) = self.contact.borrow().last?;
        (ended.elapsed() < SLOW_POLL_INTERVAL).then_some(succeeded)
    }

    pub fn api(&self, timeout: Duration) -> Api {
        let recent = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < timeout);
        let contact = *self.contact.borrow();
        if recent(contact.confirmed) {
            Api::Confirmed
        } else if recent(contact.failed) {
            Api::Unreachable
        } else {
            Api::Unasked
        }
    }

    pub async fn read(&self) -> anyhow::Result<RecordSnapshot> {
        self.noting(self.map.read()).await.map(RecordSnapshot::of)
    }

    /// Replaces `base`, if that is still the current version.
    pub async fn swap(&self, base: &RecordSnapshot, record: &Record) -> anyhow::Result<()> {
        self.replace(base, json!({record::KEY: record::write(base.map()?, record)?})).await
    }

    /// The same, for a record that names a restored database.
    pub async fn switch(&self, base: &RecordSnapshot, record: &Record, switch: Switch) -> anyhow::Result<()> {
        let restores = serde_json::to_string(&base.restores.clone().with(switch))?;
        self.replace(
            base,
            json!({record::KEY: record::write(base.map()?, record)?, RestoreHistory::KEY: restores}),
        )
        .await
    }

    /// The same, for the lead of a standby cluster.
    pub async fn swap_lead(&self, base: &RecordSnapshot, lead: &Record) -> anyhow::Result<()> {
        self.replace(base, json!({standby::KEY: standby::write(base.map()?, lead)?})).await
    }

    /// Promotes a standby cluster: its lead goes, and its first leader record comes, in one write.
    pub async fn end_lead(&self, base: &RecordSnapshot, first: &Record) -> anyhow::Result<()> {
        self.replace(base, json!({record::KEY: record::write(base.map()?, first)?, standby::KEY: null})).await
    }

    async fn replace(&self, base: &RecordSnapshot, data: Value) -> anyhow::Result<()> {
        let version = &base.map()?.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "data": data});
        let result = self.noting(self.map.patch(patch)).await;
        if result.as_ref().is_err_and(is_conflict) {
            self.read().await?;
        }
        result
    }

    async fn noting<T>(&self, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let began = Instant::now();
        let result = call.await;
        self.contact.send_modify(|contact| {
            contact.last = Some((Instant::now(), result.is_ok()));
            match &result {
                Ok(_) => contact.confirmed = contact.confirmed.max(Some(began)),
                Err(_) => contact.failed = Some(Instant::now()),
            }
        });
        result
    }
}

pub fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
