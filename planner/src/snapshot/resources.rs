//! What a pod asks of its node, and how far a resize of it has come.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::pod::CONTAINER;
use pgkeel_common::annotations::RESIZING;
use pgkeel_common::quantity::Quantity;
use serde_json::{Value, json};

use super::pod_status;

/// Resources under the names that a quota gives them, such as `requests.cpu`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceList(pub BTreeMap<String, Quantity>);

impl ResourceList {
    /// Of a container. As in Kubernetes, a limit stands in for a missing request.
    pub fn of(container: &Value) -> Self {
        let part = |from: &str, to: &'static str| {
            let all = container["resources"][from].as_object().into_iter().flatten();
            all.filter_map(move |(name, text)| Some((format!("{to}.{name}"), text.as_str()?.parse().ok()?)))
        };
        let mut amounts: BTreeMap<_, _> = part("limits", "requests").collect();
        amounts.extend(part("requests", "requests").chain(part("limits", "limits")));
        Self(amounts)
    }

    /// Of the database container, in a list of containers or of their statuses.
    pub fn of_database(containers: &Value) -> Self {
        let mut all = containers.as_array().into_iter().flatten();
        all.find(|container| container["name"] == CONTAINER).map(Self::of).unwrap_or_default()
    }

    /// Reads what [`fmt::Display`] writes, which is also how a quota's refusal lists amounts.
    pub fn parse(text: &str) -> Self {
        let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        Self(pairs.filter_map(|(name, text)| Some((name.to_owned(), text.parse().ok()?))).collect())
    }

    /// Whether each of `wanted` is here. Admission may have added others.
    pub fn include(&self, wanted: &Self) -> bool {
        wanted.0.iter().all(|(name, wanted)| {
            // Memory comes in whole bytes.
            let same = |held: &Quantity| {
                held == wanted || name.ends_with("memory") && held.bytes() == wanted.bytes()
            };
            self.0.get(name).is_some_and(same)
        })
    }

    /// Whether `other` names nothing that is missing here. A resize cannot remove a value.
    pub fn name_all_of(&self, other: &Self) -> bool {
        other.0.keys().all(|name| self.0.contains_key(name))
    }

    /// Whether going from `held` to these takes nothing away. A new limit does.
    pub fn only_add_to(&self, held: &Self) -> bool {
        self.0.iter().all(|(name, wanted)| {
            held.0.get(name).map_or(name.starts_with("requests."), |held| wanted >= held)
        })
    }

    /// As a container's `resources`.
    pub fn resources(&self) -> Value {
        let mut resources = json!({});
        for (name, amount) in &self.0 {
            if let Some((part, resource)) = name.split_once('.') {
                resources[part][resource] = amount.to_string().into();
            }
        }
        resources
    }
}

impl fmt::Display for ResourceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(name, amount)| format!("{name}={amount}")).join(","))
    }
}

/// What a whole pod counts for in a quota, in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaUsage(pub BTreeMap<String, u128>);

impl QuotaUsage {
    pub fn of(pod_spec: &Value) -> Self {
        let list = |key: &str| pod_spec[key].as_array().into_iter().flatten();
        let (lasting, passing): (Vec<_>, Vec<_>) =
            list("initContainers").partition(|container| container["restartPolicy"] == "Always");
        let mut total = BTreeMap::from([("pods".to_owned(), 1000u128)]);
        for (name, amount) in list("containers").chain(lasting).flat_map(|it| ResourceList::of(it).0) {
            let sum = total.entry(name).or_default();
            *sum = sum.saturating_add(amount.millis());
        }
        for (name, amount) in passing.into_iter().flat_map(|it| ResourceList::of(it).0) {
            let most = total.entry(name).or_default();
            *most = amount.millis().max(*most);
        }
        Self(total)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PodResources {
    /// The database container's resources in the pod's spec.
    pub asked: ResourceList,
    /// What the kubelet has given it.
    pub applied: ResourceList,
    /// See [`RESIZING`].
    pub announced: Option<ResourceList>,
    /// Why the kubelet has not finished the latest resize.
    pub delay: Option<Delay>,
    pub quota_usage: QuotaUsage,
}

#[derive(Clone, Debug)]
pub struct Delay {
    pub cause: DelayCause,
    pub since: Timestamp,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DelayCause {
    /// The node can never grant it.
    Infeasible,
    /// The node has no room now.
    Deferred,
    /// It is being carried out, or that keeps failing.
    InProgress,
}

impl PodResources {
    pub fn of(pod: &Pod) -> Self {
        let (spec, status) = (json!(pod.spec), pod.status.as_ref());
        Self {
            asked: ResourceList::of_database(&spec["containers"]),
            applied: ResourceList::of_database(&json!(status.map(|status| &status.container_statuses))),
            announced: RESIZING.get(&pod.metadata).as_deref().map(ResourceList::parse),
            delay: delay(pod, "PodResizePending").or_else(|| delay(pod, "PodResizeInProgress")),
            quota_usage: QuotaUsage::of(&spec),
        }
    }
}

fn delay(pod: &Pod, type_: &str) -> Option<Delay> {
    let condition = pod_status::condition(pod, type_)?;
    let cause = match condition.reason.as_deref() {
        Some("Infeasible") => DelayCause::Infeasible,
        Some("Deferred") => DelayCause::Deferred,
        _ => DelayCause::InProgress,
    };
    // The kubelet's verdict on an earlier resize says nothing of this one.
    let stale = condition.observed_generation.is_some_and(|seen| Some(seen) < pod.metadata.generation);
    let since =
        condition.last_transition_time.as_ref().filter(|_| !stale || cause == DelayCause::InProgress)?.0;
    let message = condition.message.clone().unwrap_or_else(|| "the kubelet has not finished it".to_owned());
    Some(Delay { cause, since, message })
}
