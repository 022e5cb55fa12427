//! A cluster's pooler, seen as its clients and Prometheus see it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pgkeel_common::{
    agent::{pod::PROBE_PORT, pooler::CONTAINER},
    metrics,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use crate::{
    cluster::{Builder, Cluster, routed, service_route},
    command::kubectl,
    process::{Container, Process},
    sql::Endpoint,
    traffic::{Connections, Traffic},
    wait::eventually,
};

impl Builder {
    /// With so many poolers, in the mode `Transaction`.
    pub fn poolers(self, replicas: u32) -> Self {
        self.spec(json!({"pooler": {"mode": "Transaction", "replicas": replicas}}))
    }
}

impl Container {
    /// Waits until this pooler holds its clients. It asks the pod itself, and often, because a hold is short.
    pub async fn holds_clients(&self) -> Result<()> {
        let ask = async || loop {
            let (mut socket, mut page) = (TcpStream::connect((self.ip, PROBE_PORT)).await?, String::new());
            socket.write_all(format!("GET {} HTTP/1.0\r\n\r\n", metrics::PATH).as_bytes()).await?;
            socket.read_to_string(&mut page).await?;
            if page.contains("pgkeel_pooler_serving 0") {
                return Ok(());
            }
            sleep(Duration::from_millis(20)).await;
        };
        eventually("the pooler holds its clients", ask).await
    }
}

impl Cluster {
    /// The role `app` through the pooler's Service, whose name the server must prove.
    pub async fn pooler(&self) -> Result<Endpoint> {
        let service = format!("{}-pooler", self.name);
        routed(&self.namespace, &service).await?;
        let (ca, host) = (self.secret("app", "ca.crt").await?, self.secret("app", "pooler-host").await?);
        Ok(Endpoint {
            route: service_route(&self.namespace, &service).await?,
            tls: Some((ca, host)),
            ..self.app().await?
        })
    }

    /// The same, straight to one of its pods.
    pub async fn pooler_at(&self, ordinal: u32) -> Result<Endpoint> {
        Ok(Endpoint {
            route: self.direct("app", &self.pooler_pod(ordinal)).await?.route,
            ..self.pooler().await?
        })
    }

    pub fn pooler_pod(&self, ordinal: u32) -> String {
        format!("{}-pooler-{ordinal}", self.name)
    }

    pub async fn pooler_container(&self, ordinal: u32) -> Result<Container> {
        let pod = self.pooler_pod(ordinal);
        eventually(&format!("{pod} runs"), async || Container::named(&self.namespace, &pod, CONTAINER).await)
            .await
    }

    pub async fn pgbouncer(&self, ordinal: u32) -> Result<Process> {
        let processes = self.pooler_container(ordinal).await?.processes()?;
        processes
            .into_iter()
            .find(|it| it.title.starts_with("pgbouncer "))
            .context("PgBouncer is not running")
    }

    /// Four clients with lasting connections and one with new ones, through the pooler's Service.
    pub async fn pooled_traffic(&self) -> Result<Traffic> {
        Traffic::start(&self.pooler().await?, &[(Connections::Lasting, 4), (Connections::New, 1)]).await
    }

    /// The sum of the series of one of a pooler's metrics that begin so.
    pub async fn pooler_metric(&self, ordinal: u32, start: &str) -> Result<f64> {
        let (namespace, pod) = (self.namespace.name(), self.pooler_pod(ordinal));
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{PROBE_PORT}/proxy{}", metrics::PATH);
        let page = kubectl(&["get", "--raw", &path]).await?;
        let series = page.lines().filter_map(|line| line.strip_prefix("pgkeel_pooler_")?.strip_prefix(start));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|sum, value| sum + value).with_context(|| format!("there is no {start} in {page}"))
    }

    /// Waits until a pooler sends its clients to a primary, or does not.
    pub async fn pooler_serves(&self, ordinal: u32, wanted: bool) -> Result<()> {
        eventually(&format!("it is {wanted} that pooler {ordinal} serves"), async || {
            ensure!((self.pooler_metric(ordinal, "serving").await? == 1.0) == wanted, "it is not");
            Ok(())
        })
        .await
    }
}
