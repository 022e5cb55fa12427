//! How many instances run. Growing and hibernating never wait. Shrinking never stops the newest data.

use pgkeel_common::agent::Request;
use pgkeel_common::api::{MAX_REPLICAS, PgClusterSpec};
use pgkeel_protocol::{Cause, Ordinal, Record};

use super::{Plan, Wait};
use crate::world::World;

pub struct Scale {
    pub count: u16,
    /// Moves the primary to an instance that stays.
    pub switchover: Option<Request>,
}

pub fn decide(world: &World, spec: &PgClusterSpec, plan: &mut Plan) -> Scale {
    let wanted = u16::try_from(spec.replicas).unwrap_or_default();
    let Some(needed) = highest_needed(world).filter(|needed| wanted > 0 && needed.0 >= wanted) else {
        return Scale { count: wanted, switchover: None };
    };
    plan.waits.push(Wait::ScaleDown { to: wanted, needed: world.names().pod(needed) });
    let fleet = &world.fleet;
    let staying =
        fleet.instances.values().filter(|instance| instance.ordinal.0 < wanted && fleet.streams(instance));
    let target = staying.min_by_key(|instance| !fleet.votes(instance)).filter(|_| fleet.serving().is_some());
    Scale {
        count: if fleet.serving().is_some() { world.count().max(needed.0 + 1) } else { needed.0 + 1 },
        switchover: target
            .zip(fleet.term())
            .map(|(target, term)| Request { term, target: Some(target.ordinal) }),
    }
}

/// The highest instance that the cluster cannot do without.
fn highest_needed(world: &World) -> Option<Ordinal> {
    let fleet = &world.fleet;
    let mut needed = fleet.awaited(world.names());
    needed.extend(fleet.leader());
    if fleet.serving().is_none() {
        // An election may need these. They are kept if they run, and started only if they are awaited.
        let last = fleet.record.as_ref().and_then(Record::last_primary).map(|last| last.ordinal);
        needed.extend(fleet.voters().chain(last).filter(|ordinal| ordinal.0 < world.count()));
        // Without the old record, any instance may turn out to be the newest.
        if fleet
            .record
            .as_ref()
            .and_then(Record::election)
            .is_some_and(|open| open.cause == Cause::RecordLost)
        {
            needed.extend(world.count().checked_sub(1).map(Ordinal));
        }
    }
    // A direct scale has already stopped these. A primary among them hands over, or is awaited afterwards.
    let leaving =
        |ordinal: &Ordinal| fleet.instances.get(ordinal).is_some_and(|instance| instance.terminating);
    needed.retain(|ordinal| ordinal.0 < world.count() || !leaving(ordinal));
    // The record and the reports can be forged from inside a database pod.
    needed.into_iter().filter(|ordinal| i32::from(ordinal.0) < MAX_REPLICAS).max()
}
