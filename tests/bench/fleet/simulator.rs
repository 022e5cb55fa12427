//! Plays the StatefulSet controller, the volume provisioner, the kubelets and the agents, through the API server.

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, StreamExt, TryStreamExt, channel::mpsc, future, stream};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, PartialObjectMeta},
    runtime::{WatchStreamExt, watcher},
};
use pgkeel_common::names::{CLUSTER_LABEL, Names};
use pgkeel_tests::prelude::*;
use tokio::sync::Mutex;

use super::{
    objects::{self, INSTANCES},
    rest::{APPS, CORE, Collection, Key},
};

const SIDE_BY_SIDE: usize = 4;
/// Each failing cluster has a pod crash this often.
const CRASH_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Simulator {
    client: Client,
}

/// What a watch saw of a cluster.
enum News {
    StatefulSet,
    /// The resourceVersion of the agents' Secret.
    Config(String),
}

#[derive(Default)]
struct Cluster {
    has_set: bool,
    config: Option<String>,
    /// When its pods started.
    started: Option<Value>,
    applied: Option<String>,
}

impl Simulator {
    pub async fn new(client: Client) -> Result<Self> {
        let classes = Collection::global(&client, "/apis/storage.k8s.io/v1", "storageclasses");
        classes.create(&objects::storage_class()).await?;
        for ordinal in INSTANCES {
            Collection::global(&client, CORE, "nodes").create(&objects::node(ordinal)).await?;
        }
        Ok(Self { client })
    }

    /// Returns only with an error.
    pub async fn run(self) -> Result<()> {
        let ours = watcher::Config::default().labels(CLUSTER_LABEL);
        let sets = watcher(Api::<PartialObjectMeta<StatefulSet>>::all(self.client.clone()), ours.clone());
        let sets = sets.default_backoff().applied_objects().map_ok(|set| of_set(&set.metadata)).boxed();
        let secrets = watcher(Api::<PartialObjectMeta<Secret>>::all(self.client.clone()), ours);
        let secrets =
            secrets.default_backoff().applied_objects().map_ok(|it| of_secret(&it.metadata)).boxed();

        // The watches are read at once, however far behind the work is. One that fails starts again by itself.
        let (sender, receiver) = mpsc::unbounded();
        let seen = stream::select(sets, secrets).filter_map(|news| future::ready(news.ok().flatten()));
        let watch = seen.map(Ok).forward(sender).boxed();
        let mut clusters = BTreeMap::<Key, Arc<Mutex<Cluster>>>::new();
        let turns = receiver.map(move |(key, news): (Key, News)| {
            let cluster = clusters.entry(key.clone()).or_default().clone();
            self.clone().react(key, news, cluster)
        });
        let work = turns.buffer_unordered(SIDE_BY_SIDE).try_collect::<()>().boxed();
        tokio::select! {
            ended = watch => Ok(ended?),
            ended = work => ended,
        }
    }

    /// Each of these clusters loses a pod for good, and the others crash again and again. Returns only with an error.
    pub async fn keep_failing(&self, clusters: &[Key]) -> Result<()> {
        let [first, second, lost] = INSTANCES;
        for key in clusters {
            let (pods, names) = (self.beside(key, CORE, "pods"), Names(&key.name));
            pods.delete(&names.pod(lost)).await?;
            pods.patch(&names.pod(second), "kubelet", &objects::crashed(1)).await?;
        }
        let pause = CRASH_PERIOD / u32::try_from(clusters.len())?.max(1);
        let (mut pace, mut restarts) = (tokio::time::interval(pause), 0);
        loop {
            restarts += 1;
            pace.tick().await;
            for key in clusters {
                let pod = Names(&key.name).pod(first);
                self.beside(key, CORE, "pods").patch(&pod, "kubelet", &objects::crashed(restarts)).await?;
                pace.tick().await;
            }
        }
    }

    async fn react(self, key: Key, news: News, cluster: Arc<Mutex<Cluster>>) -> Result<()> {
        let mut cluster = cluster.lock().await;
        match news {
            News::StatefulSet => cluster.has_set = true,
            News::Config(version) => cluster.config = Some(version),
        }
        if cluster.has_set && cluster.started.is_none() {
            cluster.started = Some(self.start(&key).await?);
        }
        let (Some(started), Some(config)) = (cluster.started.clone(), cluster.config.clone()) else {
            return Ok(());
        };
        if cluster.applied.as_ref() != Some(&config) {
            let pods = self.beside(&key, CORE, "pods");
            for ordinal in INSTANCES {
                let report = objects::reported(ordinal, &config, &started);
                pods.patch(&Names(&key.name).pod(ordinal), "pgkeel-agent", &report).await?;
            }
            cluster.applied = Some(config);
        }
        Ok(())
    }

    /// From a new StatefulSet to a primary behind its Service. Returns the time.
    async fn start(&self, key: &Key) -> Result<Value> {
        let (names, sets) = (Names(&key.name), self.beside(key, APPS, "statefulsets"));
        let (claims, pods) =
            (self.beside(key, CORE, "persistentvolumeclaims"), self.beside(key, CORE, "pods"));
        let set = sets.get(&key.name).await?;
        for ordinal in INSTANCES {
            let (claim, pod) = (objects::claim(&set, ordinal), objects::pod(&set, ordinal));
            claims.create(&claim).await?;
            pods.create(&pod).await?;
            claims.patch(&names.pvc(ordinal), "kube-controller-manager", &objects::bound(&claim)).await?;
            pods.patch(&names.pod(ordinal), "kubelet", &objects::running(&pod)).await?;
        }
        let (maps, services) = (self.beside(key, CORE, "configmaps"), self.beside(key, CORE, "services"));
        maps.patch(&names.leader_record(), "pgkeel-agent", &objects::leader_record()).await?;
        services.patch(&key.name, "pgkeel-agent", &objects::routed(names)).await?;
        sets.patch(&key.name, "kube-controller-manager", &objects::rolled_out(&set)).await?;
        Ok(set["metadata"]["creationTimestamp"].clone())
    }

    fn beside(&self, key: &Key, group: &str, plural: &str) -> Collection {
        Collection::beside(&self.client, key, group, plural)
    }
}

fn cluster_of(object: &ObjectMeta) -> Option<Key> {
    let name = object.labels.as_ref()?.get(CLUSTER_LABEL)?.clone();
    Some(Key { namespace: object.namespace.clone()?, name })
}

fn of_set(set: &ObjectMeta) -> Option<(Key, News)> {
    Some((cluster_of(set)?, News::StatefulSet))
}

fn of_secret(secret: &ObjectMeta) -> Option<(Key, News)> {
    let key = cluster_of(secret).filter(|key| secret.name == Some(Names(&key.name).agent()))?;
    Some((key, News::Config(secret.resource_version.clone()?)))
}
