//! What the operator remembers of a cluster and cannot read. Acting as if it were absent could undo a refusal,
//! restart every pod, or start the wrong major on data that is half upgraded.

use pgkeel_common::annotations::{ACCEPTED_SPEC, APPLIED_COUNT, TEMPLATE_VERSION, UPGRADE};

use crate::snapshot::ClusterSnapshot;

/// The first annotation that cannot be read, and the way out.
pub fn find(snapshot: &ClusterSnapshot) -> Option<String> {
    let upgrade_removed =
        "That calls the upgrade off, so first put spec.image back to the major that the data has";
    let spec_removed =
        "The PgCluster's spec then takes its place, so first make sure that it has the data's major";
    let stored = snapshot.stored();
    let faults = [
        (ACCEPTED_SPEC.key, ACCEPTED_SPEC.read(stored).err(), spec_removed),
        (UPGRADE.key, UPGRADE.read(stored).err(), upgrade_removed),
        (APPLIED_COUNT.key, APPLIED_COUNT.read(stored).err(), "The PgCluster's count then applies"),
        (TEMPLATE_VERSION.key, TEMPLATE_VERSION.read(stored).err(), "The pods may then be replaced"),
    ];
    let (key, fault, effect) =
        faults.into_iter().find_map(|(key, fault, effect)| Some((key, fault?, effect)))?;
    let (kind, name) = (
        if snapshot.stateful_set.is_some() { "statefulset" } else { "poddisruptionbudget" },
        snapshot.name(),
    );
    Some(format!(
        "The annotation {key} of {kind} {name} {fault}, so the operator changes nothing. {}, or remove it with \
         `kubectl annotate {kind} {name} {key}-`. {effect}.",
        fault.remedy()
    ))
}
