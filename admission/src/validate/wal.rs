//! The settings that size WAL, validated together with the volume.

use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::budget::{LEAST_VOLUME, MEGABYTE, Room};
use pgkeel_common::parameters::Settings;

use super::{Rule, Subject, Verdict};

pub(super) fn fits(Subject { spec, settings, context, .. }: &Subject, verdict: &mut Verdict) {
    let Ok(size) = spec.storage.size() else { return };
    let largest = Room::of_new_volume(size.bytes().max(LEAST_VOLUME)).largest_max_wal();
    for name in ["max_wal_size", "min_wal_size"] {
        let Some(setting) = settings.get(name) else { continue };
        // A stored spec that does not fit may be corrected in steps.
        let is_no_worse = |old: &PgClusterSpec| {
            old.storage.size().is_ok_and(|old| old <= size)
                && Settings::of(old).get(name).is_some_and(|old| old.value.bytes() >= setting.value.bytes())
        };
        if setting.value.bytes() > Some(largest) && !context.previous.is_some_and(is_no_worse) {
            let message = format!(
                "{} does not fit on a volume of {size}, beside the data and the replication slots. \
                 Use at most {}MB, or raise spec.storage.size.",
                setting.value,
                largest / MEGABYTE
            );
            verdict.add(Rule::WalTooLarge, setting.field(), message);
        }
    }
}
