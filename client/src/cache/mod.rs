//! The copies that watches keep. Only objects with the cluster label, and our own kinds, are held.

mod compressed;
mod store;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use pgkeel_common::names::CLUSTER_LABEL;
use pgkeel_planner::kind::Kind;
use serde::de::DeserializeOwned;
use tokio::sync::watch::Sender;

use self::store::Store;
pub use self::store::{cluster_of, is_edited};
pub use self::watch::Nodes;
use self::watch::SecretEvent;
use super::Result;

const CUSTOM_RESOURCES: [Kind; 3] = [Kind::PgBackup, Kind::PgCluster, Kind::PgOperation];
const LABELLED: [Kind; 11] = [
    Kind::ConfigMap,
    Kind::NetworkPolicy,
    Kind::PersistentVolumeClaim,
    Kind::Pod,
    Kind::PodDisruptionBudget,
    Kind::Role,
    Kind::RoleBinding,
    Kind::Secret,
    Kind::Service,
    Kind::ServiceAccount,
    Kind::StatefulSet,
];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    fn of(object: &impl ResourceExt) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

/// A watch saw something that concerns a cluster, which need not exist. The cache already shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterChange {
    pub cluster: Key,
    pub priority: Priority,
}

/// The objects of one namespace, or of all.
pub struct Cache {
    kind_stores: BTreeMap<Kind, Arc<KindStore>>,
    pub nodes: Nodes,
}

/// The objects of one kind.
pub struct KindStore {
    store: Mutex<Store>,
    listed: Sender<bool>,
}

impl Cache {
    /// The cache fills as the stream is polled.
    pub fn watch(
        client: &Client,
        namespace: Option<&str>,
        nodes: Nodes,
    ) -> (Self, BoxStream<'static, ClusterChange>) {
        let clusters = KindStore::new(Kind::PgCluster);
        let mut kind_stores = BTreeMap::new();
        let mut changes = Vec::new();
        for kind in CUSTOM_RESOURCES.into_iter().chain(LABELLED) {
            let config = if CUSTOM_RESOURCES.contains(&kind) {
                Config::default()
            } else {
                Config::default().labels(CLUSTER_LABEL)
            };
            let kind_store = if kind == Kind::PgCluster { clusters.clone() } else { KindStore::new(kind) };
            kind_stores.insert(kind, kind_store.clone());
            let events = watch::events(crate::dynamic_api(kind, client, namespace), config);
            let seen = events.flat_map(move |event| stream::iter(kind_store.apply(&event))).boxed();
            // PgClusters are listed first, so that no edit waits for the other lists.
            changes.push(if kind == Kind::PgCluster { seen } else { clusters.clone().precedes(seen) });
        }
        let kind_store = clusters.clone();
        let secrets =
            watch::secrets(client, namespace).flat_map(move |seen| stream::iter(kind_store.users(&seen)));
        changes.push(clusters.precedes(secrets.boxed()));
        (Self { kind_stores, nodes }, stream::select_all(changes).boxed())
    }

    /// Waits for the first list of every kind.
    pub async fn filled(&self) {
        for kind_store in self.kind_stores.values() {
            kind_store.filled().await;
        }
    }

    /// `None` for a kind that is not watched, or not listed yet: an empty cache would pass for an empty namespace.
    pub fn kind_store(&self, kind: Kind) -> Option<&KindStore> {
        self.kind_stores.get(&kind).map(Arc::as_ref).filter(|kind_store| *kind_store.listed.borrow())
    }

    /// The objects of a cluster that have been seen so far.
    pub fn members(&self, kind: Kind, cluster: &Key) -> Vec<Key> {
        self.kind_stores
            .get(&kind)
            .map(|kind_store| kind_store.store.lock().members(cluster))
            .unwrap_or_default()
    }

    /// The name of the cluster that an object belongs to.
    pub fn cluster_of(&self, kind: Kind, object: &Key) -> Option<String> {
        self.kind_stores.get(&kind)?.store.lock().cluster_of(object)
    }
}

impl KindStore {
    fn new(kind: Kind) -> Arc<Self> {
        Arc::new(Self { store: Mutex::new(Store::new(kind)), listed: Sender::new(false) })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.store.lock().keys()
    }

    pub fn get(&self, key: &Key) -> Result<Option<DynamicObject>> {
        let compressed = self.store.lock().get(key);
        compressed.map(|compressed| compressed.open(&key.name)).transpose()
    }

    pub fn of_cluster<T: DeserializeOwned>(&self, cluster: &Key) -> Result<Vec<T>> {
        let all = self.store.lock().of_cluster(cluster);
        all.iter().map(|(key, compressed)| compressed.open(&key.name)).collect()
    }

    fn apply(&self, event: &Event<DynamicObject>) -> Vec<ClusterChange> {
        let changes = self.store.lock().apply(event);
        if matches!(event, Event::InitDone) {
            self.listed.send_replace(true);
        }
        changes
    }

    /// The clusters whose spec names what was seen.
    fn users(&self, seen: &SecretEvent) -> Vec<ClusterChange> {
        let (clusters, priority) = match seen {
            SecretEvent::Secret(secret) => (self.store.lock().naming(secret), Priority::Normal),
            SecretEvent::Gap => (self.store.lock().naming_any_secret(), Priority::Background),
        };
        clusters.into_iter().map(|cluster| ClusterChange { cluster, priority }).collect()
    }

    async fn filled(&self) {
        let mut listed = self.listed.subscribe();
        let _never_closed = listed.wait_for(|listed| *listed).await.is_ok();
    }

    /// Starts `changes` once this kind has been listed.
    fn precedes(
        self: Arc<Self>,
        changes: BoxStream<'static, ClusterChange>,
    ) -> BoxStream<'static, ClusterChange> {
        let later = async move {
            self.filled().await;
            changes
        };
        stream::once(later).flatten().boxed()
    }
}

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// An edit of a spec, or a change of role.
    Urgent,
    /// Any other change to what exists.
    Normal,
    /// New clusters, first lists, polls and retries.
    Background,
}
