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

const METHODS: [Method; 2] = [Method::Physical, Method::Dump];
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

/// The scheduled backups of one method, newest first.
pub type Series<'a> = [(&'a PgBackup, Journal)];

pub fn plan(snapshot: &ScheduleSnapshot, now: Timestamp) -> Vec<Action> {
    if snapshot.suspended {
        return Vec::new();
    }
    let mut actions = Vec::new();
    for kind in METHODS {
        let own = |backup: &PgBackup| backup.labels().get(UID_LABEL) == Some(&snapshot.uid);
        let mut series: Vec<_> =
            journals(&snapshot.backups).filter(|(it, _)| own(it) && method(it) == kind).collect();
        // Times are in seconds, and an extra backup may follow a failure within the same one.
        series.sort_by_key(|&(backup, _)| Reverse((age(backup).0, is_extra(backup), age(backup).1)));

        let free = |(_, name): &(_, String)| snapshot.backups.iter().all(|it| it.name_any() != *name);
        let due = due(snapshot, kind, &series, now).into_iter().find(free);
        actions.extend(due.map(|(trigger, name)| create(snapshot, kind, trigger, &name)));
        let expired = prune::expired(&series, &snapshot.settings, now);
        actions.extend(expired.into_iter().map(|backup| Action::delete(Kind::PgBackup, backup)));
    }
    actions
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
    let physical = method == Method::Physical;

    if physical && newest.is_none() && (schedule.is_some() || needs_base_backup(snapshot)) {
        due.push((FIRST, format!("{cluster}-{FIRST}-{}", short_digest(json!(snapshot.uid)))));
    }
    let last = newest.and_then(|backup| backup.creation_timestamp()).map_or(snapshot.created, |time| time.0);
    if let Some(time) = schedule.and_then(|schedule| schedule.last_by(now)).filter(|time| *time > last) {
        let kind = if physical { "physical" } else { "dump" };
        due.push((SCHEDULED_TIME, format!("{cluster}-{kind}-{}", time.strftime("%Y%m%d-%H%M"))));
    }
    if let Some(newest) =
        newest.filter(|_| physical && needs_base_backup(snapshot) && backoff_has_passed(series, now))
    {
        due.push((EXTRA, format!("{cluster}-{EXTRA}-{}", short_digest(json!(newest.uid())))));
    }
    due
}

/// Whether the present cannot be restored, and a new physical backup would fix that.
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
    let mut physical = journals(&snapshot.backups).filter(|(it, _)| method(it) == Method::Physical);
    (report.broken || contents.earliest_restore_time.is_none())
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
