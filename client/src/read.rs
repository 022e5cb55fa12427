//! Reads within one namespace, from the cache or from the API server.

use std::sync::Arc;

use kube::Client;
use kube::api::{DynamicObject, ListParams};
use pgkeel_common::names::CLUSTER_LABEL;
use pgkeel_planner::kind::Kind;
use serde::de::DeserializeOwned;

use super::cache::{Cache, Key, KindStore, cluster_of};
use super::{Error, Result, parse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFrom {
    /// Free, but it may lag, and it lacks objects without our label. Good enough to find nothing to do.
    Cache,
    Live,
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub client: &'a Client,
    pub cache: Option<&'a Cache>,
    pub namespace: &'a str,
    pub source: ReadFrom,
}

impl<'a> Reader<'a> {
    /// For a process that watches nothing. It reads only within the namespace, but for StorageClasses.
    pub fn uncached(client: &'a Client, namespace: &'a str) -> Self {
        Self { client, cache: None, namespace, source: ReadFrom::Live }
    }

    /// What the cache cannot answer yet is read live.
    fn kind_store(self, kind: Kind) -> Option<&'a KindStore> {
        self.cache.filter(|_| self.source == ReadFrom::Cache)?.kind_store(kind)
    }

    pub fn live(self) -> Self {
        Self { source: ReadFrom::Live, ..self }
    }

    pub async fn get(self, kind: Kind, name: &str) -> Result<Option<Arc<DynamicObject>>> {
        if let Some(kind_store) = self.kind_store(kind) {
            return Ok(kind_store.get(&Key::new(self.namespace, name))?.map(Arc::new));
        }
        if !is_name(name) {
            return Ok(None);
        }
        let found = crate::dynamic_api(kind, self.client, Some(self.namespace)).get_opt(name).await;
        Ok(found.map_err(Error::request("read", kind, name))?.map(Arc::new))
    }

    pub async fn get_as<T: DeserializeOwned>(self, kind: Kind, name: &str) -> Result<Option<T>> {
        self.get(kind, name).await?.as_deref().map(parse).transpose()
    }

    pub async fn of_cluster<T: DeserializeOwned>(self, kind: Kind, cluster: &str) -> Result<Vec<T>> {
        if let Some(kind_store) = self.kind_store(kind) {
            return kind_store.of_cluster(&Key::new(self.namespace, cluster));
        }
        let params = match kind {
            Kind::PgBackup | Kind::PgOperation => ListParams::default(),
            _ => ListParams::default().labels(&format!("{CLUSTER_LABEL}={cluster}")),
        };
        let all = self.list(kind, &params).await?;
        all.iter().filter(|object| cluster_of(kind, object) == Some(cluster)).map(parse).collect()
    }

    /// Always live.
    pub async fn list(self, kind: Kind, params: &ListParams) -> Result<Vec<DynamicObject>> {
        let namespace = (kind != Kind::StorageClass).then_some(self.namespace);
        let list = crate::dynamic_api(kind, self.client, namespace).list(params).await;
        Ok(list.map_err(Error::request("list", kind, "objects"))?.items)
    }
}

/// Names come from users, and end up in a request's path.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}
