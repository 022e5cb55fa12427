//! Whether a new pod could take an old one's place.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use pgkeel_common::quantity::Quantity;
use serde_json::Value;

use super::{Answer, Plan, Question, Wait};
use crate::fleet::Instance;
use crate::render::stateful_set;
use crate::size::{Amounts, Footprint};
use crate::world::World;

/// The API server goes on: `NAME, requested: AMOUNTS, used: ...`. Quotas are its last check.
pub const QUOTA_REFUSAL: &str = "exceeded quota: ";

/// If not, the plan says why.
pub fn admits(world: &World, template: &Value, old: &Instance, plan: &mut Plan) -> bool {
    let question = Question::CreatePod(stateful_set::pod(world, template, old.ordinal));
    let cause = match plan.ask(world, question) {
        None => return false,
        Some(Answer::Accepted) => None,
        Some(Answer::Unknown(cause)) => Some(cause.clone()),
        Some(Answer::Refused(cause)) => match cause.split_once(QUOTA_REFUSAL) {
            Some((_, detail)) => {
                over_quota(world, detail, Footprint::of(&template["spec"]), &old.size.footprint)
            }
            None => Some(cause.clone()),
        },
    };
    let Some(cause) = cause else { return true };
    plan.waits.push(Wait::PodRefused { pod: old.name.clone(), cause });
    false
}

/// The dry run counted the old pod too, and named only the first quota. This repeats the sum without it.
fn over_quota(world: &World, detail: &str, mut new: Footprint, old: &Footprint) -> Option<String> {
    let (named, rest) = detail.split_once(", requested: ").unwrap_or((detail, ""));
    if !world.quotas.iter().any(|quota| quota.name_any() == named) {
        return Some(format!("{QUOTA_REFUSAL}{detail}"));
    }
    // These include what admission adds, such as the defaults of a LimitRange.
    let requested = Amounts::parse(rest.split(", ").next().unwrap_or_default());
    new.0.extend(requested.0.iter().map(|(name, amount)| (plain(name), amount.millis())));
    let unscoped = |quota: &ResourceQuota| {
        quota.spec.as_ref().is_none_or(|spec| spec.scopes.is_none() && spec.scope_selector.is_none())
    };
    let mut quotas = world.quotas.iter().filter(|quota| quota.name_any() == named || unscoped(quota));
    quotas.find_map(|quota| excess(quota, &new, old))
}

fn excess(quota: &ResourceQuota, new: &Footprint, old: &Footprint) -> Option<String> {
    let status = quota.status.as_ref()?;
    status.hard.as_ref()?.iter().find_map(|(name, hard)| {
        let (hard, used) = (Quantity::try_from(hard).ok()?, Quantity::try_from(status.used.as_ref()?.get(name)?).ok()?);
        let needed = *new.0.get(&plain(name)).filter(|needed| **needed > 0)?;
        let freed = old.0.get(&plain(name)).copied().unwrap_or_default();
        (used.millis().saturating_sub(freed).saturating_add(needed) > hard.millis()).then(|| {
            format!(
                "it exceeds the quota {} even without the old pod: {name} is limited to {hard}, and {used} is in use",
                quota.name_any()
            )
        })
    })
}

/// A quota has two names for some things.
fn plain(name: &str) -> String {
    match name {
        "count/pods" => "pods".to_owned(),
        "cpu" | "memory" | "ephemeral-storage" => format!("requests.{name}"),
        _ if name.starts_with("hugepages-") => format!("requests.{name}"),
        _ => name.to_owned(),
    }
}
