//! Runs the user's init scripts, on a server that listens to no network.
//!
//! It is part of making the data. Data that it did not finish is never served, and is erased before the next
//! attempt, so every script runs exactly once on the data that is kept.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{anyhow, bail};
use pgkeel_common::agent::{APP, Config, InitScripts};
use tokio::time::{Instant, sleep};

use crate::{
    files,
    postgres::{
        POLL, Postgres,
        config::{Mode, validate_settings},
        managed,
        session::{Endpoint, Options, Session},
        temp_server::TempServer,
    },
    process,
    setup::Setup,
};

type Scripts = BTreeMap<String, String>;

/// The same scripts would most likely fail again, after as much work.
const RETRY: Duration = Duration::from_secs(60);

pub struct Failure {
    revision: String,
    at: Instant,
    message: String,
}

/// An error if data should not be made now.
pub fn scripts_to_run<'a>(postgres: &Postgres, setup: &'a Setup) -> anyhow::Result<Option<&'a Scripts>> {
    let failed = postgres.failed_init_scripts.lock();
    if let Some(failed) =
        failed.as_ref().filter(|it| it.revision == setup.revision && it.at.elapsed() < RETRY)
    {
        bail!("{}", failed.message);
    }
    match &setup.config.initdb.sql {
        None => Ok(None),
        Some(InitScripts::Scripts(scripts)) => Ok(Some(scripts)),
        Some(InitScripts::Unavailable(why)) => bail!("{why}"),
    }
}

pub async fn run(postgres: &Postgres, setup: &Setup, scripts: &Scripts) -> anyhow::Result<()> {
    postgres.mode.send_replace(Mode { rejects_clients: true, ..Mode::default() });
    postgres.tidy(false).await?;
    validate_settings::validate(postgres, true).await?;
    let mut command = postgres.command(&[]);
    command.args(["--listen_addresses=", "--synchronous_standby_names="]);
    // Its log is passed on, and may reach status, so it must quote no script.
    command.args(["--log_statement=none", "--log_min_error_statement=panic", "--log_min_messages=fatal"]);
    let mut server = TempServer::spawn(command, postgres.disk.clone().lock_owned().await)?;
    let outcome = tokio::select! {
        outcome = run_scripts(postgres, &setup.config, scripts) => outcome,
        log = server.exited() => Err(anyhow!("PostgreSQL stopped during the init scripts: {}", log.cause())),
    };
    if let Err(error) = &outcome {
        let failure =
            Failure { revision: setup.revision.clone(), at: Instant::now(), message: format!("{error:#}") };
        *postgres.failed_init_scripts.lock() = Some(failure);
    }
    outcome?;
    server.stop().await
}

async fn run_scripts(postgres: &Postgres, config: &Config, scripts: &Scripts) -> anyhow::Result<()> {
    while Session::open().await.is_err() {
        sleep(10 * POLL).await;
    }
    validate_settings::validate_session_libraries(postgres, config).await;
    postgres.render()?;
    Session::open().await?.run("select pg_reload_conf()").await?;
    managed::attempt(config).await?;
    let file = postgres.dir.join("first.sql");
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
                 data is created again"
            );
        }
    }
    Ok(())
}
