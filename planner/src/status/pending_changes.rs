//! What waits for the maintenance window.

use pgkeel_common::api::PendingChanges;
use pgkeel_common::conditions::{self, bounded};
use pgkeel_common::reason::Reason;
use pgkeel_common::time::Opening;

use super::ConditionState;
use crate::plan::Plan;

fn opening(plan: &Plan) -> Option<&Opening> {
    plan.maintenance.opens.as_ref().filter(|_| !plan.maintenance.pending.is_empty())
}

pub fn status(plan: &Plan) -> Option<PendingChanges> {
    let changes = plan.maintenance.pending.iter().map(|change| bounded(change)).collect();
    Some(PendingChanges { changes, until: conditions::time(opening(plan)?.at) })
}

/// `None` without `spec.maintenance`. It names no time while nothing waits, so that an idle cluster's status does not
/// change with each window.
pub fn condition(plan: &Plan) -> Option<ConditionState> {
    plan.spec.as_ref()?.maintenance.as_ref()?;
    Some(match opening(plan) {
        None => ConditionState::no(Reason::NonePending, "No change waits for the maintenance window."),
        Some(opening) => ConditionState::yes(
            Reason::AwaitingWindow,
            format!(
                "Waiting for the maintenance window at {opening}: {}",
                plan.maintenance.pending.join(" ")
            ),
        ),
    })
}
