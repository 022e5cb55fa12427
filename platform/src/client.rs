//! The client for the Kubernetes API.

use std::time::Duration;

use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the Kubernetes API: {0}")]
    Locate(#[from] kube::config::InferConfigError),
    #[error("cannot find the Kubernetes API from this pod: {0}")]
    InPod(#[from] kube::config::InClusterError),
    #[error("cannot build a Kubernetes client: {0}")]
    Build(#[source] Box<kube::Error>),
}

/// The settings of [`connect`], for callers that add layers of their own.
pub async fn config() -> Result<Config, Error> {
    Ok(tuned(Config::infer().await?))
}

fn tuned(mut config: Config) -> Config {
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config
}

/// A client that sends each request once, to the cluster in `KUBECONFIG` or else the pod's own.
///
/// It has no read timeout, which would end idle watches: give each call a deadline.
pub async fn connect() -> Result<Client, Error> {
    build(config().await?)
}

/// The same, for a binary that runs only in a pod. It needs no parser of kubeconfigs, which is a megabyte.
pub fn from_pod() -> Result<Client, Error> {
    build(tuned(Config::incluster()?))
}

fn build(config: Config) -> Result<Client, Error> {
    Client::try_from(config).map_err(|error| Error::Build(Box::new(error)))
}
