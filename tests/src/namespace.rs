//! A test's namespace, and its objects as JSON.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    command::{Output, run},
    settings::settings,
    wait::eventually,
};

/// Ends a call whose connection died silently.
const CALL: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
}

impl Kind {
    pub const CLUSTER: Self = Self::new("pgkeel.dev", "PgCluster", "pgclusters");
    pub const OPERATION: Self = Self::new("pgkeel.dev", "PgOperation", "pgoperations");
    pub const BACKUP: Self = Self::new("pgkeel.dev", "PgBackup", "pgbackups");
    pub const POD: Self = Self::new("", "Pod", "pods");
    pub const CLAIM: Self = Self::new("", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const SERVICE: Self = Self::new("", "Service", "services");
    pub const SECRET: Self = Self::new("", "Secret", "secrets");
    pub const CONFIG_MAP: Self = Self::new("", "ConfigMap", "configmaps");
    pub const SERVICE_ACCOUNT: Self = Self::new("", "ServiceAccount", "serviceaccounts");
    pub const EVENT: Self = Self::new("", "Event", "events");
    pub const STATEFUL_SET: Self = Self::new("apps", "StatefulSet", "statefulsets");
    pub const DEPLOYMENT: Self = Self::new("apps", "Deployment", "deployments");
    pub const BUDGET: Self = Self::new("policy", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const ROLE: Self = Self::new("rbac.authorization.k8s.io", "Role", "roles");
    pub const ROLE_BINDING: Self = Self::new("rbac.authorization.k8s.io", "RoleBinding", "rolebindings");
    pub const LEASE: Self = Self::new("coordination.k8s.io", "Lease", "leases");
    pub const ENDPOINT_SLICE: Self = Self::new("discovery.k8s.io", "EndpointSlice", "endpointslices");
    pub const NETWORK_POLICY: Self = Self::new("networking.k8s.io", "NetworkPolicy", "networkpolicies");
    const NAMESPACE: Self = Self::new("", "Namespace", "namespaces");

    /// Any other namespaced kind of version `v1`.
    pub const fn new(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { group, kind, plural }
    }

    fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, "v1", self.kind), self.plural)
    }
}

async fn call<T>(verb: &str, kind: Kind, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let silence = || format!("a request to {verb} a {} had no answer in {CALL:?}", kind.kind);
    Ok(timeout(CALL, request).await.with_context(silence)??)
}

/// The string at `value`, or the empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list at `value`, or the empty one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

#[derive(Clone)]
pub struct Namespace {
    name: String,
    client: Client,
}

impl Namespace {
    /// A namespace that exists already, such as the release's.
    pub async fn existing(name: &str) -> Result<Self> {
        Ok(Self { name: name.to_owned(), client: settings()?.client().await? })
    }

    /// A new namespace, which admits only pods of the `restricted` level.
    pub async fn create(prefix: &str) -> Result<Self> {
        let client = settings()?.client().await?;
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "pgkeel.dev/test": "true"});
        let object = json!({"apiVersion": "v1", "kind": "Namespace",
            "metadata": {"generateName": format!("{prefix}-"), "labels": labels}});
        let created = Api::<DynamicObject>::all_with(client.clone(), &Kind::NAMESPACE.resource())
            .create(&PostParams::default(), &serde_json::from_value(object)?)
            .await
            .context("cannot create the test's namespace")?;
        Ok(Self { name: created.metadata.name.context("the namespace has no name")?, client })
    }

    /// Deletes the namespace, and waits only for its pods, which are what the next test needs gone.
    pub async fn remove(&self) -> Result<()> {
        let namespaces = Api::<DynamicObject>::all_with(self.client.clone(), &Kind::NAMESPACE.resource());
        eventually("the namespace's pods are gone", async || {
            if namespaces.get_opt(&self.name).await?.is_none() {
                return Ok(());
            }
            namespaces.delete(&self.name, &DeleteParams::default()).await?;
            let promptly = DeleteParams::default().grace_period(1);
            self.api(Kind::POD).delete_collection(&promptly, &ListParams::default()).await?;
            let pods = self.list(Kind::POD, "").await?;
            ensure!(pods.is_empty(), "{} remain", pods.len());
            Ok(())
        })
        .await
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client(), &self.name, &kind.resource())
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        self.find(kind, name).await?.with_context(|| format!("there is no {} {name}", kind.kind))
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let object = call("read", kind, self.api(kind).get_opt(name)).await?;
        Ok(object.map(serde_json::to_value).transpose()?)
    }

    /// The objects that match a label selector, which may be empty.
    pub async fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let list = call("list", kind, self.api(kind).list(&ListParams::default().labels(selector))).await?;
        Ok(list.items.into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    /// Creates an object. A refusal can be downcast to `kube::Error`.
    pub async fn post(&self, kind: Kind, object: &Value) -> Result<Value> {
        let object = serde_json::from_value(object.clone())?;
        Ok(serde_json::to_value(
            call("create", kind, self.api(kind).create(&PostParams::default(), &object)).await?,
        )?)
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value> {
        let (api, params, patch) = (self.api(kind), PatchParams::default(), Patch::Merge(patch));
        Ok(serde_json::to_value(call("patch", kind, api.patch(name, &params, &patch)).await?)?)
    }

    /// Asks for a deletion, and does not wait for it.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        call("delete", kind, self.api(kind).delete(name, &DeleteParams::default())).await?;
        Ok(())
    }

    /// Runs kubectl in this namespace. It must succeed.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.try_kubectl(args, "").await?.ok()
    }

    /// Runs kubectl in this namespace with some input, for a test of its warnings or its refusal.
    pub async fn try_kubectl(&self, args: &[&str], input: &str) -> Result<Output> {
        run("kubectl", &[&["--namespace", &self.name], args].concat(), input).await
    }

    /// `kubectl apply` of YAML or JSON. It must succeed.
    pub async fn apply(&self, manifest: impl ToString) -> Result<()> {
        self.try_kubectl(&["apply", "--filename", "-"], &manifest.to_string()).await?.ok().map(drop)
    }

    /// The Events about the named object, oldest first.
    pub async fn events(&self, about: &str) -> Result<Vec<Value>> {
        let mut events = self.list(Kind::EVENT, "").await?;
        events.retain(|event| event["involvedObject"]["name"] == about);
        events.sort_by_key(|event| text(&event["metadata"]["resourceVersion"]).parse::<u64>().ok());
        Ok(events)
    }
}
