//! Enforces one namespace's NetworkPolicies with firewall rules on the lab's nodes, whose bridge ignores them.
//!
//! It knows only the kinds of peer that the tests use, and fails on any other.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Firewall, selector};
use crate::{
    lab::NODES,
    namespace::{Kind, Namespace, items, text},
};

const REFRESH: Duration = Duration::from_millis(250);

/// Denies all of the namespace's traffic in both directions while `work` runs, but for what its policies allow.
pub async fn default_deny<T>(t: &Namespace, work: impl Future<Output = Result<T>>) -> Result<T> {
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    t.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": spec})).await?;
    let outcome = tokio::select! {
        Err(error) = enforce(t) => Err(error),
        outcome = work => outcome,
    };
    t.delete(Kind::NETWORK_POLICY, "deny").await?;
    outcome
}

async fn enforce(t: &Namespace) -> Result<Infallible> {
    let table = format!("policies-{}", t.name());
    let firewalls = try_join_all(NODES.map(|node| Firewall::new(node, &table, ""))).await?;
    let mut loaded = String::new();
    loop {
        let (pods, policies) = tokio::try_join!(t.list(Kind::POD, ""), t.list(Kind::NETWORK_POLICY, ""))?;
        let rules = Rules { t, pods, policies };
        let chains = rules.chain("Ingress", "from", ["daddr", "saddr"])?
            + &rules.chain("Egress", "to", ["saddr", "daddr"])?;
        if chains != loaded {
            try_join_all(firewalls.iter().map(|firewall| firewall.replace(&chains))).await?;
            loaded = chains;
        }
        sleep(REFRESH).await;
    }
}

struct Rules<'a> {
    t: &'a Namespace,
    pods: Vec<Value>,
    policies: Vec<Value>,
}

impl Rules<'_> {
    /// It judges every packet of a connection, so one that began before its pod's address was known is cut too.
    fn chain(&self, direction: &str, list: &str, [own, other]: [&str; 2]) -> Result<String> {
        let (mut accepts, mut drops) = (String::new(), String::new());
        for policy in self.policies.iter().map(|policy| &policy["spec"]) {
            let selected = self.addresses(&policy["podSelector"])?;
            if selected.is_empty() || !items(&policy["policyTypes"]).contains(&json!(direction)) {
                continue;
            }
            let selected = format!("ip {own} {{ {} }}", selected.join(", "));
            drops += &format!("{selected} drop\n");
            for rule in items(&policy[direction.to_lowercase()]) {
                ensure!(!items(&rule["ports"]).is_empty(), "{rule} opens every port");
                for peer in self.peers(items(&rule[list]))? {
                    for port in items(&rule["ports"]) {
                        let protocol = text(&port["protocol"]).to_lowercase();
                        let number = port.get("port").map_or("1-65535".to_owned(), Value::to_string);
                        accepts +=
                            &format!("{selected} ip {other} {peer} {protocol} dport {number} accept\n");
                    }
                }
            }
        }
        Ok(format!(
            "chain {direction}Rules {{\ntype filter hook forward priority 0\nct direction reply accept\n{accepts}{drops}}}\n"
        ))
    }

    fn peers(&self, peers: &[Value]) -> Result<Vec<String>> {
        if peers.is_empty() {
            return Ok(vec!["0.0.0.0/0".to_owned()]);
        }
        let addresses = |peer: &Value| match (peer.get("ipBlock"), peer.get("namespaceSelector")) {
            (Some(block), _) if block.get("except").is_none() => Ok(vec![text(&block["cidr"]).to_owned()]),
            (None, namespaces) if namespaces.is_none_or(|it| *it == selector(self.t)) => {
                self.addresses(&peer["podSelector"])
            }
            _ => bail!("the lab cannot enforce {peer}"),
        };
        Ok(peers.iter().map(addresses).collect::<Result<Vec<_>>>()?.concat())
    }

    fn addresses(&self, selector: &Value) -> Result<Vec<String>> {
        ensure!(selector.get("matchExpressions").is_none(), "the lab cannot enforce {selector}");
        let matches = |pod: &&Value| {
            let mut labels = selector["matchLabels"].as_object().into_iter().flatten();
            labels.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
                && pod["spec"]["hostNetwork"] != true
                && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
        };
        Ok(self
            .pods
            .iter()
            .filter(matches)
            .filter_map(|pod| Some(pod["status"]["podIP"].as_str()?.to_owned()))
            .collect())
    }
}
