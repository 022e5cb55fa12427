//! Runs the user's first SQL, on a server that listens to no network.
//!
//! It is part of making the data. Data that it did not finish is never served, and is erased before the next
//! attempt, so every script runs exactly once on the data that is kept.

use std::{collections::BTreeMap, pin::pin, sync::PoisonError, time::Duration};

use anyhow::{Context, bail};
use pgkeel_common::agent::{APP, Config, FirstSql};
use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep};

use super::{
    POLL, Postgres,
    conf::Mode,
    contents, files,
    server::PID_FILE,
    sql::{Endpoint, Options, Session},
};
use crate::{process, setup::Setup};

type Scripts = BTreeMap<String, String>;

/// The same scripts would most likely fail again, after as much work.
const RETRY: Duration = Duration::from_secs(60);

pub struct Failure {
    revision: String,
    at: Instant,
    message: String,
}

impl Postgres {
    /// An error if data should not be made now.
    pub(super) fn first_scripts<'a>(&self, setup: &'a Setup) -> anyhow::Result<Option<&'a Scripts>> {
        let failed = self.failed_first_run.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(failed) =
            failed.as_ref().filter(|it| it.revision == setup.revision && it.at.elapsed() < RETRY)
        {
            bail!("{}", failed.message);
        }
        match &setup.config.initdb.sql {
            None => Ok(None),
            Some(FirstSql::Scripts(scripts)) => Ok(Some(scripts)),
            Some(FirstSql::Unavailable(why)) => bail!("{why}"),
        }
    }

    pub(super) async fn first_run(&self, setup: &Setup, scripts: &Scripts) -> anyhow::Result<()> {
        self.mode.send_replace(Mode { rejects_clients: true, ..Mode::default() });
        self.tidy(false).await?;
        self.screen(true).await?;
        let mut command = self.command(&[]);
        command.args(["--listen_addresses=", "--synchronous_standby_names="]);
        // What it prints is kept in memory, and its end may reach status, so it must quote no script.
        command.args(["--log_statement=none", "--log_min_error_statement=panic", "--log_min_messages=fatal"]);
        let mut server = pin!(process::run(command));
        let outcome = tokio::select! {
            outcome = self.run_scripts(&setup.config, scripts) => outcome,
            stopped = &mut server => stopped.and_then(|_| bail!("PostgreSQL stopped during the first SQL")),
        };
        if let Err(error) = &outcome {
            let failure = Failure {
                revision: setup.revision.clone(),
                at: Instant::now(),
                message: format!("{error:#}"),
            };
            *self.failed_first_run.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure);
        }
        outcome?;
        let pid = tokio::fs::read_to_string(self.data.join(PID_FILE)).await?;
        let pid = pid.lines().next().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        process::send(pid.context("PostgreSQL wrote no PID")?, Signal::INT);
        server.await.map(drop)
    }

    async fn run_scripts(&self, config: &Config, scripts: &Scripts) -> anyhow::Result<()> {
        while Session::open().await.is_err() {
            sleep(10 * POLL).await;
        }
        self.screen_session_libraries(config).await;
        self.render()?;
        Session::open().await?.run("select pg_reload_conf()").await?;
        contents::attempt(config).await?;
        let file = self.dir.join("first.sql");
        for (name, script) in scripts {
            files::write_private(&file, script.as_bytes())?;
            // The script is the user's, so the defaults that it sets apply to it.
            let options = Options::unrecorded().with("client_min_messages", "error");
            let mut psql = Endpoint::local().client("psql", &options);
            // It may also read any of `spec.pod.env`.
            psql.envs(std::env::vars_os().filter(|(name, _)| name != "PGOPTIONS"));
            psql.args(["-X", "-q", "-o", "/dev/null", "-v", "ON_ERROR_STOP=1", "-v", "VERBOSITY=terse"]);
            psql.args(["-d", APP, "-f"]).arg(&file).env("PGCLIENTENCODING", "UTF8");
            let ran = process::run(psql).await;
            files::remove(&file)?;
            if let Err(error) = ran {
                let cause = error.to_string().replace(&format!("psql:{}:", file.display()), "line ");
                bail!(
                    "spec.bootstrap.initdb.sqlConfigMapRef: key {name}: {cause}. Correct the ConfigMap, and the \
                     data is made anew"
                );
            }
        }
        Ok(())
    }
}
