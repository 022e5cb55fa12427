//! The objects of one kind, their indexes, and what each event of a watch means to a cluster. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use pgkeel_common::agent::record;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::names::{CLUSTER_LABEL, ROLE_LABEL};
use pgkeel_planner::kind::Kind;
use serde::Deserialize;
use serde_json::Value;

use super::compressed::Compressed;
use super::{ClusterChange, Key};
use crate::cache::Priority;

pub struct Store {
    kind: Kind,
    entries: BTreeMap<Key, Entry>,
    /// From a cluster to its objects.
    by_cluster: Index,
    /// From a Secret to the PgClusters that name it.
    by_secret: Index,
}

struct Entry {
    compressed: Compressed,
    cluster: Option<String>,
    secrets: Vec<String>,
    /// A hash of everything that a decision can depend on.
    content: u64,
    /// A hash of the fields whose change is urgent.
    urgent_hash: Option<u64>,
    /// The list that is under way has not shown it yet.
    unconfirmed: bool,
}

/// Pairs of a key and the name of an object in the same namespace.
#[derive(Default)]
struct Index(BTreeSet<(Key, String)>);

impl Index {
    fn add(&mut self, target: &str, object: &Key) {
        self.0.insert((Key::new(&object.namespace, target), object.name.clone()));
    }

    fn remove(&mut self, target: &str, object: &Key) {
        self.0.remove(&(Key::new(&object.namespace, target), object.name.clone()));
    }

    fn find(&self, target: &Key) -> Vec<Key> {
        let pairs = self.0.range((target.clone(), String::new())..).take_while(|(key, _)| key == target);
        pairs.map(|(key, name)| Key::new(&key.namespace, name)).collect()
    }
}

impl Store {
    pub fn new(kind: Kind) -> Self {
        Self { kind, entries: BTreeMap::new(), by_cluster: Index::default(), by_secret: Index::default() }
    }

    /// A new list replaces the objects one by one, so nothing is held twice. What it lacks was deleted.
    pub fn apply(&mut self, event: &Event<DynamicObject>) -> Vec<ClusterChange> {
        match event {
            Event::Apply(object) => self.put(object, Priority::Normal),
            Event::Delete(object) => self.delete(&Key::of(object)),
            Event::Init => {
                self.entries.values_mut().for_each(|entry| entry.unconfirmed = true);
                Vec::new()
            }
            Event::InitApply(object) => self.put(object, Priority::Background),
            Event::InitDone => {
                let gone = self.entries.iter().filter(|(_, entry)| entry.unconfirmed);
                let gone: Vec<_> = gone.map(|(key, _)| key.clone()).collect();
                gone.iter().flat_map(|key| self.delete(key)).collect()
            }
        }
    }

    pub fn get(&self, key: &Key) -> Option<Compressed> {
        Some(self.entries.get(key)?.compressed.clone())
    }

    pub fn cluster_of(&self, key: &Key) -> Option<String> {
        self.entries.get(key)?.cluster.clone()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries.keys().cloned().collect()
    }

    pub fn members(&self, cluster: &Key) -> Vec<Key> {
        self.by_cluster.find(cluster)
    }

    pub fn of_cluster(&self, cluster: &Key) -> Vec<(Key, Compressed)> {
        self.members(cluster).into_iter().filter_map(|key| self.get(&key).map(|it| (key, it))).collect()
    }

    pub fn naming(&self, secret: &Key) -> Vec<Key> {
        self.by_secret.find(secret)
    }

    pub fn naming_any_secret(&self) -> Vec<Key> {
        let naming = self.entries.iter().filter(|(_, entry)| !entry.secrets.is_empty());
        naming.map(|(key, _)| key.clone()).collect()
    }

