//! Runs a PgOperation's vacuum or benchmark, on the primary, over the local socket that no `hba` can close.
//!
//! A job is noted on the volume before it begins, so that nothing makes it begin twice.

mod benchmark;
pub mod last_report;
mod vacuum;

use std::time::Duration;

use anyhow::{bail, ensure};
use pgkeel_common::{
    agent::{Job, JobReport, JobState, Task},
    api::BenchmarkResult,
};
use pgkeel_protocol::Term;
use tokio::{sync::watch, time::sleep};

use crate::{
    postgres::session::{Session, explain},
    volume::Volume,
};

const NOTE: &str = "job.json";
/// Marks every session of a job, so that none outlives it.
const APPLICATION: &str = "pgkeel-job";
const RETRY: Duration = Duration::from_secs(1);

/// This instance is the primary.
#[derive(Clone, Debug, PartialEq)]
pub struct PrimaryJob {
    pub term: Term,
    pub job: Option<Job>,
}

type PrimaryJobs = watch::Receiver<Option<PrimaryJob>>;

struct JobResult {
    message: String,
    benchmark: Option<BenchmarkResult>,
}

pub async fn run(volume: Volume, mut primary_jobs: PrimaryJobs, reports: watch::Sender<Option<JobReport>>) {
    reports.send_replace(last_report::read(&volume, NOTE));
    loop {
        let primary_job = primary_jobs.borrow_and_update().clone();
        // An earlier primary, or this one before a crash, may have left something behind.
        if let Some(primary_job) = primary_job
            && unless_changed(&primary_jobs, tidy()).await.is_some()
        {
            let last = reports.borrow().as_ref().map(|last| last.uid.clone());
            if let Some(job) = primary_job.job.filter(|job| Some(&job.uid) != last.as_ref()) {
                let end = attempt(&job, &volume, &primary_jobs, &reports).await;
                tracing::info!(uid = job.uid, state = ?end.state, end.message, "a job has ended");
                if let Err(error) = last_report::write(&volume, NOTE, &end).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot note the end of a job");
                }
                reports.send_replace(Some(end));
            }
        }
        if primary_jobs.changed().await.is_err() {
            return;
        }
    }
}

async fn attempt(
    job: &Job,
    volume: &Volume,
    primary_jobs: &PrimaryJobs,
    reports: &watch::Sender<Option<JobReport>>,
) -> JobReport {
    let report = |state, message: &str| JobReport {
        uid: job.uid.clone(),
        state,
        message: pgkeel_common::agent::for_report(message),
        benchmark: None,
    };
    let failed = |error: anyhow::Error| report(JobState::Failed, &format!("{error:#}"));
    let interrupted = report(JobState::Interrupted, "It was withdrawn, or PostgreSQL stopped.");
    if let Err(error) = last_report::write(volume, NOTE, &interrupted).await {
        return failed(error);
    }
    let tell = |news: String| drop(reports.send_replace(Some(report(JobState::Running, &news))));
    let work = async {
        let result = perform(job, volume, &tell).await;
        tidy().await;
        result
    };
    match unless_changed(primary_jobs, work).await {
        Some(Ok(JobResult { message, benchmark })) => {
            JobReport { benchmark, ..report(JobState::Done, &message) }
        }
        Some(Err(error)) => failed(error),
        None => interrupted,
    }
}

async fn perform(job: &Job, volume: &Volume, tell: &impl Fn(String)) -> anyhow::Result<JobResult> {
    match &job.task {
        Task::Vacuum(vacuum) => vacuum::run(vacuum, tell).await,
        Task::Benchmark(benchmark) => benchmark::run(benchmark, &job.uid, volume, tell).await,
        Task::Unknown => bail!("this agent is too old for such an operation. Restart the cluster first"),
    }
}

/// It leaves the change for the caller to see.
async fn unless_changed<T>(primary_jobs: &PrimaryJobs, work: impl Future<Output = T>) -> Option<T> {
    let mut primary_jobs = primary_jobs.clone();
    tokio::select! {
        biased;
        _ = primary_jobs.changed() => None,
        done = work => Some(done),
    }
}

/// Ends only once no job's session runs and no scratch database exists.
async fn tidy() {
    let once = async || {
        let session = Session::open().await?;
        // PostgreSQL goes on with a statement whose client has gone, and that may be creating a database.
        let end = format!(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity \
             where application_name = '{APPLICATION}' and usename = session_user"
        );
        ensure!(session.rows(&end).await?.iter().all(|row| row.is(0)), "a job's session has not ended");
        benchmark::drop_scratch(&session).await
    };
    // PostgreSQL may still be starting.
    for attempt in 1u64.. {
        match once().await {
            Ok(()) => return,
            Err(error) if attempt % 60 == 0 => {
                tracing::warn!(error = format!("{error:#}"), "cannot tidy up after jobs");
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}

/// A session that [`tidy`] ends.
async fn session(database: &str) -> anyhow::Result<Session> {
    let session = Session::open_in(database).await.map_err(explain)?;
    session.run(&format!("set application_name = '{APPLICATION}'")).await?;
    Ok(session)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_notes_of_jobs_open_whole() {
        let notes = last_report::released::<JobReport>("job", "pgkeel/job.json", NOTE);
        let done = &notes["done"];
        assert_eq!((done.uid.as_str(), done.state), ("1579d516-533c-4b5f-bd59-9b537865998e", JobState::Done));
        assert_eq!(
            (done.message.as_str(), notes["interrupted"].state),
            ("Vacuumed 4 databases.", JobState::Interrupted)
        );
        assert_eq!(notes["benchmark"].benchmark.as_ref().unwrap().transactions, 3940);
    }
}
