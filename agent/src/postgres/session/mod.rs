//! Every session of ours over a local socket: the agent's own, and those of PostgreSQL's client binaries.

mod options;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::{
    path::PathBuf,
    process::Command,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Context;
use pgkeel_common::agent::{
    APP,
    pod::{POSTGRES_PORT, RUN_DIR},
};
use tokio::task::AbortHandle;
use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage, SimpleQueryRow, error::SqlState};

pub use self::options::Options;
use crate::process;
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

/// Where the agent works, and keeps its notes.
pub const MAINTENANCE_DATABASE: &str = "postgres";
/// For as long as that one is dropped or closed.
const FALLBACK_DATABASES: [&str; 2] = ["template1", APP];
/// A session in `template1` blocks `CREATE DATABASE`, so nobody keeps one for longer.
const FALLBACK_LIFETIME: Duration = Duration::from_secs(2);

/// Writes a commit record, and nothing that lasts.
pub const PROBE_COMMIT: &str = "select pg_logical_emit_message(true, 'pgkeel', '')";

/// Like the socket, it is the same for every session of this process.
static MAJOR: AtomicU32 = AtomicU32::new(0);

pub(super) fn set_major(major: u32) {
    MAJOR.store(major, Ordering::Relaxed);
}

/// A server's socket, and the superuser to log in as.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub sockets: PathBuf,
    pub user: String,
    pub major: u32,
}

impl Endpoint {
    /// The instance's own server.
    pub fn local() -> Self {
        Self { sockets: RUN_DIR.into(), user: super::superuser::role(), major: MAJOR.load(Ordering::Relaxed) }
    }

    /// For work that concerns the whole server.
    pub async fn open(&self) -> Result<Session, Error> {
        self.open_with(&Options::fixed(self.major)).await
    }

    pub async fn open_in(&self, database: &str) -> Result<Session, Error> {
        self.connect(database, &Options::fixed(self.major), None).await?.without_defaults().await
    }

    /// As [`Self::open`], with one more setting.
    pub async fn open_setting(&self, name: &str, value: &str) -> Result<Session, Error> {
        self.open_with(&Options::fixed(self.major).with(name, value)).await
    }

    async fn open_with(&self, options: &Options) -> Result<Session, Error> {
        let refusal = match self.connect(MAINTENANCE_DATABASE, options, None).await {
            Ok(session) => return session.without_defaults().await,
            Err(error) if is_about_database(&error) => error,
            Err(error) => return Err(error),
        };
        for database in FALLBACK_DATABASES {
            if let Ok(session) = self.connect(database, options, Some(FALLBACK_LIFETIME)).await {
                return session.without_defaults().await;
            }
        }
        Err(refusal)
    }

    /// For a user that need not be a superuser.
    pub(super) async fn open_unprivileged(&self) -> Result<Session, Error> {
        self.connect(MAINTENANCE_DATABASE, &Options::unprivileged(self.major), None).await
    }

    async fn connect(
        &self,
        database: &str,
        options: &Options,
        lifetime: Option<Duration>,
    ) -> Result<Session, Error> {
        let mut config = tokio_postgres::Config::new();
        config.host_path(&self.sockets).port(POSTGRES_PORT).user(&self.user).dbname(database);
        config.application_name("pgkeel").options(options.to_string());
        let (client, connection) = config.connect(NoTls).await?;
        let connection = tokio::spawn(connection).abort_handle();
        let expires = lifetime.map(|lifetime| Instant::now() + lifetime);
        Ok(Session(Arc::new(Connection { client, connection, expires })))
    }

    /// A client binary that speaks English, and that the environment cannot send to another server.
    pub fn client(&self, binary: &str, options: &Options) -> Command {
        let mut command = process::without_pg_variables(binary);
        command.arg("-h").arg(&self.sockets).args(["-p", &POSTGRES_PORT.to_string(), "-U", &self.user]);
        command.args((binary != "pgbench").then_some("-w"));
        command.env("PGOPTIONS", options.to_string()).env("LC_ALL", "C");
        command
    }
}

/// The database is missing, or takes no connections.
pub fn is_about_database(error: &Error) -> bool {
    let codes = [SqlState::INVALID_CATALOG_NAME, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE];
    error.code().is_some_and(|code| codes.contains(code))
}

/// A missing file, a name that is not allowed, or a file that is no library of this major.
pub fn is_about_library(error: &Error) -> bool {
    error.code().is_some_and(|state| ["58", "42", "XX"].iter().any(|class| state.code().starts_with(class)))
}

#[derive(Clone)]
pub struct Session(Arc<Connection>);

struct Connection {
    client: Client,
    connection: AbortHandle,
    expires: Option<Instant>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A client that is dropped hangs up by itself, but only after its last answer.
        let connection = self.connection.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            connection.abort();
        });
    }
}

pub struct Row(SimpleQueryRow);

impl Session {
    pub async fn open() -> Result<Self, Error> {
        Endpoint::local().open().await
    }

    pub async fn open_in(database: &str) -> Result<Self, Error> {
        Endpoint::local().open_in(database).await
    }

    async fn without_defaults(self) -> Result<Self, Error> {
        match self.0.client.simple_query(&options::undo_defaults()).await {
            Err(error) if self.0.client.is_closed() => Err(error),
            // A value of the server's may be invalid in this database. The fixed options are enough to work with.
            _ => Ok(self),
        }
    }

    /// Whether whoever keeps it should open another.
    pub fn is_closed(&self) -> bool {
        self.0.client.is_closed() || self.0.expires.is_some_and(|expires| expires < Instant::now())
    }

    pub async fn rows(&self, sql: &str) -> anyhow::Result<Vec<Row>> {
        let messages = self.0.client.simple_query(sql).await.map_err(explain)?;
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(Row(row)) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    pub async fn run(&self, sql: &str) -> anyhow::Result<()> {
        self.rows(sql).await.map(drop)
    }

    pub async fn row(&self, sql: &str) -> anyhow::Result<Row> {
        self.rows(sql).await?.pop().context("a query returned no row")
    }

    pub async fn value<T: FromStr>(&self, sql: &str) -> anyhow::Result<T> {
        self.row(sql).await?.get(0).context("a query returned no value")
    }

    /// The first column of each row.
    pub async fn texts(&self, sql: &str) -> anyhow::Result<Vec<String>> {
        Ok(self.rows(sql).await?.iter().filter_map(|row| row.get(0)).collect())
    }

    pub async fn any(&self, sql: &str) -> anyhow::Result<bool> {
        Ok(!self.rows(sql).await?.is_empty())
    }
}

impl Row {
    /// `None` for NULL.
    pub fn get<T: FromStr>(&self, column: usize) -> Option<T> {
        self.0.try_get(column).ok()??.parse().ok()
    }

    pub fn is(&self, column: usize) -> bool {
        self.0.try_get(column).is_ok_and(|value| value == Some("t"))
    }
}

pub fn explain(error: Error) -> anyhow::Error {
    error.as_db_error().map(|error| anyhow::anyhow!("{}", error.message())).unwrap_or_else(|| error.into())
}
