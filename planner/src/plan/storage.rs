//! Storage grows on the claims, whether or not PostgreSQL runs.

use std::collections::BTreeMap;

use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::budget;
use pgkeel_common::quantity::Quantity;
use serde_json::json;

use super::{Action, Plan, Wait, objects};
use crate::kind::Kind;
use crate::render::Object;
use crate::volume::{Request, Volume};
use crate::world::World;

pub fn decide(world: &World, spec: &PgClusterSpec, plan: &mut Plan) {
    let Ok(floor) = spec.storage.size() else { return };
    // A claim that a scale-down left behind grows when it returns.
    let count = plan.count;
    let volumes: Vec<_> = Volume::all(world).filter(|it| it.ordinal.0 < count || count == 0).collect();
    let size = automatic(world, spec).map_or(floor, |size| size.max(floor));
    for Volume { claim, name, requested, capacity, .. } in volumes {
        if capacity >= size || claim.metadata.deletion_timestamp.is_some() {
            continue;
        }
        if requested < size {
            let fields = json!({"spec": {"resources": {"requests": {"storage": size.to_string()}}}});
            let grown = Object::kept(world, Kind::PersistentVolumeClaim, &name, fields);
            let why = if size > floor { ", as spec.storage.autoGrow allows" } else { "" };
            let message = format!("Growing claim {name} from {capacity} to {size}{why}.");
            let event = objects::note(world, "GrowingVolume", message);
            plan.push(Action::Apply(grown.at_version(claim.metadata.resource_version.as_deref())), event);
        } else if count > 0 {
            // A file system grows only while it is mounted, so a hibernated cluster does not wait for that.
            let conditions = claim.status.iter().flat_map(|status| &status.conditions).flatten();
            let detail = conditions.filter_map(|condition| condition.message.clone()).next_back();
            plan.waits.push(Wait::VolumeGrowth { claim: name, size: size.to_string(), detail });
        }
    }
}

/// All volumes hold the same data, so each needs what the neediest does. The claims are the only memory.
fn automatic(world: &World, spec: &PgClusterSpec) -> Option<Quantity> {
    let limit = spec.storage.auto_grow.as_ref()?.limit().ok()?;
    let needed = Volume::all(world).map(|volume| match volume.is_nearly_full(world) {
        true => Quantity::from_bytes(budget::grown(volume.capacity.bytes())),
        false => volume.held(),
    });
    Some(needed.max()?.min(limit))
}

/// The size of each instance's PVC, for its agent. One that is not bound yet is expected to get what it asks for.
pub fn sizes(world: &World, spec: &PgClusterSpec) -> BTreeMap<u16, u64> {
    let count = u16::try_from(spec.replicas).unwrap_or_default();
    let new =
        Request::wanted(world, spec).into_iter().flat_map(|new| (0..count).map(move |at| (at, new.size)));
    let bound = Volume::all(world).map(|volume| (volume.ordinal.0, volume.capacity));
    new.chain(bound).map(|(ordinal, size)| (ordinal, size.bytes())).collect()
}
