//! The chart on a plane. Each pod of its Deployments is a local process, with that pod's arguments and token.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Daemon, Plane};
use crate::{
    installation::{NAMESPACE, OPERATOR, RELEASE, WEBHOOK},
    local::{free_ports, program},
    namespace::{items, text},
    wait::{DEADLINE, eventually_within},
};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/pgkeel");

pub struct Replica {
    /// Stands for the pod's name.
    pub name: String,
    pub process: Daemon,
    deployment: &'static str,
    port: u16,
    probe_port: u16,
}

impl Replica {
    /// Asks its readiness probe.
    pub async fn ready(&self) -> Result<()> {
        let mut config = kube::Config::new(format!("http://127.0.0.1:{}", self.probe_port).parse()?);
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
        Ok(())
    }
}

impl Plane {
    /// `helm upgrade --install`, with more flags such as `--set`. It starts and stops no replica.
    pub fn apply_chart(&self, flags: &[&str]) -> Result<String> {
        let place = ["upgrade", "--install", RELEASE, CHART, "--namespace", NAMESPACE, "--create-namespace"];
        let values = ["--reset-values", "--set=image.repository=lab.local/pgkeel"];
        self.tool("helm", &[&place[..], &values, flags].concat())
    }

    /// Installs the chart, and runs two ready replicas of each Deployment.
    pub async fn install(&mut self, flags: &[&str]) -> Result<()> {
        self.apply_chart(flags)?;
        self.scale(WEBHOOK, 2).await?;
        self.scale(OPERATOR, 2).await
    }

    pub fn uninstall(&mut self) -> Result<()> {
        self.replicas.clear();
        self.proxy.endpoints.send_replace(Vec::new());
        self.tool("helm", &["uninstall", RELEASE, "--namespace", NAMESPACE]).map(drop)
    }

    /// The oldest first.
    pub fn replicas(&self, deployment: &str) -> Vec<&Replica> {
        self.replicas.iter().filter(|replica| replica.deployment == deployment).collect()
    }

    /// Hands a replica over to the test, which can then wait for its end.
    pub fn take_replica(&mut self, name: &str) -> Result<Replica> {
        self.replicas
            .extract_if(.., |replica| replica.name == name)
            .next()
            .context("there is no such replica")
    }

    /// Starts replicas or stops the oldest, and waits until the others are ready.
    pub async fn scale(&mut self, deployment: &'static str, count: usize) -> Result<()> {
        while self.replicas(deployment).len() < count {
            self.add_replica(deployment)?;
        }
        let surplus = self.replicas(deployment).len() - count;
        let mut ports = Vec::new();
        for replica in &self.replicas(deployment)[surplus..] {
            eventually_within(DEADLINE, &format!("{} is ready", replica.name), async || {
                replica.ready().await
            })
            .await
            .with_context(|| replica.process.last_words())?;
            ports.push(replica.port);
        }
        if deployment == WEBHOOK {
            self.proxy.endpoints.send_replace(ports);
        }
        let old = self.replicas.extract_if(.., |replica| replica.deployment == deployment).take(surplus);
        futures::future::try_join_all(old.map(|replica| replica.process.stop())).await.map(drop)
    }

    /// Replaces the replicas, as a rollout does: the new ones are ready before the old ones stop.
    pub async fn restart(&mut self, deployment: &'static str) -> Result<()> {
        let count = self.replicas(deployment).len();
        for _ in 0..count {
            self.add_replica(deployment)?;
        }
        self.scale(deployment, count).await
    }

    /// Starts one more, which gets no request before the next `scale`.
    pub fn add_replica(&mut self, deployment: &'static str) -> Result<&Replica> {
        let object = self.tool("kubectl", &["get", "deployment", deployment, "--output=json"])?;
        let pod = serde_json::from_str::<Value>(&object)?["spec"]["template"]["spec"].take();
        self.started += 1;
        let name = format!("{deployment}-{}", self.started);
        let account = text(&pod["serviceAccountName"]);
        self.write_kubeconfig(
            &name,
            &self.tool("kubectl", &["create", "token", account, "--duration=24h"])?,
        )?;

        let [port, probe_port] = free_ports()?;
        let local = match deployment {
            WEBHOOK => [format!("--port={port}"), format!("--probe-port={probe_port}")],
            _ => [format!("--identity={name}"), format!("--health-address=127.0.0.1:{probe_port}")],
        };
        let is_local = |arg: &&str| arg.starts_with("--port=") || arg.starts_with("--probe-port=");
        let args = items(&pod["containers"][0]["args"]).iter().map(text).filter(|arg| !is_local(arg));
        let args = args.chain(local.iter().map(String::as_str));
        let process =
            Daemon::start(&name, program(deployment)?, &args.collect::<Vec<_>>(), self.home.path())?;
        Ok(self.replicas.push_mut(Replica { name, process, deployment, port, probe_port }))
    }
}
