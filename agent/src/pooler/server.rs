//! Runs PgBouncer: starts it, passes its log on, watches that it answers, and lets its clients finish before it stops.

use std::{pin::Pin, process::Command, time::Duration};

use anyhow::{Context, bail, ensure};
use pgkeel_common::agent::{
    Correction, CorrectionKind,
    pod::POSTGRES_PORT,
    pooler::{GRACE_SECONDS, RUN_DIR},
};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{
    net::unix::pipe,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Pooler, Sample, config,
    console::{Console, POLL},
    control::Control,
    hold::Route,
};
use crate::{
    files,
    lines::Lines,
    process::{self, OnDrop},
};

const OLDEST: (u32, u32) = (1, 24);
const RESTART_DELAY: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// Without an answer, and without the use of any CPU time, it is hung after the first and killed after the second.
const HUNG_AFTER: Duration = Duration::from_secs(1);
const KILLED_AFTER: Duration = Duration::from_secs(10);
/// A storm of logins can keep it from answering, but not for this long.
const BUSY_LIMIT: Duration = Duration::from_secs(120);
/// kube-proxy sends new clients to a deleted pod for a moment.
const QUIET: Duration = Duration::from_secs(5);
/// How long clients have to leave by themselves.
const CLIENTS_LEAVE: Duration = Duration::from_secs(30);

/// Returns once `stop` has ended, and PgBouncer with it.
pub async fn supervise(pooler: &Pooler, mut stop: Pin<&mut impl Future<Output = ()>>) {
    // Each client takes a file descriptor, and the soft limit may be 1024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _pgbouncer_logs_its_limit = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let mut stopping = None;
    while let Err(error) = run(pooler, stop.as_mut(), &mut stopping).await {
        let failure = format!("{error:#}");
        if pooler.sample.borrow().failure.as_ref() != Some(&failure) {
            tracing::error!(error = failure, "PgBouncer is not running");
        }
        // One that never ran has had no clients, and status names it.
        if pooler.applied.borrow().route.is_some() {
            let message = format!(
                "{}: {failure}. Its clients were disconnected.",
                pooler.names().pooler_pod(pooler.ordinal)
            );
            Correction::append(
                &mut pooler.events.lock(),
                vec![Correction::now(CorrectionKind::PgBouncerFailed, &message)],
            );
        }
        pooler.sample.send_modify(|it| {
            *it = Sample { failure: Some(failure), version: it.version.take(), ..Sample::default() }
        });
        pooler.note_applied(Default::default());
        if stopping.is_some() || timeout(RESTART_DELAY, stop.as_mut()).await.is_ok() {
            return;
        }
    }
}

async fn run(
    pooler: &Pooler,
    stop: Pin<&mut impl Future<Output = ()>>,
    stopping: &mut Option<Instant>,
) -> anyhow::Result<()> {
    let version = version().await?;
    pooler.sample.send_modify(|sample| sample.version = Some(version));
    let mut control = Control::new(pooler)?;
    files::remove(format!("{RUN_DIR}/.s.PGSQL.{POSTGRES_PORT}").as_ref())?;
    let mut command = pgbouncer();
    command.arg(format!("{RUN_DIR}/{}", config::SETTINGS_FILE));
    let child = process::spawn(command)?;
    let pid = child.pid;
    let (output, mut running) = child.supervise(OnDrop::KillGroup);
    let log = tokio::spawn(forward(output));
    let serve = async {
        let (console, watcher) = loop {
            match tokio::try_join!(Console::open(), Console::open()) {
                Ok(consoles) => break consoles,
                Err(_) => sleep(10 * POLL).await,
            }
        };
        let lost = tokio::select! {
            lost = control.run(&console, pid) => lost,
            lost = watch(pooler, &watcher, pid) => lost,
        };
        // If it has ended, that is the better cause.
        sleep(10 * POLL).await;
        lost
    };
    let drain = async {
        stop.await;
        let_clients_leave(pooler, *stopping.insert(Instant::now())).await;
    };
    tokio::select! {
        biased;
        status = running.exit_status() => {
            let cause = log.await?.or(status?.map(|status| format!("exit status {status}")));
            bail!("PgBouncer has stopped: {}", cause.as_deref().unwrap_or("it crashed, or was killed for a lack of memory"));
        }
        lost = serve => return lost,
        () = drain => {}
    }
    // It lets open transactions end, and begins no other.
    running.signal(Signal::INT);
    let deadline = stopping.unwrap_or_else(Instant::now) + Duration::from_secs(u64::from(GRACE_SECONDS) - 2);
    let _the_rest_end_with_it = timeout_at(deadline, running.exit_status()).await;
    Ok(())
}

