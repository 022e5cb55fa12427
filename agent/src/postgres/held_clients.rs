//! Keeps clients out of a running PostgreSQL with an error that they retry.
//!
//! Any refusal in `pg_hba.conf` has a code that drivers take for a wrong password. So for the moments around a start
//! and a change of primary, PostgreSQL delays each new session, and the agent ends it meanwhile as a restart would.

use std::{sync::Arc, time::Duration};

use pgkeel_common::agent::REPLICATION_ROLE;
use rustix::process::Signal;
use tokio::time::sleep;

use super::{Postgres, sql::Session, titles::Title};
use crate::process;

/// Well within the delay.
const INTERVAL: Duration = Duration::from_millis(40);

/// Our own sessions undo the first two.
pub const SETTINGS: [(&str, &str); 3] = [
    ("post_auth_delay", "1"),
    // A signal cuts the delay short, and such a session must not commit.
    ("default_transaction_read_only", "on"),
    ("update_process_title", "on"),
];

pub async fn run(postgres: Arc<Postgres>) {
    let (mut holds, mut runs) = (postgres.holds_clients.subscribe(), postgres.run.subscribe());
    while holds.wait_for(|holds| *holds).await.is_ok() && runs.wait_for(|run| run.pid.is_some()).await.is_ok()
    {
        postgres.turn_held_clients_away();
        sleep(INTERVAL).await;
        if !*holds.borrow() {
            // Wakes a client that was still logging in when the others were let in.
            sleep(INTERVAL).await;
            postgres.signal(Signal::HUP).await;
        }
    }
}

impl Postgres {
    pub(super) fn turn_held_clients_away(&self) {
        if !*self.holds_clients.borrow() {
            return;
        }
        for backend in self.backends().unwrap_or_default() {
            if let Title::Session(session) = Title::of(&backend)
                && session.is_starting
                && !session.is_local
                && session.user != REPLICATION_ROLE
            {
                process::send(backend.pid, Signal::TERM);
            }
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
