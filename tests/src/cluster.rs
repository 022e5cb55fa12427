//! A PgCluster under test, seen as its user sees it.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    ledger::Ledger,
    namespace::{Kind, Namespace, items, text},
    settings::settings,
    sql::{Endpoint, Route},
    wait::eventually,
};

#[must_use]
pub struct Builder {
    cluster: Cluster,
    spec: Value,
}

impl Namespace {
    /// Starts to describe a small cluster: one instance of the major under test, on 1Gi.
    pub fn cluster(&self, name: &str) -> Builder {
        Builder {
            cluster: Cluster::named(self, name),
            spec: json!({"replicas": 1, "storage": {"size": "1Gi"}}),
        }
    }
}

impl Builder {
    pub fn replicas(self, replicas: u32) -> Self {
        self.spec(json!({"replicas": replicas}))
    }

    /// Three instances, or fewer, that must each have a node of their own.
    pub fn spread(self, replicas: u32) -> Self {
        let apart = json!({"topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"pgkeel.dev/cluster": self.cluster.name}}});
        let affinity =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
        self.spec(json!({"replicas": replicas, "pod": {"affinity": affinity}}))
    }

    /// On real file systems, which a power cut leaves with only what was synced. It needs the lab.
    pub fn on_disk(self) -> Self {
        self.spec(json!({"storage": {"storageClassName": "disk"}}))
    }

    /// Merges more fields into the spec. `null` removes one.
    pub fn spec(mut self, fields: Value) -> Self {
        json_patch::merge(&mut self.spec, &fields);
        self
    }

    pub fn manifest(&self) -> Result<Value> {
        let mut spec = json!({"image": settings()?.image(settings()?.major)});
        json_patch::merge(&mut spec, &self.spec);
        Ok(json!({"apiVersion": "pgkeel.dev/v1", "kind": "PgCluster",
            "metadata": {"name": self.cluster.name}, "spec": spec}))
    }

    pub async fn create(self) -> Result<Cluster> {
        self.cluster.namespace.post(Kind::CLUSTER, &self.manifest()?).await?;
        Ok(self.cluster)
    }

    /// Creates the cluster, and waits until it is `Ready`.
    pub async fn ready(self) -> Result<Cluster> {
        let cluster = self.create().await?;
        cluster.ready().await?;
        Ok(cluster)
    }
}

#[derive(Debug)]
pub struct Condition {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Condition {
    /// The named condition of an object, if it was judged for the object's present generation.
    pub fn of(object: &Value, kind: &str) -> Result<Self> {
        let found = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind);
        let found = found.with_context(|| format!("there is no condition {kind} in {}", object["status"]))?;
        let generation = &object["metadata"]["generation"];
        ensure!(found["observedGeneration"] == *generation, "{found} is not of generation {generation}");
        Ok(Self {
            holds: found["status"] == "True",
            reason: text(&found["reason"]).to_owned(),
            message: text(&found["message"]).to_owned(),
        })
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub namespace: Namespace,
    pub name: String,
}

impl Cluster {
    /// A handle on a cluster that is created in some other way.
    pub fn named(namespace: &Namespace, name: &str) -> Self {
        Self { namespace: namespace.clone(), name: name.to_owned() }
    }

    pub async fn get(&self) -> Result<Value> {
        self.namespace.get(Kind::CLUSTER, &self.name).await
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.get().await?["status"].take())
    }

    /// Merges fields into the spec, and returns the stored object.
    pub async fn edit(&self, spec: Value) -> Result<Value> {
        self.namespace.patch(Kind::CLUSTER, &self.name, json!({"spec": spec})).await
    }

    pub async fn condition(&self, kind: &str) -> Result<Condition> {
        Condition::of(&self.get().await?, kind)
    }

    /// Waits until a condition of the present generation is true, or is not.
    pub async fn becomes(&self, kind: &str, holds: bool) -> Result<Condition> {
        eventually(&format!("{kind} of {} is {holds}", self.name), async || {
            let condition = self.condition(kind).await?;
            ensure!(condition.holds == holds, "{condition:?}");
            Ok(condition)
        })
        .await
    }

    pub async fn ready(&self) -> Result<()> {
        if self.becomes("Ready", true).await?.reason != "Hibernated" {
            routed(&self.namespace, &self.name).await?;
        }
        Ok(())
    }

    /// Without the pooler's.
    pub async fn pods(&self) -> Result<Vec<Value>> {
        self.namespace
            .list(Kind::POD, &format!("pgkeel.dev/cluster={},pgkeel.dev/component!=pooler", self.name))
            .await
    }

    /// The pod that status names as the primary.
    pub async fn primary(&self) -> Result<String> {
        Ok(self.status().await?["primary"].as_str().context("status names no primary")?.to_owned())
    }

    /// The other pods, in order.
    pub async fn standbys(&self) -> Result<Vec<String>> {
        let (primary, pods) = (self.primary().await?, self.pods().await?);
        let names = pods.iter().map(|pod| text(&pod["metadata"]["name"]).to_owned());
        Ok(names.filter(|name| *name != primary).collect())
    }

    pub async fn node_of(&self, pod: &str) -> Result<String> {
        let pod = self.namespace.get(Kind::POD, pod).await?;
        Ok(pod["spec"]["nodeName"].as_str().context("the pod has no node")?.to_owned())
    }

    /// Runs a program in an instance's database container.
    pub async fn exec(&self, pod: &str, command: &[&str]) -> Result<String> {
        self.namespace.kubectl(&[&["exec", pod, "--container", "postgres", "--"], command].concat()).await
    }

    /// Runs SQL as the superuser through `kubectl exec -- psql`. Columns are joined by `|`.
    pub async fn psql(&self, pod: &str, sql: &str) -> Result<String> {
        self.exec(pod, &["psql", "--no-psqlrc", "-qAt", "--set", "ON_ERROR_STOP=1", "--command", sql]).await
    }

    /// The role `app`, through the primary Service.
    pub async fn app(&self) -> Result<Endpoint> {
        self.endpoint("app", service_route(&self.namespace, &self.name).await?).await
    }

    /// The superuser, through the primary Service.
    pub async fn superuser(&self) -> Result<Endpoint> {
        self.endpoint("superuser", service_route(&self.namespace, &self.name).await?).await
    }

    /// The same, in the database `app`.
    pub async fn admin(&self) -> Result<Endpoint> {
        Ok(Endpoint { database: "app".into(), ..self.superuser().await? })
    }

    /// The role `app`, through the replica Service, whose name the server must prove.
    pub async fn replica(&self) -> Result<Endpoint> {
        let service = format!("{}-replica", self.name);
        let mut endpoint = self.endpoint("app", service_route(&self.namespace, &service).await?).await?;
        if let Some((_, host)) = &mut endpoint.tls {
            *host = host.replacen(&self.name, &service, 1);
        }
        Ok(endpoint)
    }

    /// `app` or `superuser`, straight to the pod's present address.
    pub async fn direct(&self, login: &str, pod: &str) -> Result<Endpoint> {
        let object = self.namespace.get(Kind::POD, pod).await?;
        self.endpoint(login, route(&self.namespace, format!("pod/{pod}"), &object["status"]["podIP"])?).await
    }

    pub async fn ledger(&self) -> Result<Ledger> {
        Ledger::start(self.app().await?).await
    }

    /// One key of the Secret `<cluster>-<suffix>`.
    pub async fn secret(&self, suffix: &str, key: &str) -> Result<String> {
        secret_key(&self.read_secret(suffix).await?, key)
    }

    async fn read_secret(&self, suffix: &str) -> Result<Secret> {
        let secrets = Api::<Secret>::namespaced(self.namespace.client(), self.namespace.name());
        Ok(secrets.get(&format!("{}-{suffix}", self.name)).await?)
    }

    async fn endpoint(&self, login: &str, route: Route) -> Result<Endpoint> {
        let secret = self.read_secret(login).await?;
        let key = |key| secret_key(&secret, key);
        Ok(Endpoint {
            route,
            tls: Some((key("ca.crt")?, key("host")?)),
            user: key("username")?,
            password: key("password")?,
            database: key("dbname")?,
        })
    }
}

fn secret_key(secret: &Secret, key: &str) -> Result<String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key));
    Ok(String::from_utf8(bytes.with_context(|| format!("the Secret has no key {key}"))?.0.clone())?)
}

