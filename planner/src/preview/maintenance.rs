//! Which effects of an edit wait for the maintenance window. They come from a simulation without one.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::api::PgClusterSpec;

use super::{Impact, Preview};

pub fn effects(old: &PgClusterSpec, new: &PgClusterSpec, now: Timestamp, preview: &mut Preview) {
    let opens = new.maintenance.as_ref().and_then(|window| window.closed_until(now));
    if old.maintenance != new.maintenance {
        let message = match (&new.maintenance, &opens) {
            (None, _) => "The maintenance window is removed, so no restart waits.".to_owned(),
            (Some(_), None) => "The maintenance window changes, and is open now.".to_owned(),
            (Some(_), Some(opening)) => {
                format!("The maintenance window changes, and next opens at {opening}.")
            }
        };
        preview.add(Impact::Update, message);
    }
    let Some(opening) = opens else { return };
    for effect in
        preview.effects.iter_mut().filter(|it| matches!(it.impact, Impact::Restart | Impact::Upgrade))
    {
        effect.message += &format!(" This waits for the maintenance window at {opening}.");
        effect.waits_until = Some(opening.at);
    }
}