    fn put(&mut self, object: &DynamicObject, if_new: Priority) -> Vec<ClusterChange> {
        let (key, new) = (Key::of(object), Entry::new(self.kind, object));
        let old = self.take(&key);
        let priority = match &old {
            Some(old) if old.content == new.content => None,
            Some(old) if old.urgent_hash.is_some() && old.urgent_hash != new.urgent_hash => {
                Some(Priority::Urgent)
            }
            Some(_) => Some(Priority::Normal),
            None if self.kind != Kind::PgCluster => Some(if_new),
            None if is_edited(object) => Some(Priority::Urgent),
            // New clusters may come by the thousand.
            None => Some(Priority::Background),
        };
        // An object that has moved concerns both clusters.
        let clusters: BTreeSet<_> = old.iter().chain([&new]).filter_map(|it| it.cluster.as_deref()).collect();
        let changes = (clusters.into_iter())
            .filter_map(|name| {
                Some(ClusterChange { cluster: Key::new(&key.namespace, name), priority: priority? })
            })
            .collect();

        new.cluster.iter().for_each(|cluster| self.by_cluster.add(cluster, &key));
        new.secrets.iter().for_each(|secret| self.by_secret.add(secret, &key));
        self.entries.insert(key, new);
        changes
    }

    fn delete(&mut self, key: &Key) -> Vec<ClusterChange> {
        let Some(Entry { cluster: Some(name), urgent_hash, .. }) = self.take(key) else { return Vec::new() };
        let loses_role = self.kind == Kind::Pod && urgent_hash.is_some();
        let priority = if loses_role { Priority::Urgent } else { Priority::Normal };
        vec![ClusterChange { cluster: Key::new(&key.namespace, &name), priority }]
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        entry.cluster.iter().for_each(|cluster| self.by_cluster.remove(cluster, key));
        entry.secrets.iter().for_each(|secret| self.by_secret.remove(secret, key));
        Some(entry)
    }
}

impl Entry {
    fn new(kind: Kind, object: &DynamicObject) -> Self {
        let (metadata, is_cluster) = (&object.metadata, kind == Kind::PgCluster);
        Self {
            compressed: Compressed::new(object),
            cluster: cluster_of(kind, object).map(str::to_owned),
            secrets: if is_cluster { secrets(&object.data["spec"]) } else { Vec::new() },
            // Nothing depends on a PgCluster's labels or annotations, however often they are written.
            content: match is_cluster {
                true => hash((&metadata.uid, metadata.generation, &object.data)),
                false => hash((&metadata.uid, &metadata.resource_version)),
            },
            urgent_hash: urgent_hash(kind, object),
            unconfirmed: false,
        }
    }
}

/// The name of the cluster that an object belongs to.
pub fn cluster_of(kind: Kind, object: &DynamicObject) -> Option<&str> {
    match kind {
        Kind::PgCluster => object.metadata.name.as_deref(),
        Kind::PgBackup | Kind::PgOperation => object.data["spec"]["cluster"].as_str(),
        _ => object.labels().get(CLUSTER_LABEL).map(String::as_str),
    }
}

/// Whether a PgCluster seems to wait for the answer to an edit. This reads status, so it may only hurry work.
pub fn is_edited(cluster: &DynamicObject) -> bool {
    let generation = cluster.metadata.generation;
    generation > Some(1) && cluster.data["status"]["observedGeneration"].as_i64() != generation
}

/// Hashes a spec, a pod's role, the leader, or an operation's journal. Their first appearance is not urgent.
fn urgent_hash(kind: Kind, object: &DynamicObject) -> Option<u64> {
    match kind {
        Kind::PgCluster => Some(hash(object.metadata.generation)),
        Kind::PgOperation => Some(hash(object.annotations())),
        Kind::Pod => object.labels().get(ROLE_LABEL).map(hash),
        Kind::ConfigMap => {
            let record: Value = serde_json::from_str(object.data["data"][record::KEY].as_str()?).ok()?;
            Some(hash((&record["term"], &record["lead"])))
        }
        _ => None,
    }
}

/// The operator reads no Secret for a spec that it cannot parse.
fn secrets(spec: &Value) -> Vec<String> {
    let Ok(spec) = PgClusterSpec::deserialize(spec) else { return Vec::new() };
    spec.secrets().into_iter().map(|(_, name)| name.to_owned()).collect()
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
