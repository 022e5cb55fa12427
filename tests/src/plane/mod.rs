//! A control plane of only etcd and the API server, on loopback and in memory. It needs no root.
//!
//! It has no controllers, scheduler or kubelets. `release` runs the chart's Deployments as local processes.

mod daemon;
mod proxy;
mod release;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
pub use daemon::{Daemon, Usage};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;
pub use release::{CHART, Replica};
use serde_json::json;
use tempfile::TempDir;

use self::proxy::Proxy;
use crate::{
    installation::NAMESPACE,
    local::free_ports,
    settings::client_of,
    wait::{DEADLINE, eventually_within},
};

const ADMIN: &str = "admin";

/// The fields are dropped in this order, so the directory outlives the processes.
pub struct Plane {
    replicas: Vec<Replica>,
    /// How many replicas were ever started. It gives each a name of its own.
    started: usize,
    /// The last started comes first.
    servers: Vec<Daemon>,
    proxy: Proxy,
    port: u16,
    home: TempDir,
}

impl Plane {
    pub async fn start() -> Result<Self> {
        let home = tempfile::Builder::new().prefix("pgkeel-plane-").tempdir_in("/dev/shm")?;
        let [port, etcd_port, peer_port] = free_ports()?;
        let proxy = Proxy::listen(&home.path().join("egress.sock"))?;
        let mut plane = Self { replicas: Vec::new(), started: 0, servers: Vec::new(), proxy, port, home };
        plane.start_etcd(etcd_port, peer_port)?;
        plane.start_api_server(etcd_port)?;
        let ready = async || {
            let request = http::Request::get("/readyz").body(Vec::new())?;
            Ok(plane.client().await?.request_text(request).await?)
        };
        eventually_within(DEADLINE, "the API server is ready", ready)
            .await
            .with_context(|| plane.last_words())?;
        // As in any real cluster. Without one, admission adds a warning.
        let class = json!({"provisioner": "example.com/none", "allowVolumeExpansion": true, "metadata": {"name": "standard",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
        Api::<StorageClass>::all(plane.client().await?)
            .create(&Default::default(), &serde_json::from_value(class)?)
            .await?;
        Ok(plane)
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file(&format!("{ADMIN}.kubeconfig"))
    }

    pub async fn client(&self) -> Result<kube::Client> {
        client_of(&self.kubeconfig()).await
    }

    /// Lists every write by a service account, but for those of Leases.
    pub fn audit_log(&self) -> PathBuf {
        self.file("audit.jsonl")
    }

    /// Adds some of Kubernetes's own controllers, for a test that needs them.
    pub fn start_controllers(&mut self, names: &str) -> Result<()> {
        let (config, names) = (format!("--kubeconfig={ADMIN}.kubeconfig"), format!("--controllers={names}"));
        self.start_server(
            "kube-controller-manager",
            &[&config, &names, "--leader-elect=false", "--secure-port=0"],
        )
    }

    pub fn last_words(&self) -> String {
        self.servers
            .iter()
            .chain(self.replicas.iter().map(|it| &it.process))
            .map(Daemon::last_words)
            .collect()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn start_server(&mut self, program: &str, args: &[&str]) -> Result<()> {
        self.servers.insert(0, Daemon::start(program, program, args, self.home.path())?);
        Ok(())
    }

    fn start_etcd(&mut self, port: u16, peer_port: u16) -> Result<()> {
        let args = [
            "--data-dir=etcd",
            &format!("--listen-client-urls=http://127.0.0.1:{port}"),
            &format!("--advertise-client-urls=http://127.0.0.1:{port}"),
            &format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
            "--experimental-watch-progress-notify-interval=5s",
            "--quota-backend-bytes=8000000000",
        ];
        self.start_server("etcd", &args)
    }

    fn start_api_server(&mut self, etcd_port: u16) -> Result<()> {
        let token = pgkeel_platform::random::token(32)?;
        fs::write(self.file("tokens.csv"), format!("{token},{ADMIN},{ADMIN},system:masters\n"))?;
        self.write_kubeconfig(ADMIN, &token)?;
        self.tool(
            "openssl",
            &["ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", "accounts.key"],
        )?;
        let writes = ["create", "update", "patch", "delete", "deletecollection"];
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": writes},
        ]});
        fs::write(self.file("audit-policy.json"), audit.to_string())?;
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": self.file("egress.sock")}}});
        let egress = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}]});
        fs::write(self.file("egress.json"), egress.to_string())?;
        let args = [
            &format!("--etcd-servers=http://127.0.0.1:{etcd_port}")[..],
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--egress-selector-config-file=egress.json",
            "--cert-dir=.",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.jsonl",
            "--audit-log-maxsize=10000",
        ];
        self.start_server("kube-apiserver", &args)
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> Result<()> {
        let (server, authority) = (format!("https://127.0.0.1:{}", self.port), self.file("apiserver.crt"));
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "plane",
            "clusters": [{"name": "plane", "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "plane", "context": {"cluster": "plane", "user": name, "namespace": NAMESPACE}}],
        });
        Ok(fs::write(self.file(&format!("{name}.kubeconfig")), config.to_string())?)
    }

    /// Runs a program that sees only this control plane. It must succeed.
    fn tool(&self, program: &str, args: &[&str]) -> Result<String> {
        let home: &Path = self.home.path();
        let mut command = Command::new(program);
        command.args(args).current_dir(home).env("KUBECONFIG", self.kubeconfig());
        let output = command.env("KUBECACHEDIR", home.join("cache")).output();
        let output = output.with_context(|| format!("cannot start {program}. Run this through make"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{program} {}` failed: {complaint}", args.join(" "));
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
