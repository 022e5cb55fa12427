//! Events for what agents have done or seen. Agents may not create Events themselves.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::{CORRECTIONS_KEPT, Correction, CorrectionKind};
use pgkeel_common::conditions::bounded;

use crate::event::Event;
use crate::event::observed::MAX_EVENT_AGE;
use crate::snapshot::ClusterSnapshot;

pub fn events(snapshot: &ClusterSnapshot, now: Timestamp) -> Vec<Event> {
    let reports = snapshot.topology.instances.values().filter_map(|instance| instance.report.as_ref());
    let poolers = snapshot.topology.poolers.values().filter_map(|pod| pod.report.as_ref());
    let lists = reports.map(|report| &report.corrections).chain(poolers.map(|report| &report.corrections));
    let corrections = lists.flat_map(|list| list.iter().take(CORRECTIONS_KEPT));
    let event = |Correction { kind, message, at }: &Correction| Event {
        warning: !matches!(
            kind,
            CorrectionKind::RoleLocked
                | CorrectionKind::Reindexed
                | CorrectionKind::Rewound
                | CorrectionKind::Cloned
        ),
        reason: format!("{kind:?}"),
        message: bounded(message),
        occasion: at.0.to_string(),
    };
    corrections
        .filter(|correction| now.duration_since(correction.at.0).abs() < MAX_EVENT_AGE)
        .map(event)
        .collect()
}
