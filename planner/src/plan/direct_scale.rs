//! A count that someone else wrote to the StatefulSet is a request to scale the PgCluster.

use kube::ResourceExt;
use pgkeel_common::annotations::APPLIED_COUNT;
use pgkeel_common::api::PgCluster;

use super::{Action, DryRun, DryRunResult, Plan, Wait, refusal};
use crate::event::Event;
use crate::snapshot::ClusterSnapshot;

pub enum ScaleRequest {
    /// Nobody asks, or the PgCluster has changed too, and wins.
    None,
    /// The count is on its way to the PgCluster, and must not be put back meanwhile.
    Following,
    /// With the Event that tells why the count is put back.
    Refused(Event),
}

pub fn decide(snapshot: &ClusterSnapshot, plan: &mut Plan) -> ScaleRequest {
    let Some((from, occasion)) = request(snapshot) else { return ScaleRequest::None };
    let (to, name) = (snapshot.count(), snapshot.name());
    let mut scaled: PgCluster = snapshot.cluster.clone();
    scaled.spec.replicas = to.into();
    // The API server skips the webhook of a scale while that is down.
    let answer = match plan.dry_run(snapshot, DryRun::Scale(to)) {
        None => return ScaleRequest::Following,
        Some(DryRunResult::Accepted) => {
            refusal(snapshot, &scaled).map_or(DryRunResult::Accepted, DryRunResult::Refused)
        }
        Some(answer) => answer.clone(),
    };
    match answer {
        DryRunResult::Accepted => {
            let message =
                format!("StatefulSet {name} was scaled from {from} to {to}, so spec.replicas follows.");
            plan.push(Action::ScaleCluster(to), Some(Event::normal("Scaled", message, occasion)));
        }
        DryRunResult::Unknown(cause) => plan.waits.push(Wait::DirectScale { to, cause }),
        DryRunResult::Refused(cause) => {
            let message = format!("StatefulSet {name} was scaled to {to}, which is undone: {cause}");
            return ScaleRequest::Refused(Event::warning("ScaleRefused", message, occasion));
        }
    }
    ScaleRequest::Following
}

/// The count that we last applied and the StatefulSet's generation, if only the StatefulSet has changed since.
fn request(snapshot: &ClusterSnapshot) -> Option<(u16, i64)> {
    let set = snapshot.stateful_set.as_ref()?;
    let applied = APPLIED_COUNT.get(&set.metadata)?;
    // Generations start again when a PgCluster is created again.
    let same_cluster =
        set.owner_references().iter().any(|owner| Some(&owner.uid) == snapshot.cluster.metadata.uid.as_ref());
    let unchanged = applied.generation == snapshot.generation()
        || snapshot.accepted_spec() == Some(snapshot.wanted_spec());
    let asks =
        snapshot.count() != applied.count && i32::from(snapshot.count()) != snapshot.cluster.spec.replicas;
    (same_cluster && unchanged && asks)
        .then_some((applied.count, set.metadata.generation.unwrap_or_default()))
}
