//! How many instances run. Growing and hibernating never wait. Shrinking never stops the newest data.

use pgkeel_common::agent::Request;
use pgkeel_common::api::{MAX_REPLICAS, PgClusterSpec};
use pgkeel_protocol::{Cause, Ordinal};

use super::{Plan, Wait};
use crate::snapshot::ClusterSnapshot;

pub struct Scale {
    pub count: u16,
    /// Moves the primary to an instance that stays.
    pub switchover: Option<Request>,
}

pub fn decide(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, plan: &mut Plan) -> Scale {
    let wanted = u16::try_from(spec.replicas).unwrap_or_default();
    let Some(needed) = highest_needed(snapshot).filter(|needed| wanted > 0 && needed.0 >= wanted) else {
        return Scale { count: wanted, switchover: None };
    };
    plan.waits.push(Wait::ScaleDown { to: wanted, needed: snapshot.names().pod(needed) });
    let topology = &snapshot.topology;
    let staying = topology
        .instances
        .values()
        .filter(|instance| instance.ordinal.0 < wanted && topology.streams(instance));
    let target =
        staying.min_by_key(|instance| !topology.votes(instance)).filter(|_| topology.serving().is_some());
    Scale {
        count: if topology.serving().is_some() { snapshot.count().max(needed.0 + 1) } else { needed.0 + 1 },
        switchover: target
            .zip(topology.term())
            .map(|(target, term)| Request { term, target: Some(target.ordinal) }),
    }
}

/// The highest instance that the cluster cannot do without.
fn highest_needed(snapshot: &ClusterSnapshot) -> Option<Ordinal> {
    let topology = &snapshot.topology;
    let mut needed = topology.awaited(snapshot.names());
    needed.extend(topology.leader());
    if topology.serving().is_none() {
        // An election may need these. They are kept if they run, and started only if they are awaited.
        let last = topology.last_primary().map(|last| last.ordinal);
        needed.extend(topology.voters().chain(last).filter(|ordinal| ordinal.0 < snapshot.count()));
        // Without the old record, any instance may turn out to be the newest.
        if topology.election_cause() == Some(Cause::RecordLost) {
            needed.extend(snapshot.count().checked_sub(1).map(Ordinal));
        }
    }
    // A direct scale has already stopped these. A primary among them hands over, or is awaited afterwards.
    let leaving =
        |ordinal: &Ordinal| topology.instances.get(ordinal).is_some_and(|instance| instance.terminating);
    needed.retain(|ordinal| ordinal.0 < snapshot.count() || !leaving(ordinal));
    // The record and the reports can be forged from inside a database pod.
    needed.into_iter().filter(|ordinal| i32::from(ordinal.0) < MAX_REPLICAS).max()
}
