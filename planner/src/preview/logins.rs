//! What an edit does to the login Secrets and to readers.

use pgkeel_common::api::PgClusterSpec;

use super::simulation::Simulation;
use super::{Impact, Preview};
use crate::status::ignored_by_older_agent;

pub(super) fn effects(
    simulation: &Simulation,
    old: &PgClusterSpec,
    new: &PgClusterSpec,
    preview: &mut Preview,
) {
    if old.secrets != new.secrets {
        preview.add(Impact::Update, "The login Secrets take up spec.secrets.");
    }
    if old.replicas > 1 && new.replicas == 1 {
        let note = "replica-host and replica-uri in the login Secrets move to the primary. Restart the applications \
                    that have read them.";
        preview.notes.push(note.to_owned());
    }
    preview.notes.extend(ignored_by_older_agent(&simulation.after));
}
