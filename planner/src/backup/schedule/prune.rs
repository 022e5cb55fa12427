//! Which scheduled PgBackups to delete. Only the objects go: the primary's agent decides what data is kept. Pure.

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::backup::VerifyOutcome;
use pgkeel_common::api::{BackupSettings, Method, PgBackup};

use super::Series;
use crate::backup::journal::Journal;
use crate::backup::method;

/// Of each method. The operator holds them all in memory.
const MAX_KEPT: usize = 100;

pub fn expired<'a>(series: &Series<'a>, settings: &BackupSettings, now: Timestamp) -> Vec<&'a PgBackup> {
    let window = settings.window().map(|window| i64::try_from(window.seconds()).unwrap_or(i64::MAX));
    let needed = [needed(series, |_| true), needed(series, |method| method != Method::Incremental)].concat();
    let (old, staying): (Vec<_>, Vec<_>) =
        series.iter().enumerate().partition(|(place, (backup, journal))| {
            let Some(end) = &journal.end else { return false };
            let newer = series[..*place].iter().filter(|(other, _)| method(other) == method(backup)).count();
            let old =
                newer >= MAX_KEPT || window.is_some_and(|it| now.duration_since(end.at.0).as_secs() > it);
            old && !needed.contains(&Some(*place)) && journal.pod().is_none()
        });
    let parents: Vec<_> = staying.iter().filter_map(|(_, (_, it))| it.result()?.parent.as_ref()).collect();
    let is_parent = |journal: &Journal| journal.id().is_some_and(|id| parents.contains(&id));
    old.into_iter().filter(|(_, (_, journal))| !is_parent(journal)).map(|(_, (backup, _))| *backup).collect()
}

/// The places of the newest, which records the last scheduled time, the last good one and the last verified one.
fn needed(series: &Series, counts: fn(Method) -> bool) -> [Option<usize>; 3] {
    let first = |fits: fn(&Journal) -> bool| {
        series.iter().position(|(it, journal)| counts(method(it)) && fits(journal))
    };
    [
        first(|_| true),
        first(|it| it.is_complete() && it.outcome() != Some(VerifyOutcome::Damaged)),
        first(|it| it.outcome() == Some(VerifyOutcome::Sound)),
    ]
}
