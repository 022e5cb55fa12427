//! Which scheduled PgBackups to delete. Only the objects go: the primary's agent decides what data is kept. Pure.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::backup::VerifyOutcome;
use pgkeel_common::api::{BackupSettings, PgBackup};

use super::Series;

/// Of each method. The operator holds them all in memory.
const MAX_KEPT: usize = 100;

pub fn expired<'a>(series: &Series<'a>, settings: &BackupSettings, now: Timestamp) -> Vec<&'a PgBackup> {
    let window = settings.window().map(|window| i64::try_from(window.seconds()).unwrap_or(i64::MAX));
    let good =
        series.iter().position(|(_, it)| it.is_complete() && it.outcome() != Some(VerifyOutcome::Damaged));
    let proven = series.iter().position(|(_, it)| it.outcome() == Some(VerifyOutcome::Sound));
    // The newest backup records the last scheduled time.
    let needed = [Some(0), good, proven];
    let expired = series.iter().enumerate().filter_map(|(place, (backup, journal))| {
        let seconds = now.duration_since(journal.end.as_ref()?.at.0).as_secs();
        let old = place >= MAX_KEPT || window.is_some_and(|window| seconds > window);
        (old && !needed.contains(&Some(place)) && journal.pod().is_none()).then_some(*backup)
    });
    expired.collect()
}
