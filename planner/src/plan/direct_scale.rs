//! A count that someone else wrote to the StatefulSet is a request to scale the PgCluster.

use kube::ResourceExt;
use pgkeel_common::annotations::APPLIED_COUNT;
use pgkeel_common::api::PgCluster;

use super::{Action, Answer, Plan, Question, Wait, refusal};
use crate::event::Event;
use crate::world::World;

pub enum Outcome {
    /// Nobody asks, or the PgCluster has changed too, and wins.
    None,
    /// The count is on its way to the PgCluster, and must not be put back meanwhile.
    Following,
    /// With the Event that tells why the count is put back.
    Refused(Event),
}

pub fn decide(world: &World, plan: &mut Plan) -> Outcome {
    let Some((from, occasion)) = request(world) else { return Outcome::None };
    let (to, name) = (world.count(), world.name());
    let mut scaled: PgCluster = world.cluster.clone();
    scaled.spec.replicas = to.into();
    // The API server skips the webhook of a scale while that is down.
    let answer = match plan.ask(world, Question::Scale(to)) {
        None => return Outcome::Following,
        Some(Answer::Accepted) => refusal(world, &scaled).map_or(Answer::Accepted, Answer::Refused),
        Some(answer) => answer.clone(),
    };
    match answer {
        Answer::Accepted => {
            let message =
                format!("StatefulSet {name} was scaled from {from} to {to}, so spec.replicas follows.");
            plan.push(Action::ScaleCluster(to), Some(Event::normal("Scaled", message, occasion)));
        }
        Answer::Unknown(cause) => plan.waits.push(Wait::DirectScale { to, cause }),
        Answer::Refused(cause) => {
            let message = format!("StatefulSet {name} was scaled to {to}, which is undone: {cause}");
            return Outcome::Refused(Event::warning("ScaleRefused", message, occasion));
        }
    }
    Outcome::Following
}

/// The count that we last applied and the StatefulSet's generation, if only the StatefulSet has changed since.
fn request(world: &World) -> Option<(u16, i64)> {
    let set = world.set.as_ref()?;
    let applied = APPLIED_COUNT.get(&set.metadata)?;
    // Generations start again when a PgCluster is created again.
    let same_cluster =
        set.owner_references().iter().any(|owner| Some(&owner.uid) == world.cluster.metadata.uid.as_ref());
    let unchanged =
        applied.generation == world.generation() || world.accepted_spec() == Some(world.wanted_spec());
    let asks = world.count() != applied.count && i32::from(world.count()) != world.cluster.spec.replicas;
    (same_cluster && unchanged && asks)
        .then_some((applied.count, set.metadata.generation.unwrap_or_default()))
}
