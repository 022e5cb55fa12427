//! Which backups are due. Pure. Each name follows from its trigger, so a repeat creates nothing twice.

mod prune;

use std::cmp::Reverse;
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use pgkeel_common::agent::backup::VerifyOutcome;
use pgkeel_common::api::{BackupSettings, Method, PgBackup};
use pgkeel_common::names::CLUSTER_LABEL;
use pgkeel_common::reason::Reason;
use serde_json::json;

use crate::backup::journal::Journal;
use crate::backup::{Action, journals, method, stored};
use crate::kind::Kind;
use crate::render::{Object, short_digest};
use crate::snapshot::topology::Topology;
use crate::task::age;

/// On a scheduled PgBackup: its trigger, which is one of the three below.
const SCHEDULED_LABEL: &str = "pgkeel.dev/scheduled";
const FIRST: &str = "first";
const SCHEDULED_TIME: &str = "turn";
const EXTRA: &str = "extra";
/// Tells a cluster's backups from those of an earlier cluster of its name.
const UID_LABEL: &str = "pgkeel.dev/cluster-uid";

const METHODS: [Method; 3] = [Method::Physical, Method::Incremental, Method::Dump];
/// After an extra backup that did not help. It doubles with each further one.
const EXTRA_PAUSE: SignedDuration = SignedDuration::from_mins(10);
const MAX_DOUBLINGS: usize = 7;
/// More extra backups than this in a day count as not helping, even if each is complete.
const EXTRAS_A_DAY: usize = 3;
/// For the end of that pause, and of the window. It reads only the cache.
const POLL_WHILE_IDLE: Duration = Duration::from_secs(60);

/// A cluster that has `spec.backup`.
#[derive(Clone)]
pub struct ScheduleSnapshot {
    pub cluster: String,
    pub uid: String,
    pub created: Timestamp,
    /// Paused or hibernated.
    pub suspended: bool,
    /// A major upgrade has begun a new archive, and asks for its base backup itself.
    pub upgraded: bool,
    pub settings: BackupSettings,
    pub topology: Topology,
    /// All that name the cluster.
    pub backups: Vec<PgBackup>,
}

/// Scheduled backups that stand in for each other, newest first.
pub type Series<'a> = [(&'a PgBackup, Journal)];

pub fn plan(snapshot: &ScheduleSnapshot, now: Timestamp) -> Vec<Action> {
    if snapshot.suspended {
        return Vec::new();
    }
    let series = |methods: &[Method]| {
        let own = |backup: &PgBackup| backup.labels().get(UID_LABEL) == Some(&snapshot.uid);
        let mut series: Vec<_> =
            journals(&snapshot.backups).filter(|(it, _)| own(it) && methods.contains(&method(it))).collect();
        // Times are in seconds, and an extra backup may follow a failure within the same one.
        series.sort_by_key(|&(backup, _)| Reverse((age(backup).0, is_extra(backup), age(backup).1)));
        series
    };
    let next = |method, series: &Series| {
        let free = |(_, name): &(_, String)| snapshot.backups.iter().all(|it| it.name_any() != *name);
        let (trigger, name) = due(snapshot, method, series, now).into_iter().find(free)?;
        Some(create(snapshot, method, trigger, &name))
    };
    let (physical, dumps) = (series(&[Method::Physical, Method::Incremental]), series(&[Method::Dump]));
    // A full backup stands in for an increment, and never the other way round.
    let full = next(Method::Physical, &series(&[Method::Physical]));
    let created = [full.or_else(|| next(Method::Incremental, &physical)), next(Method::Dump, &dumps)];
    let expired = [&physical, &dumps].map(|series| prune::expired(series, &snapshot.settings, now));
    let deleted = expired.into_iter().flatten().map(|backup| Action::delete(Kind::PgBackup, backup));
    created.into_iter().flatten().chain(deleted).collect()
}

/// How long nothing can become due by the passing of time.
pub fn pause(settings: &BackupSettings, now: Timestamp) -> Duration {
    let times = METHODS.into_iter().filter_map(|method| settings.schedule_of(method)?.next_after(now));
    times.map(|time| time.duration_since(now).unsigned_abs()).fold(POLL_WHILE_IDLE, Duration::min)
}

