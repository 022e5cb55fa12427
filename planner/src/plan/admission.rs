//! Whether a new pod could take an old one's place.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use pgkeel_common::quantity::Quantity;
use serde_json::Value;

use super::{DryRun, DryRunResult, Plan, Wait};
use crate::render::stateful_set;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::resources::{QuotaUsage, ResourceList};
use crate::snapshot::topology::Instance;

/// The API server goes on: `NAME, requested: AMOUNTS, used: ...`. Quotas are its last check.
pub const QUOTA_REFUSAL: &str = "exceeded quota: ";

/// Whether the API server would accept the pod that replaces `old`. If not, it adds a wait to the plan.
pub fn admits(snapshot: &ClusterSnapshot, template: &Value, old: &Instance, plan: &mut Plan) -> bool {
    let dry_run = DryRun::CreatePod(stateful_set::pod(snapshot, template, old.ordinal));
    let cause = match plan.dry_run(snapshot, dry_run) {
        None => return false,
        Some(DryRunResult::Accepted) => None,
        Some(DryRunResult::Unknown(cause)) => Some(cause.clone()),
        Some(DryRunResult::Refused(cause)) => match cause.split_once(QUOTA_REFUSAL) {
            Some((_, detail)) => {
                over_quota(snapshot, detail, QuotaUsage::of(&template["spec"]), &old.size.quota_usage)
            }
            None => Some(cause.clone()),
        },
    };
    let Some(cause) = cause else { return true };
    plan.waits.push(Wait::PodRefused { pod: old.name.clone(), cause });
    false
}

/// The dry run counted the old pod too, and named only the first quota. This repeats the sum without it.
fn over_quota(
    snapshot: &ClusterSnapshot,
    detail: &str,
    mut new: QuotaUsage,
    old: &QuotaUsage,
) -> Option<String> {
    let (named, rest) = detail.split_once(", requested: ").unwrap_or((detail, ""));
    if !snapshot.quotas.iter().any(|quota| quota.name_any() == named) {
        return Some(format!("{QUOTA_REFUSAL}{detail}"));
    }
    // These include what admission adds, such as the defaults of a LimitRange.
    let requested = ResourceList::parse(rest.split(", ").next().unwrap_or_default());
    new.0.extend(requested.0.iter().map(|(name, amount)| (plain(name), amount.millis())));
    let unscoped = |quota: &ResourceQuota| {
        quota.spec.as_ref().is_none_or(|spec| spec.scopes.is_none() && spec.scope_selector.is_none())
    };
    let mut quotas = snapshot.quotas.iter().filter(|quota| quota.name_any() == named || unscoped(quota));
    quotas.find_map(|quota| excess(quota, &new, old))
}

fn excess(quota: &ResourceQuota, new: &QuotaUsage, old: &QuotaUsage) -> Option<String> {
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
