//! The Kubernetes API. Every call has a deadline, and none is retried below its caller.

pub mod dry_run;
mod object_watch;
pub mod pod;
pub mod pvcs;
pub mod record;
pub mod secret;
pub mod services;

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

pub use self::{
    object_watch::{ObjectWatch, is_newer},
    pod::Pod,
};
use crate::instance::Instance;

const DEADLINE: Duration = Duration::from_secs(3);
/// Between attempts at a call that failed.
pub const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub me: Instance,
}

impl Cluster {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.me.namespace)
    }
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(DEADLINE, request).await.context("the API server did not answer")??)
}
