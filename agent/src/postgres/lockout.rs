//! Keeps the agent's way into PostgreSQL open: its superuser's login, and the database `postgres`.
//!
//! A session that is already open outlasts `NOLOGIN`, and another database does for a dropped one, so most lockouts
//! are undone within seconds. The rest are reported, and undone in single-user mode when a primary next starts.

use std::{fs, sync::Arc, time::Duration};

use pgkeel_common::{
    agent::{Correction, CorrectionKind, Problem, RemovedRole},
    reason::Reason,
};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_postgres::error::{DbError, SqlState};

use super::{
    Postgres,
    config::validate_settings,
    maintenance::MaintenanceStatus,
    managed,
    session::{Endpoint, MAINTENANCE_DATABASE, Session, explain, identifier, is_about_database, literal},
    temp_server,
};
use crate::files;

/// On the volume, and empty. It outlasts the pod, so that the next start knows.
const MARKER: &str = "locked-out";
const INTERVAL: Duration = Duration::from_secs(2);
/// A standby is locked out for the moment between a user's statement and the primary's correction.
const REFUSALS_BEFORE_REPORT: u32 = 4;
/// Its checkpoint must not remove WAL that standbys need. Nobody could confirm a commit.
const REPAIR_OPTIONS: [&str; 5] = [
    "--wal_keep_size=1000TB",
    "--synchronous_commit=local",
    "--default_transaction_read_only=off",
    "--exit_on_error=off",
    "--statement_timeout=0",
];
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn watch(postgres: Arc<Postgres>, maintenance: watch::Sender<MaintenanceStatus>) {
    let (mut refusals, mut is_marked) = (0, None);
    loop {
        sleep(INTERVAL).await;
        if !postgres.is_running() {
            refusals = 0;
            maintenance.send_if_modified(|status| status.locked_out.take().is_some());
            continue;
        }
        let (endpoint, mut corrections) = (Endpoint::local(), Vec::new());
        let access = match postgres.session().await {
            Ok(session) => {
                let removed = &postgres.setup().config.removed_roles;
                look(&endpoint, &session, removed, &mut corrections).await
            }
            Err(error) => Err(error),
        };
        let refusal =
            access.as_ref().err().and_then(|error| error.as_db_error()).filter(|it| !is_transient(it));
        refusals = if refusal.is_some() { refusals + 1 } else { 0 };
        let problem =
            refusal.filter(|_| refusals >= REFUSALS_BEFORE_REPORT).map(|it| problem(it, &endpoint.user));

        let mark = match &access {
            Ok(()) => Some(false),
            Err(error) => is_repairable(error).then_some(true),
        };
        if let Some(mark) = mark.filter(|_| mark != is_marked) {
            let path = postgres.volume.own_file(MARKER);
            let written =
                spawn_blocking(move || if mark { fs::write(path, "") } else { files::remove(&path) });
            is_marked = matches!(written.await, Ok(Ok(_))).then_some(mark);
        }
        maintenance.send_if_modified(|status| {
            let changed = status.locked_out != problem || !corrections.is_empty();
            status.locked_out = problem;
            Correction::append(&mut status.corrections, corrections);
            changed
        });
    }
}

/// An error if a new session is refused. `held` has been open for a while, so it proves nothing of that.
async fn look(
    endpoint: &Endpoint,
    held: &Session,
    removed: &[RemovedRole],
    corrections: &mut Vec<Correction>,
) -> Result<(), tokio_postgres::Error> {
    let in_order = async {
        managed::end_sessions_of(held, removed).await?;
        repair(endpoint, held, corrections).await
    };
    match in_order.await {
        Ok(true) => return Ok(()),
        Ok(false) => {}
        Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot keep the agent's access in order"),
    }
    endpoint.open().await.map(drop)
}

