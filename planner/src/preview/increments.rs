//! What an edit of `backup.incrementalSchedule` does.

use pgkeel_common::api::PgClusterSpec;

use super::Preview;

pub(super) fn notes(old: &PgClusterSpec, new: &PgClusterSpec, preview: &mut Preview) {
    let [before, after] = [old, new].map(|spec| spec.backup.as_ref()?.incremental_schedule.as_ref());
    let note = match (before, after) {
        (Some(_), None) => {
            "No more increments are scheduled. Retention decides how long the stored ones stay."
        }
        _ if before == after => return,
        _ => {
            "Increments follow the new schedule, and each reads the whole database. One is taken at once if a time \
             of that schedule has passed since the last scheduled backup."
        }
    };
    preview.notes.push(note.to_owned());
}