/// Each trigger for a backup now, with the backup's name. Missed scheduled times count as one.
fn due(
    snapshot: &ScheduleSnapshot,
    method: Method,
    series: &Series,
    now: Timestamp,
) -> Vec<(&'static str, String)> {
    let (cluster, mut due) = (&snapshot.cluster, Vec::new());
    let writes = snapshot.topology.serving().is_some() && !snapshot.topology.follows();
    let idle = writes && series.iter().all(|(_, journal)| journal.end.is_some());
    if !idle {
        return due;
    }
    let schedule = snapshot.settings.schedule_of(method);
    let newest = series.first().map(|(backup, _)| backup);
    let full = method == Method::Physical;

    if full && newest.is_none() && (schedule.is_some() || needs_base_backup(snapshot)) {
        due.push((FIRST, format!("{cluster}-{FIRST}-{}", short_digest(json!(snapshot.uid)))));
    }
    let last = newest.and_then(|backup| backup.creation_timestamp()).map_or(snapshot.created, |time| time.0);
    // By the schedules, and not by when the full backup was created: the API server's clock may be behind.
    let covered = snapshot.settings.schedule_of(Method::Physical).filter(|_| method == Method::Incremental);
    let last = covered.and_then(|schedule| schedule.last_by(now)).map_or(last, |time| time.max(last));
    if let Some(time) = schedule.and_then(|schedule| schedule.last_by(now)).filter(|time| *time > last) {
        let kind = format!("{method:?}").to_lowercase();
        due.push((SCHEDULED_TIME, format!("{cluster}-{kind}-{}", time.strftime("%Y%m%d-%H%M"))));
    }
    if let Some(newest) =
        newest.filter(|_| full && needs_base_backup(snapshot) && backoff_has_passed(series, now))
    {
        due.push((EXTRA, format!("{cluster}-{EXTRA}-{}", short_digest(json!(newest.uid())))));
    }
    due
}

/// Whether the present cannot be restored, or not with each of the present keys, and a new physical backup would fix that.
fn needs_base_backup(snapshot: &ScheduleSnapshot) -> bool {
    let report = snapshot.topology.serving().and_then(|primary| primary.report.as_ref()?.archive.as_ref());
    let Some(report) = report.filter(|_| !snapshot.upgraded) else { return false };
    // With any other problem the repository would not take the backup.
    if report
        .problem
        .as_ref()
        .is_some_and(|it| ![Reason::ArchiveLagging, Reason::RetentionFailed].contains(&it.reason))
    {
        return false;
    }
    let Some(contents) = &report.contents else { return false };
    // The primary's report lags, and says nothing of a backup that it has not seen. Ids sort by time.
    let seen = contents.last_backup.as_ref().map(|last| &last.id);
    let unseen = |backup| {
        stored(backup).is_ok_and(|it| {
            it.repository == snapshot.settings.repository
                && it.archive == contents.archive
                && Some(&it.id) > seen
        })
    };
    let mut physical = journals(&snapshot.backups).filter(|(it, _)| method(it).is_physical());
    (report.broken || report.keys.outdated || contents.earliest_restore_time.is_none())
        && !physical.any(|(backup, journal)| journal.end.is_none() || unseen(backup))
}

fn is_extra(backup: &PgBackup) -> bool {
    backup.labels().get(SCHEDULED_LABEL).is_some_and(|label| label == EXTRA)
}

/// Extra backups that do not help back off exponentially.
fn backoff_has_passed(series: &Series, now: Timestamp) -> bool {
    let extras = || series.iter().take_while(|(backup, _)| is_extra(backup)).map(|(_, journal)| journal);
    let failed =
        extras().take_while(|it| !it.is_complete() || it.outcome() == Some(VerifyOutcome::Damaged)).count();
    let ends = extras().filter_map(|journal| journal.end.as_ref());
    let today = ends.filter(|end| now.duration_since(end.at.0).as_hours() < 24).count();
    let Some(doublings) = failed.max(today.saturating_sub(EXTRAS_A_DAY)).checked_sub(1) else { return true };
    let pause = EXTRA_PAUSE.saturating_mul(1 << doublings.min(MAX_DOUBLINGS));
    let end = series.first().and_then(|(_, journal)| journal.end.as_ref());
    end.is_some_and(|end| now.duration_since(end.at.0) >= pause)
}

fn create(snapshot: &ScheduleSnapshot, method: Method, trigger: &str, name: &str) -> Action {
    let labels = json!({CLUSTER_LABEL: snapshot.cluster, UID_LABEL: snapshot.uid, SCHEDULED_LABEL: trigger});
    let fields =
        json!({"metadata": {"labels": labels}, "spec": {"cluster": snapshot.cluster, "method": method}});
    Action::Create(Object::new(Kind::PgBackup, name, fields))
}
