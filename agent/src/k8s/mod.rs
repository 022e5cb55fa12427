//! The Kubernetes API. Every call has a deadline, and none is retried below its caller.

pub mod claims;
pub mod dry_run;
mod follower;
pub mod pod;
pub mod record;
pub mod routing;
pub mod secret;
mod slim;

use std::time::Duration;

use anyhow::Context;
pub use follower::{Follower, is_newer};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
pub use slim::Pod;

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
