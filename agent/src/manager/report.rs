//! The parts of a report that both kinds of cluster share.

use pgkeel_common::{
    agent::{FORMAT, Problem, Report, State},
    reason::Reason,
};
use pgkeel_protocol::Heartbeat;

use crate::postgres::maintenance::MaintenanceStatus;

pub fn blank_report() -> Report {
    Report {
        version: FORMAT,
        agent_version: env!("CARGO_PKG_VERSION").into(),
        serves_poolers: true,
        grants_readers: true,
        encrypts: true,
        restores_in_place: true,
        ..Report::default()
    }
}

pub fn base_report(state: State, own: &Heartbeat, maintenance: &MaintenanceStatus) -> Report {
    Report {
        id: Some(own.member.id),
        state,
        term: own.term,
        applied: maintenance.applied.clone(),
        unchecked: !maintenance.checked,
        pending_restart: maintenance.pending_restart.clone(),
        settings: maintenance.settings.clone(),
        low_disk: maintenance.low_disk,
        ..blank_report()
    }
}

pub fn problem(reason: Reason, message: impl Into<String>) -> Problem {
    Problem { reason, message: message.into() }
}
