//! Keeps clients out of a running PostgreSQL with an error that they retry.
//!
//! Any refusal in `pg_hba.conf` has a code that drivers take for a wrong password. So for the moments around a start
//! and a change of primary, PostgreSQL delays each new session, and the agent ends it meanwhile as a restart would.

use std::{sync::Arc, time::Duration};

use pgkeel_common::agent::REPLICATION_ROLE;
use rustix::process::Signal;
use tokio::time::sleep;

use super::{
    Postgres,
    health::process_titles::{self, Title},
    session::Session,
};
use crate::process;

/// Well within the delay.
const INTERVAL: Duration = Duration::from_millis(40);

/// Our own sessions undo all that concern them.
pub fn settings(major: u32) -> [(&'static str, &'static str); 4] {
    [
        ("post_auth_delay", "1"),
        // A signal cuts the delay short, and such a session must not commit.
        ("default_transaction_read_only", "on"),
        ("update_process_title", "on"),
        // After the delay, only a message makes a process look for a signal before it tells its client that it is in.
        // Some clients give up for good if their first statement fails. From 18, `debug5` tells of every read.
        if major >= 18 { ("log_connections", "all") } else { ("client_min_messages", "debug5") },
    ]
}

pub async fn run(postgres: Arc<Postgres>) {
    let (mut holds, mut runs) = (postgres.holds_clients.subscribe(), postgres.postmaster.subscribe());
    while holds.wait_for(|holds| *holds).await.is_ok() && runs.wait_for(|run| run.pid.is_some()).await.is_ok()
    {
        turn_held_clients_away(&postgres);
        sleep(INTERVAL).await;
        if !*holds.borrow() {
            // Wakes a client that was still logging in when the others were let in.
            sleep(INTERVAL).await;
            postgres.signal(Signal::HUP).await;
        }
    }
}

pub fn turn_held_clients_away(postgres: &Postgres) {
    if !*postgres.holds_clients.borrow() {
        return;
    }
    for backend in process_titles::backends(postgres).unwrap_or_default() {
        if let Title::Session(session) = Title::of(&backend)
            && session.is_starting
            && !session.is_local
            && session.user != REPLICATION_ROLE
            // One for physical replication has no database. It can do no harm.
            && session.has_database
        {
            process::send(backend.pid, Signal::TERM);
        }
    }
}

/// The sessions that a former primary got while kube-proxy may still have led the primary Service to it.
///
/// They cannot be told from those of the replica Service, and a pool would keep them, read-only, for good.
#[derive(Default)]
pub enum Misrouted {
    #[default]
    Unknown,
    BegunBefore(String),
    Ended,
}

impl Misrouted {
    /// Each is ended between two transactions, so a long read goes on.
    pub async fn end(&mut self, session: &Session) -> anyhow::Result<()> {
        if let Self::Unknown = self {
            *self = Self::BegunBefore(session.value("select extract(epoch from now())").await?);
        }
        let Self::BegunBefore(moment) = self else { return Ok(()) };
        let end = format!(
            "select case when state not in ('active', 'idle in transaction') then pg_terminate_backend(pid) end \
             from pg_stat_activity where backend_type = 'client backend' and client_addr is not null \
             and usename <> '{REPLICATION_ROLE}' and backend_start < to_timestamp({moment})"
        );
        if !session.any(&end).await? {
            *self = Self::Ended;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::{config::setting, session::testing::TestServer};

    #[tokio::test]
    async fn a_held_client_is_turned_away_before_it_is_in_and_our_own_session_is_not_held() {
        for major in 14..=18 {
            let mut held = settings(major);
            held[0].1 = "600";
            let lines: String = held.iter().map(|(name, value)| setting(name, value)).collect();
            let server = TestServer::new(
                major,
                &format!("{lines}cluster_name = 'shop-0'\nmax_logical_replication_workers = 0"),
            );
            server.session().await.run("create role app login replication").await.unwrap();

            let postmaster = std::fs::read_to_string(server.data().join("postmaster.pid")).unwrap();
            let postmaster =
                postmaster.lines().next().and_then(|pid| rustix::process::Pid::from_raw(pid.parse().ok()?));
            let turn_away = async {
                loop {
                    for backend in process::backends(postmaster).unwrap() {
                        if matches!(Title::of(&backend), Title::Session(it) if it.is_starting && it.user == "app")
                        {
                            process::send(backend.pid, Signal::TERM);
                        }
                    }
                    sleep(INTERVAL).await;
                }
            };
            tokio::pin!(turn_away);
            // The second is a consumer of a logical slot.
            for replication in ["false", "database"] {
                let target = format!("user=app dbname=postgres replication={replication}");
                let mut psql = tokio::process::Command::new(server.bin.join("psql"));
                psql.args(["-Xc", "select", &target]).env("PGHOST", server.dir.path()).env("LC_ALL", "C");
                let said = tokio::select! {
                    output = psql.output() => String::from_utf8(output.unwrap().stderr).unwrap(),
                    () = &mut turn_away => unreachable!(),
                };
                let refusal = "failed: FATAL:  terminating connection due to administrator command";
                assert!(said.contains(refusal), "{major}, {replication}: {said}");
            }
        }
    }
}
