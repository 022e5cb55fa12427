//! The Events that tell of what agents have done or seen. Agents may not create Events themselves.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::{CORRECTIONS_KEPT, Correction, CorrectionKind};
use pgkeel_common::conditions::bounded;

use crate::event::Event;
use crate::notices::NEWS_FOR;
use crate::world::World;

pub fn events(world: &World, now: Timestamp) -> Vec<Event> {
    let reports = world.fleet.instances.values().filter_map(|instance| instance.report.as_ref());
    let corrections = reports.flat_map(|report| report.corrections.iter().take(CORRECTIONS_KEPT));
    let event = |Correction { kind, message, at }: &Correction| Event {
        warning: !matches!(
            kind,
            CorrectionKind::RoleLocked | CorrectionKind::Reindexed | CorrectionKind::Rewound
        ),
        reason: format!("{kind:?}"),
        message: bounded(message),
        occasion: at.0.to_string(),
    };
    corrections.filter(|correction| now.duration_since(correction.at.0).abs() < NEWS_FOR).map(event).collect()
}