fn pgbouncer() -> Command {
    let mut command = Command::new("pgbouncer");
    // Debian's is in a directory that is not on every image's path.
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    command
}

async fn version() -> anyhow::Result<String> {
    const ADVICE: &str = "Set spec.pooler.image to one with PgBouncer 1.24 or later";
    let mut command = pgbouncer();
    command.arg("--version");
    let printed =
        process::run(command).await.ok().with_context(|| format!("cannot run pgbouncer. {ADVICE}"))?;
    let version = printed.split_whitespace().nth(1).unwrap_or_default();
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    ensure!(
        numbers.next().zip(numbers.next()) >= Some(OLDEST),
        "the image has PgBouncer {version}. {ADVICE}"
    );
    Ok(version.to_owned())
}

/// Returns the error that it ended with, if it logged one.
async fn forward(output: pipe::Receiver) -> Option<String> {
    let (mut lines, mut last_error, mut is_fatal) = (Lines::of(output), None, false);
    while let Some(line) = lines.next().await {
        // A line begins with the time and `[pid] `.
        let entry = line.split_once("] ").map_or(line.as_str(), |(_, entry)| entry);
        let (severity, message) = entry.split_once(' ').unwrap_or_default();
        match severity {
            "ERROR" | "FATAL" => {
                tracing::error!(target: "pgbouncer", severity, "{message}");
                // A fatal error only repeats the start of the error before it.
                if !last_error.as_ref().is_some_and(|it: &String| it.starts_with(message)) {
                    last_error = Some(message.to_owned());
                }
                is_fatal = severity == "FATAL";
            }
            "WARNING" => tracing::warn!(target: "pgbouncer", severity, "{message}"),
            // The agent logs what these are for.
            "LOG" if message.ends_with(" command issued") || message.starts_with("got SIGUSR1") => {}
            "LOG" => tracing::info!(target: "pgbouncer", severity, "{message}"),
            _ => tracing::info!(target: "pgbouncer", "{line}"),
        }
    }
    last_error.filter(|_| is_fatal)
}

/// Samples PgBouncer, and ends if it must be killed.
async fn watch(pooler: &Pooler, console: &Console, pid: Pid) -> anyhow::Result<()> {
    loop {
        let mut answer = std::pin::pin!(async { tokio::try_join!(console.pools(), console.totals()) });
        let (asked, mut activity, mut idle) = (Instant::now(), process::activity(pid), Duration::ZERO);
        let (pools, totals) = loop {
            if let Ok(answer) = timeout(SAMPLE_INTERVAL, answer.as_mut()).await {
                break answer?;
            }
            let now = process::activity(pid);
            idle = if std::mem::replace(&mut activity, now) == now {
                idle + SAMPLE_INTERVAL
            } else {
                Duration::ZERO
            };
            ensure!(
                idle < KILLED_AFTER && asked.elapsed() < BUSY_LIMIT,
                "PgBouncer did not answer, and was killed"
            );
            if idle >= HUNG_AFTER {
                pooler.sample.send_modify(|it| {
                    (it.answers, it.failure) = (false, Some("PgBouncer does not answer".into()))
                });
            }
        };
        pooler.sample.send_modify(|it| {
            *it = Sample { answers: true, failure: None, version: it.version.take(), pools, totals }
        });
        sleep(SAMPLE_INTERVAL).await;
    }
}

/// It goes on serving until it has had no client for a while, or their time is up and none is held.
async fn let_clients_leave(pooler: &Pooler, began: Instant) {
    let (mut totals, mut quiet_since) = (pooler.sample.borrow().totals, began);
    loop {
        let (has_clients, counted) = {
            let sample = pooler.sample.borrow();
            (sample.pools.iter().any(|it| it.active_clients + it.waiting_clients > 0), sample.totals)
        };
        if has_clients || std::mem::replace(&mut totals, counted) != counted {
            quiet_since = Instant::now();
        }
        let is_holding = pooler.applied.borrow().route == Some(Route::Hold);
        let limit = if is_holding { CLIENTS_LEAVE * 3 / 2 } else { CLIENTS_LEAVE };
        if quiet_since.elapsed() >= QUIET || began.elapsed() >= limit {
            return;
        }
        sleep(SAMPLE_INTERVAL).await;
    }
}
