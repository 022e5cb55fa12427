//! The connection to one namespace of a Kubernetes.

mod kubectl;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{ListParams, PatchParams, PostParams},
    config::KubeConfigOptions,
};
use pgkeel_common::{api::PgCluster, names::Names};

pub use self::kubectl::{NO_KUBECTL, PSQL_AS_SUPERUSER};
use crate::global::Global;

/// Our name in `managedFields`.
pub const MANAGER: &str = "kubectl-pgkeel";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server waits for a webhook.
const READ_TIMEOUT: Duration = Duration::from_secs(40);

impl Global {
    /// Reads the kubeconfig. It sends nothing yet.
    pub async fn connect(&self) -> Result<Connection> {
        let mut config = match self.read_kubeconfig()? {
            Some(file) => {
                let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
                Config::from_custom_kubeconfig(file, &options)
                    .await
                    .context("cannot use the kubeconfig (`kubectl config get-contexts` lists its contexts)")?
            }
            None => Config::incluster().ok().filter(|_| self.context.is_none()).context(
                "found no kubeconfig. Name one with --kubeconfig or KUBECONFIG, or put it at ~/.kube/config",
            )?,
        };
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        let named = self.namespace.clone().filter(|namespace| !namespace.is_empty());
        let namespace = named.unwrap_or_else(|| config.default_namespace.clone());
        ensure!(is_name(&namespace), "--namespace: {namespace:?} is not the name of a namespace");
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        Ok(Connection { client, namespace, global: self.clone() })
    }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() }
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() }
}

/// Has the API server and admission judge an object, and stores nothing.
pub fn dry_run_params() -> PostParams {
    PostParams { dry_run: true, ..post_params() }
}

/// Whether the text can name an object, and so be part of a URL.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    /// From `--namespace`, or else the context. A copy may set another.
    pub namespace: String,
    pub global: Global,
}

impl Connection {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The PgClusters of the namespace, or of all namespaces.
    pub async fn clusters(&self, everywhere: bool) -> Result<Vec<PgCluster>> {
        let api: Api<PgCluster> = if everywhere { Api::all(self.client.clone()) } else { self.api() };
        match api.list(&ListParams::default()).await {
            Ok(list) => Ok(list.items),
            Err(kube::Error::Api(status)) if status.code == 404 => bail!(
                "this Kubernetes has no resource pgclusters.pgkeel.dev. Install pgkeel's chart, or check the context"
            ),
            Err(error) => Err(error.into()),
        }
    }

    /// The named PgCluster. The error for a missing one says which there are.
    pub async fn cluster(&self, name: &str) -> Result<PgCluster> {
        if is_name(name) {
            match self.api::<PgCluster>().get(name).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                found => return Ok(found?),
            }
        }
        let others: Vec<_> = self.clusters(false).await?.iter().map(ResourceExt::name_any).collect();
        Err(anyhow!(missing(name, &self.namespace, &others)))
    }
}

fn missing(name: &str, namespace: &str, others: &[String]) -> String {
    let hint = match others.iter().find(|cluster| Names(cluster).ordinal(name).is_some()) {
        Some(cluster) => format!("That is an instance of {cluster}: name the cluster"),
        None if others.is_empty() => "`kubectl pgkeel status -A` lists those of all namespaces".to_owned(),
        None => format!("It has: {}", others.join(", ")),
    };
    format!("there is no PgCluster {name:?} in namespace {namespace}. {hint}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_name_is_answered_with_the_names_that_exist() {
        let others = ["books".to_owned(), "shop".to_owned()];
        assert!(missing("shpo", "prod", &others).ends_with("in namespace prod. It has: books, shop"));
        assert!(missing("shop-1", "prod", &others).contains("an instance of shop"));
        assert!(missing("shop", "prod", &[]).contains("status -A"));
    }

    #[test]
    fn a_name_cannot_change_the_url_or_pass_for_a_flag() {
        assert!(is_name("shop-1.a"));
        for bad in ["", "..", "-x", "a/b", "a?b", "a b", "Shop"] {
            assert!(!is_name(bad), "{bad}");
        }
    }
}
