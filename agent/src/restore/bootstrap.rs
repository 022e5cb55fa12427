//! A restore as a cluster's bootstrap: it is tried until it works, and the report says how it goes.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use pgkeel_common::{
    agent::{
        Config, Problem, Report, State,
        backup::{Location, Restore},
    },
    reason::Reason,
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{RestoreSource, Workspace, restore_copy, retry_recent_point, workspace::Activity};
use crate::{
    backoff::Backoff,
    postgres::{Postgres, bootstrap, layout::tablespaces},
    setup::Setup,
    volume, workers,
};

/// Each change of the report is a write to the API server.
const PROGRESS_EVERY: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff::quadrupling(Duration::from_secs(30), Duration::from_mins(512));
const LEAST_FREE_BYTES: u64 = 64 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct BootstrapRestore {
    progress: Activity,
    shown: Mutex<Option<(Instant, String)>>,
    failure: watch::Sender<Option<Failure>>,
}

#[derive(Clone)]
struct Failure {
    fingerprint: String,
    message: String,
}

impl BootstrapRestore {
    /// Fails only if the restore is no longer asked for. The protocol has marked PGDATA as worthless.
    pub async fn run(&self, postgres: &Postgres) -> anyhow::Result<()> {
        ensure!(!postgres.is_running(), "PostgreSQL is still running");
        let mut setups = postgres.setup.clone();
        bootstrap::require_major(postgres, setups.borrow().config.major)?;
        let mut failures = 0;
        loop {
            let setup = setups.borrow().clone();
            let (config, began) = (&setup.config, Instant::now());
            let request = config.restore.as_ref().context("the restore is no longer asked for")?;
            let fingerprint = request.fingerprint();
            if self.failure.borrow().as_ref().is_some_and(|failure| failure.fingerprint != fingerprint) {
                self.failure.send_replace(None);
                failures = 0;
            }
            self.progress.send_replace(None);
            let attempt = async || {
                let source = RestoreSource::find(request, config.major, &self.progress).await?;
                let workspace = self.workspace(config, postgres).await;
                workspace.on_disk(|it| Ok(tablespaces::erase_outside(&it.data)?)).await?;
                workspace.prepare().await?;
                restore_copy(&workspace, source, &request.target, config.resume_subscriptions).await?;
                workspace.on_disk(|it| tablespaces::move_out(&it.data)).await
            };
            let outcome = tokio::select! {
                outcome = retry_recent_point(request, &self.progress, attempt) => outcome,
                () = until(&mut setups, |now| {
                    supersedes(now.restore.as_ref(), request) || now.resume_subscriptions != config.resume_subscriptions
                }) => continue,
            };
            let has_written = self.progress.send_replace(None).is_some();
            let Err(error) = outcome else {
                self.failure.send_replace(None);
                return Ok(());
            };
            failures += 1;
            let (message, pause) = (format!("{error:#}"), pause(began.elapsed(), failures));
            tracing::warn!(error = message, retry_seconds = pause.as_secs(), "the restore has failed");
            self.failure.send_replace(Some(Failure { fingerprint, message }));
            if has_written && let Err(error) = self.workspace(config, postgres).await.on_disk(make_room).await
            {
                tracing::warn!(error = format!("{error:#}"), "cannot remove what the restore left");
            }
            let cured = |now: &Config| now.restore != config.restore || now.parameters != config.parameters;
            let _or_the_pause_is_over = timeout(pause, until(&mut setups, cured)).await;
        }
    }

    /// Waits until an earlier attempt has ended. The next goes on from its data.
    async fn workspace(&self, config: &Config, postgres: &Postgres) -> Workspace {
        Workspace {
            data: postgres.data.clone(),
            run: postgres.dir.join("restore"),
            major: config.major,
            parameters: config.parameters.clone(),
            workers: workers::alone(config.archiving.as_ref().and_then(|it| it.parallelism)),
            progress: self.progress.clone(),
            disk_lock: Arc::new(postgres.disk.clone().lock_owned().await),
        }
    }

    /// A failure stays in the report while the same request is tried again.
    pub fn add_to(&self, report: &mut Report) {
        if report.state != State::Initialising {
            return;
        }
        let mut shown = self.shown.lock();
        let latest = self.progress.borrow().clone();
        if latest.is_none() || shown.as_ref().is_none_or(|(since, _)| since.elapsed() >= PROGRESS_EVERY) {
            *shown = latest.map(|doing| (Instant::now(), doing));
        }
        report.restoring = shown.as_ref().map(|(_, doing)| doing.clone());
        if let Some(Failure { fingerprint, message }) = self.failure.borrow().clone() {
            report.problems.push(Problem { reason: Reason::RestoreFailed, message });
            report.restore_tried = Some(fingerprint);
        }
    }
}

/// What a failed attempt left is kept, unless it fills the volume.
fn make_room(Workspace { data, .. }: &Workspace) -> anyhow::Result<()> {
    if data.exists() && volume::space(data)?.free < LEAST_FREE_BYTES {
        tablespaces::erase_with(data)?;
    }
    Ok(())
}

async fn until(setups: &mut watch::Receiver<Arc<Setup>>, holds: impl Fn(&Config) -> bool) {
    if setups.wait_for(|setup| holds(&setup.config)).await.is_err() {
        std::future::pending().await
    }
}

/// A Secret that has gone missing is no reason to give up hours of work.
fn supersedes(now: Option<&Restore>, running: &Restore) -> bool {
    now.is_none_or(|now| now != running && !matches!(now.location, Location::Unavailable(_)))
}

/// A cheap attempt is soon repeated. One that downloads gets ever rarer, until it takes a twentieth of the time.
fn pause(took: Duration, failures: u32) -> Duration {
    RETRY.delay(failures).min(took.saturating_mul(20)).max(SHORTEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use pgkeel_common::agent::backup::Target;

    use super::*;

    #[test]
    fn a_failure_that_cost_a_download_is_retried_ever_more_rarely() {
        let pauses = |took| [1, 2, 3, 4, 99].map(|failures| pause(took, failures).as_secs());
        assert_eq!(pauses(Duration::from_millis(50)), [5; 5]);
        assert_eq!(pauses(Duration::from_secs(600)), [30, 120, 480, 1920, 12000]);
    }

    #[test]
    fn a_new_target_stops_a_running_restore_and_a_missing_secret_does_not() {
        let location = Location::Directory("/backups".into());
        let running =
            Restore { location, archive: None, backup: None, dump_file: None, target: Target::Latest };
        let retargeted = Restore { target: Target::Name("before".into()), ..running.clone() };
        let unavailable = Restore { location: Location::Unavailable("no Secret".into()), ..running.clone() };
        assert!(supersedes(Some(&retargeted), &running) && supersedes(None, &running));
        assert!(!supersedes(Some(&running), &running) && !supersedes(Some(&unavailable), &running));
    }

    #[test]
    fn quick_progress_does_not_rewrite_the_report_and_none_is_told_once_there_is_data() {
        let attempts = BootstrapRestore::default();
        let told = |doing: &str, state| {
            attempts.progress.send_replace(Some(doing.into()));
            let mut report = Report { state, ..Report::default() };
            attempts.add_to(&mut report);
            report.restoring
        };
        assert_eq!(told("1%", State::Initialising).as_deref(), Some("1%"));
        assert_eq!(told("2%", State::Initialising).as_deref(), Some("1%"));
        assert_eq!(told("3%", State::Primary), None);
    }
}
