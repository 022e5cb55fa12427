//! Patroni on Kubernetes, with quorum commit, as its documentation sets it up.

use std::collections::BTreeMap;

use pgkeel_tests::{certificate::certificate, cluster::service_route, prelude::*};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::Layout;

const PASSWORD: &str = "benchmark";
/// A storage class and a size.
const IN_MEMORY: (&str, &str) = ("standard", "2Gi");

#[derive(Clone, Copy, PartialEq)]
pub enum Timers {
    Default,
    Best,
}

impl Timers {
    /// After a reboot a pod may get the other cluster's old address. Patroni would not start if that answered.
    fn rest_port(self) -> u16 {
        match self {
            Self::Default => 8008,
            Self::Best => 8018,
        }
    }
}

pub struct Patroni {
    namespace: Namespace,
    name: &'static str,
    rest_port: u16,
}

impl Patroni {
    pub async fn create(t: &Namespace, name: &'static str, timers: Timers) -> Result<Self> {
        Self::apply(t, name, timers, json!({}), json!({}), IN_MEMORY).await
    }

    /// With its fastest timers. It leaves logical slots alone, which spares it any work for them.
    pub async fn on_disk(t: &Namespace, size: &str, parameters: &Value) -> Result<Self> {
        Self::apply(t, "patroni-best", Timers::Best, parameters.clone(), json!({}), ("disk", size)).await
    }

    /// Its standbys then use TLS too, as libpq prefers it.
    pub async fn with_tls(
        t: &Namespace,
        name: &'static str,
        parameters: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (_, identity) = certificate(name)?;
        let mut parameters = json!(parameters);
        let tls = json!({"ssl": "on", "ssl_cert_file": "/config/tls.crt", "ssl_key_file": "/config/tls.key"});
        json_patch::merge(&mut parameters, &tls);
        let files = json!({"tls.crt": identity.certificate, "tls.key": identity.key});
        Self::apply(t, name, Timers::Default, parameters, files, IN_MEMORY).await
    }

    async fn apply(
        t: &Namespace,
        name: &'static str,
        timers: Timers,
        parameters: Value,
        mut files: Value,
        (class, size): (&str, &str),
    ) -> Result<Self> {
        let mut dcs = json!({"synchronous_mode": "quorum", "ignore_slots": [{"type": "logical"}],
            "postgresql": {"use_pg_rewind": true, "parameters": parameters}});
        let mut service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
            "spec": {"ports": [{"name": "postgresql", "port": 5432}]}});
        match timers {
            Timers::Default => service["spec"]["selector"] = json!({"cluster-name": name, "role": "primary"}),
            // The least that Patroni accepts: ttl is at least 20, and loop_wait + 2 * retry_timeout at most ttl.
            Timers::Best => {
                json_patch::merge(&mut dcs, &json!({"ttl": 20, "loop_wait": 1, "retry_timeout": 9}))
            }
        }
        let rest_port = timers.rest_port();
        let login = |username| json!({"username": username, "password": PASSWORD});
        let config = json!({
            "scope": name,
            "restapi": {"listen": format!("0.0.0.0:{rest_port}")},
            "kubernetes": {"namespace": t.name(), "labels": {"application": "patroni"},
                "use_endpoints": timers == Timers::Best, "ports": [{"name": "postgresql", "port": 5432}]},
            "bootstrap": {"dcs": dcs, "initdb": ["data-checksums"]},
            "postgresql": {"listen": "0.0.0.0:5432", "data_dir": "/pgdata/data", "pgpass": "/tmp/pgpass",
                "authentication": {"superuser": login("postgres"), "replication": login("replication")},
                "pg_hba": ["local all all trust", "host all,replication all all scram-sha-256"]},
        });
        files["patroni.yaml"] = config.to_string().into();
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files});
        let rest = include_str!("patroni.yaml")
            .replace("CLUSTER", name)
            .replace("CLASS", class)
            .replace("SIZE", size)
            .replace("REST_PORT", &rest_port.to_string());
        // In one command, as pgkeel's cluster is, because the start is timed.
        t.apply(format!("---\n{secret}\n---\n{service}\n---\n{rest}")).await?;
        Ok(Self { namespace: t.clone(), name, rest_port })
    }

    pub async fn endpoint(&self) -> Result<Endpoint> {
        let route = service_route(&self.namespace, self.name).await?;
        Ok(Endpoint {
            route,
            tls: None,
            user: "postgres".into(),
            password: PASSWORD.into(),
            database: "postgres".into(),
        })
    }

    pub async fn healthy(&self) -> Result<Layout> {
        eventually(&format!("{} is healthy", self.name), async || {
            let sql = "select application_name from pg_stat_replication
                       where state = 'streaming' and sync_state = 'quorum' order by 1";
            let standbys = self.endpoint().await?.query(sql).await?.concat();
            ensure!(standbys.len() == 2, "only {standbys:?} are in the quorum");
            let cluster: Value = serde_json::from_str(&self.rest(&standbys[0], "GET /cluster", "").await?)?;
            let in_role =
                |role| items(&cluster["members"]).iter().filter(move |member| member["role"] == role);
            ensure!(in_role("quorum_standby").count() == 2, "{cluster}");
            let primary = text(&in_role("leader").next().context("there is no leader")?["name"]).to_owned();
            ensure!(!standbys.contains(&primary), "{cluster}");

            // A former primary that still has its label would take half of the new connections.
            let selector = format!("cluster-name={},role=primary", self.name);
            ensure!(
                self.namespace.list(Kind::POD, &selector).await?.len() == 1,
                "two pods are labelled primary"
            );
            Ok(Layout { primary, standbys, term: None })
        })
        .await
    }

    pub async fn switch(&self, from: &str, to: &str) -> Result<()> {
        let request = json!({"leader": from, "candidate": to});
        self.rest(from, "POST /switchover", &request.to_string()).await.map(drop)
    }

    async fn rest(&self, pod: &str, request: &str, body: &str) -> Result<String> {
        let pod = self.namespace.get(Kind::POD, pod).await?;
        let exchange = async {
            let mut socket = TcpStream::connect((text(&pod["status"]["podIP"]), self.rest_port)).await?;
            let message = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            socket.write_all(message.as_bytes()).await?;
            let mut reply = String::new();
            socket.read_to_string(&mut reply).await.map(|_| reply)
        };
        let reply = timeout(Duration::from_secs(60), exchange).await??;
        let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no body")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{request}: {reply}");
        Ok(body.to_owned())
    }
}
