//! The peers of `spec.networkPolicy`. The API server would refuse a bad one only when the operator writes the policy.

use std::net::IpAddr;

use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicyPeer};
use pgkeel_common::text::quoted;

use super::Rule::NetworkPeerInvalid;
use super::{Subject, Verdict, pod};

pub(super) fn peers(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let Some(policy) = &spec.network_policy else { return };
    let monitoring = policy.monitoring.as_deref().unwrap_or_default();
    for (list, peers) in [("clients", &policy.clients[..]), ("monitoring", monitoring)] {
        for (index, item) in peers.iter().enumerate() {
            peer(&format!("spec.networkPolicy.{list}[{index}]"), item, verdict);
        }
    }
}

fn peer(field: &str, peer: &NetworkPolicyPeer, verdict: &mut Verdict) {
    let NetworkPolicyPeer { ip_block, namespace_selector, pod_selector } = peer;
    match (ip_block, namespace_selector.is_some() || pod_selector.is_some()) {
        (None, false) => {
            let message = "names nobody. Give podSelector, namespaceSelector or ipBlock.";
            verdict.add(NetworkPeerInvalid, field, message);
        }
        (Some(_), true) => {
            let message = "cannot go with a selector. Make it an item of its own.";
            verdict.add(NetworkPeerInvalid, format!("{field}.ipBlock"), message);
        }
        (Some(addresses), false) => block(&format!("{field}.ipBlock"), addresses, verdict),
        (None, true) => {
            for (name, selector) in [("namespaceSelector", namespace_selector), ("podSelector", pod_selector)]
            {
                pod::selector(NetworkPeerInvalid, &format!("{field}.{name}"), selector.as_ref(), verdict);
            }
        }
    }
}

fn block(field: &str, block: &IPBlock, verdict: &mut Verdict) {
    let Some(whole) = network(format!("{field}.cidr"), &block.cidr, verdict) else { return };
    for (index, text) in block.except.iter().flatten().enumerate() {
        let field = format!("{field}.except[{index}]");
        if network(field.clone(), text, verdict).is_some_and(|part| !part.is_inside(&whole)) {
            let message =
                format!("{} is not a part of {}. Use a smaller network in it.", quoted(text), block.cidr);
            verdict.add(NetworkPeerInvalid, field, message);
        }
    }
}

fn network(field: String, text: &str, verdict: &mut Verdict) -> Option<Network> {
    let network = Network::parse(text);
    if network.is_none() {
        let message = format!(
            "{} is not a network. Write its first address and its prefix length, as in 10.0.0.0/8 or 10.0.0.7/32.",
            quoted(text)
        );
        verdict.add(NetworkPeerInvalid, field, message);
    }
    network
}

struct Network {
    is_ipv4: bool,
    /// Its first address, from the highest bit on.
    bits: u128,
    prefix: u32,
}

impl Network {
    /// As strict as Kubernetes: no host bits, leading zeros or IPv4-mapped addresses.
    fn parse(text: &str) -> Option<Self> {
        let (address, length) = text.split_once('/')?;
        let prefix = length.parse().ok().filter(|prefix: &u32| prefix.to_string() == length)?;
        let network = match address.parse().ok()? {
            IpAddr::V4(address) if prefix <= 32 => {
                Self { is_ipv4: true, bits: u128::from(address.to_bits()) << 96, prefix }
            }
            IpAddr::V6(address) if prefix <= 128 && address.to_ipv4_mapped().is_none() => {
                Self { is_ipv4: false, bits: address.to_bits(), prefix }
            }
            _ => return None,
        };
        (network.bits & network.host_mask() == 0).then_some(network)
    }

    fn host_mask(&self) -> u128 {
        u128::MAX.checked_shr(self.prefix).unwrap_or(0)
    }

    fn is_inside(&self, whole: &Self) -> bool {
        self.is_ipv4 == whole.is_ipv4
            && self.prefix > whole.prefix
            && self.bits & !whole.host_mask() == whole.bits
    }
}
