//! What an edit of the repository does.

use pgkeel_common::api::PgClusterSpec;

use super::Preview;
use super::simulation::Simulation;
use crate::plan::archiving::older_agents;

pub(super) fn notes(
    simulation: &Simulation,
    old: &PgClusterSpec,
    new: &PgClusterSpec,
    preview: &mut Preview,
) {
    let Some(settings) = &new.backup else { return };
    if let Some(before) = &old.backup
        && settings.repository.encryption.is_some()
        && settings.repository.encryption != before.repository.encryption
    {
        let note = "New WAL and backups are encrypted to these keys, and a full backup is taken if the last one is \
                    not. What is already stored stays as it is.";
        preview.notes.push(note.to_owned());
    }
    let location = simulation.after.config().and_then(|config| Some(config.archiving?.location));
    if let Some(older) = location.and_then(|location| older_agents(simulation.before, &location)) {
        preview.notes.push(format!("spec.backup.repository: {older}. WAL is held until then."));
    }
}