/// Says whether everything was in order already. A standby can only look.
async fn repair(
    endpoint: &Endpoint,
    held: &Session,
    corrections: &mut Vec<Correction>,
) -> anyhow::Result<bool> {
    let ask = format!(
        "select pg_is_in_recovery(), r.oid is not null, rolcanlogin and rolsuper, \
         d.oid is not null, datallowconn, datconnlimit = -2 from (select) one \
         left join pg_roles r on rolname = {} left join pg_database d on datname = '{MAINTENANCE_DATABASE}'",
        literal(&endpoint.user)
    );
    let row = held.row(&ask).await?;
    let [is_standby, has_role, may_log_in, has_database, is_open, is_half_dropped] =
        std::array::from_fn(|column| row.is(column));
    let in_order = may_log_in && is_open && !is_half_dropped;
    if in_order || is_standby {
        return Ok(in_order);
    }
    // The monitor shares this session, and must not queue behind a user's lock.
    let briefly =
        async |statement: String| held.run(&format!("set local lock_timeout = 100; {statement}")).await;
    let mut restored = |what: String| {
        let message =
            format!("{what}, because pgkeel cannot work otherwise. To keep clients out, use spec.hba.");
        corrections.push(Correction::now(CorrectionKind::AccessRestored, &message));
    };
    if !may_log_in {
        let (verb, role) = (if has_role { "alter" } else { "create" }, identifier(&endpoint.user));
        briefly(format!("{verb} role {role} login superuser")).await?;
        restored(format!("Role {role} is a superuser that may log in again"));
    }
    if has_database && !is_half_dropped {
        if !is_open {
            briefly(format!("alter database {MAINTENANCE_DATABASE} allow_connections true")).await?;
            restored(format!("Database \"{MAINTENANCE_DATABASE}\" takes connections again"));
        }
        return Ok(false);
    }
    let session = endpoint.open().await.map_err(explain)?;
    if is_half_dropped {
        session.run(&format!("drop database {MAINTENANCE_DATABASE}")).await?;
    }
    // We are in `template1` ourselves.
    session.run(&format!("create database {MAINTENANCE_DATABASE} template template0")).await?;
    corrections.push(managed::recreated(&session, MAINTENANCE_DATABASE).await);
    Ok(false)
}

/// The server is starting or stopping.
fn is_transient(refusal: &DbError) -> bool {
    refusal.code().code().starts_with("57")
}

fn is_about_role(code: &SqlState) -> bool {
    [SqlState::INVALID_AUTHORIZATION_SPECIFICATION, SqlState::INSUFFICIENT_PRIVILEGE].contains(code)
}

fn is_repairable(error: &tokio_postgres::Error) -> bool {
    is_about_database(error) || error.code().is_some_and(is_about_role)
}

fn problem(refusal: &DbError, user: &str) -> Problem {
    let by_hand_or_restart = |sql: String| {
        format!(
            "If a superuser can still log in to the primary, run {sql}. Otherwise delete the primary's pod: the \
             next primary does that in single-user mode"
        )
    };
    let way_in = match refusal.code() {
        code if is_about_role(code) => {
            by_hand_or_restart(format!("ALTER ROLE {} LOGIN SUPERUSER", identifier(user)))
        }
        &SqlState::INVALID_CATALOG_NAME => {
            by_hand_or_restart(format!("CREATE DATABASE {MAINTENANCE_DATABASE} TEMPLATE template0"))
        }
        &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {
            by_hand_or_restart(format!("ALTER DATABASE {MAINTENANCE_DATABASE} ALLOW_CONNECTIONS true"))
        }
        &SqlState::TOO_MANY_CONNECTIONS => "End some sessions of superusers, or raise max_connections".into(),
        _ => "PostgreSQL's log may say more. Deleting the pod restarts it".into(),
    };
    let message =
        format!("the agent cannot log in, though clients may be served: {}. {way_in}", refusal.message());
    Problem { reason: Reason::LockedOut, message }
}

/// Turns a `postgres --single` into the repair, and returns its input. That mode checks no login, and lets us
/// into `template0`. It goes on after an error, so each line either does what is needed or fails.
fn repair_script(user: &str) -> String {
    let role = identifier(user);
    format!(
        "create role {role}\nalter role {role} login superuser\n\
         create database {MAINTENANCE_DATABASE} template template0\n\
         alter database {MAINTENANCE_DATABASE} allow_connections true\n"
    )
}

