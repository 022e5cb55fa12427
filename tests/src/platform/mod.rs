//! What stands in for other people's platforms: admission policies, firewall rules, and NetworkPolicies.

pub mod network_policy;
pub mod uid_range;

use std::process::{Command, Stdio};

use anyhow::Result;
use serde_json::json;

use crate::{command::run, namespace::Namespace, settings::settings};

/// The address of the lab's host `client`, where the tests run.
pub const CLIENT: &str = "10.77.0.2";

/// Removes what a test has put outside its namespace, however the test ends.
#[must_use]
pub struct Undo(Command);

impl Undo {
    fn with(program: &str, args: &[&str]) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(args).env("KUBECONFIG", &settings()?.kubeconfig).stdout(Stdio::null());
        Ok(Self(command))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if !self.0.status().is_ok_and(|status| status.success()) {
            eprintln!("cannot clean up: {:?}", self.0);
        }
    }
}

/// Refuses the namespace's new pods, with this name as the message, unless a CEL expression holds.
pub async fn require_of_pods(t: &Namespace, name: &str, expression: &str) -> Result<Undo> {
    let object = format!("{name}-{}", t.name().replace("pgkeel-", ""));
    let pods =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [pods], "namespaceSelector": selector(t)},
        "validations": [{"expression": expression, "message": name}],
    });
    let binding = json!({"policyName": object, "validationActions": ["Deny"]});
    let undo = Undo::with(
        "kubectl",
        &["delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", &object],
    )?;
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        t.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": object}, "spec": spec})).await?;
    }
    Ok(undo)
}

fn selector(t: &Namespace) -> serde_json::Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": t.name()}})
}

/// A table of nftables on one of the lab's hosts.
pub struct Firewall {
    network: String,
    table: String,
    _undo: Undo,
}

impl Firewall {
    pub async fn new(host: &str, table: &str, chains: &str) -> Result<Self> {
        settings()?.lab()?;
        let network = format!("--net=/run/netns/lab-{host}");
        let undo = Undo::with("nsenter", &[&network, "nft", "delete", "table", "ip", table])?;
        let firewall = Self { network, table: table.to_owned(), _undo: undo };
        firewall.replace(chains).await?;
        Ok(firewall)
    }

    /// In one transaction.
    pub async fn replace(&self, chains: &str) -> Result<()> {
        let table = format!("table ip {}", self.table);
        let rules = format!("add {table}\ndelete {table}\n{table} {{\n{chains}\n}}\n");
        run("nsenter", &[&self.network, "nft", "--file", "-"], &rules).await?.ok().map(drop)
    }
}
