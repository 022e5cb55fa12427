//! What the operator remembers of a cluster and cannot read. Acting as if it were absent could undo a refusal,
//! restart every pod, or start the wrong major on data that is half upgraded.

use pgkeel_common::api::PgClusterSpec;
use serde::de::DeserializeOwned;

use super::upgrade;
use crate::render::stateful_set::{ACCEPTED_SPEC, APPLIED_COUNT, AppliedCount, TEMPLATE_VERSION};
use crate::task::Unreadable;
use crate::world::World;

/// The first annotation that cannot be read, and the way out.
pub fn find(world: &World) -> Option<String> {
    let upgrade_removed =
        "That calls the upgrade off, so first put spec.image back to the major that the data has";
    let spec_removed =
        "The PgCluster's spec then takes its place, so first make sure that it has the data's major";
    let faults = [
        (ACCEPTED_SPEC, fault::<PgClusterSpec>(world, ACCEPTED_SPEC), spec_removed),
        (upgrade::ANNOTATION, upgrade::Journal::read(world).err(), upgrade_removed),
        (APPLIED_COUNT, fault::<AppliedCount>(world, APPLIED_COUNT), "The PgCluster's count then applies"),
        (TEMPLATE_VERSION, fault::<u32>(world, TEMPLATE_VERSION), "The pods may then be replaced"),
    ];
    let (key, fault, effect) =
        faults.into_iter().find_map(|(key, fault, effect)| Some((key, fault?, effect)))?;
    let (kind, name) =
        (if world.set.is_some() { "statefulset" } else { "poddisruptionbudget" }, world.name());
    Some(format!(
        "The annotation {key} of {kind} {name} {fault}, so the operator changes nothing. {}, or remove it with \
         `kubectl annotate {kind} {name} {key}-`. {effect}.",
        fault.cure()
    ))
}

fn fault<T: DeserializeOwned>(world: &World, key: &str) -> Option<Unreadable> {
    Unreadable::check::<T>(world.remembered(key)?).err()
}