/// For a primary that is about to start.
pub async fn undo_noted_lockout(postgres: &Postgres) -> anyhow::Result<()> {
    let is_noted = tokio::fs::try_exists(postgres.volume.own_file(MARKER)).await.unwrap_or(false);
    if is_noted { repair_in_single_user_mode(postgres).await } else { Ok(()) }
}

/// Ends if a promotion is complete, and the agent cannot get in to see that.
pub async fn promoted_and_locked_out(postgres: &Postgres) {
    loop {
        sleep(INTERVAL).await;
        let is_standby = tokio::fs::try_exists(postgres.data.join("standby.signal")).await.unwrap_or(true);
        if !is_standby && postgres.session().await.is_err_and(|error| is_repairable(&error)) {
            return;
        }
    }
}

pub async fn restart_to_undo_lockout(postgres: &Postgres) -> anyhow::Result<()> {
    postgres.stop(sleep(SHUTDOWN_TIMEOUT)).await;
    repair_in_single_user_mode(postgres).await?;
    postgres.start(false).await
}

/// A failure is only logged: a primary that locks the agent out still serves its clients.
async fn repair_in_single_user_mode(postgres: &Postgres) -> anyhow::Result<()> {
    tracing::warn!("undoing the agent's lockout in single-user mode");
    postgres.tidy(false).await?;
    validate_settings::validate(postgres, false).await?;
    let script = repair_script(&Endpoint::local().user);
    let Postgres { data, dir, .. } = postgres;
    let repair = temp_server::single_user(data, dir, &REPAIR_OPTIONS, "template0".as_ref(), &script);
    if let Err(error) = repair.await {
        tracing::warn!(error = format!("{error:#}"), "single-user mode has failed");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::session::testing::TestServer;

    async fn corrected(endpoint: &Endpoint, held: &Session) -> Vec<CorrectionKind> {
        let mut corrections = Vec::new();
        look(endpoint, held, &[], &mut corrections).await.unwrap();
        assert!(repair(endpoint, held, &mut corrections).await.unwrap());
        endpoint.open_in("postgres").await.unwrap();
        corrections.iter().map(|correction| correction.kind).collect()
    }

    #[tokio::test]
    async fn a_lockout_is_undone_through_an_open_session_another_database_or_single_user_mode() {
        let server = TestServer::new(14, "");
        let (endpoint, user) = (&server.endpoint, server.log_in("postgres", "template1").await.unwrap());
        let held = endpoint.open().await.unwrap();
        assert_eq!(corrected(endpoint, &held).await, []);
        user.run("alter role postgres nologin; alter database postgres allow_connections false")
            .await
            .unwrap();
        assert_eq!(corrected(endpoint, &held).await, [CorrectionKind::AccessRestored; 2]);

        user.run("drop database postgres with (force)").await.unwrap();
        let held = endpoint.open().await.unwrap();
        assert_eq!(corrected(endpoint, &held).await, [CorrectionKind::DatabaseRecreated]);

        user.run("drop database postgres with (force)").await.unwrap();
        user.run("alter role postgres nologin nosuperuser").await.unwrap();
        let refusal = look(endpoint, &held, &[], &mut Vec::new()).await.unwrap_err();
        let told = problem(refusal.as_db_error().unwrap(), "postgres").message;
        assert!(told.contains("\"postgres\" is not permitted to log in"), "{told}");
        assert!(
            is_repairable(&refusal) && told.contains("ALTER ROLE \"postgres\" LOGIN SUPERUSER"),
            "{told}"
        );

        server.stop();
        let mut command = std::process::Command::new("postgres");
        command
            .args(["--single", "--synchronous_standby_names=absent"])
            .args(REPAIR_OPTIONS)
            .args(["--", "template0"]);
        server.try_run(&mut command, &repair_script("postgres")).unwrap();
        server.start();
        assert_eq!(corrected(endpoint, &endpoint.open().await.unwrap()).await, []);
    }
}