/// Waits until a Service leads to a pod. kube-proxy refuses connections until it has caught up, which no status shows.
pub async fn routed(namespace: &Namespace, service: &str) -> Result<()> {
    if !settings()?.in_lab() {
        return Ok(());
    }
    eventually(&format!("kube-proxy routes Service {service}"), async || {
        let spec = &namespace.get(Kind::SERVICE, service).await?["spec"];
        let address: SocketAddr =
            format!("{}:{}", text(&spec["clusterIP"]), spec["ports"][0]["port"]).parse()?;
        // No answer at all is a fault that the test has caused.
        timeout(Duration::from_secs(1), TcpStream::connect(address)).await.ok().transpose()?;
        Ok(())
    })
    .await
}

/// The way to port 5432 of a Service.
pub async fn service_route(namespace: &Namespace, service: &str) -> Result<Route> {
    let object = namespace.get(Kind::SERVICE, service).await?;
    route(namespace, format!("service/{service}"), &object["spec"]["clusterIP"])
}

/// Only the lab puts the tests on the cluster's network.
fn route(namespace: &Namespace, target: String, ip: &Value) -> Result<Route> {
    if !settings()?.in_lab() {
        return Ok(Route::Forward { namespace: namespace.name().to_owned(), target });
    }
    let ip = text(ip).parse().with_context(|| format!("{target} has no address"))?;
    Ok(Route::Direct(SocketAddr::new(ip, 5432)))
}
