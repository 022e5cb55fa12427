//! Superuser sessions over the local socket.

use std::{str::FromStr, sync::Arc};

use anyhow::Context;
use pgkeel_common::agent::pod::{POSTGRES_PORT, RUN_DIR};
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio::task::AbortHandle;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow};

/// Users' defaults must not reach these sessions: they never wait for a standby, time out, resolve a
/// name in a user's schema, or log a statement, which may hold a password's verifier.
pub const OPTIONS: &str = "-c synchronous_commit=local -c search_path=pg_catalog -c statement_timeout=0 \
    -c lock_timeout=0 -c idle_session_timeout=0 -c default_transaction_read_only=off \
    -c default_transaction_isolation=read\\ committed -c log_statement=none -c log_min_error_statement=panic \
    -c log_min_duration_statement=-1 -c log_min_duration_sample=-1 -c log_transaction_sample_rate=0 \
    -c client_min_messages=error -c log_duration=off -c jit=off -c role=none -c session_preload_libraries= \
    -c local_preload_libraries=";

#[derive(Clone)]
pub struct Session(Arc<Open>);

struct Open {
    client: Client,
    connection: AbortHandle,
}

impl Drop for Open {
    fn drop(&mut self) {
        // A client that is dropped hangs up by itself, but only after its last answer.
        let connection = self.connection.clone();
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            connection.abort();
        });
    }
}

pub struct Row(SimpleQueryRow);

impl Session {
    pub async fn open() -> Result<Self, tokio_postgres::Error> {
        Self::open_in("postgres").await
    }

    pub async fn open_in(database: &str) -> Result<Self, tokio_postgres::Error> {
        Self::open_with(database, OPTIONS).await
    }

    /// As [`Self::open`], with one more setting.
    pub async fn open_setting(name: &str, value: &str) -> Result<Self, tokio_postgres::Error> {
        let escaped: String = value
            .chars()
            .flat_map(|c| (c == '\\' || c.is_whitespace()).then_some('\\').into_iter().chain([c]))
            .collect();
        Self::open_with("postgres", &format!("{OPTIONS} -c {name}={escaped}")).await
    }

    async fn open_with(database: &str, options: &str) -> Result<Self, tokio_postgres::Error> {
        Self::open_as(&super::stand_in::role(), database, options).await
    }

    pub(super) async fn open_as(
        user: &str,
        database: &str,
        options: &str,
    ) -> Result<Self, tokio_postgres::Error> {
        let mut config = tokio_postgres::Config::new();
        config.host_path(RUN_DIR).port(POSTGRES_PORT).user(user).dbname(database);
        let (client, connection) = config.application_name("pgkeel").options(options).connect(NoTls).await?;
        Ok(Self(Arc::new(Open { client, connection: tokio::spawn(connection).abort_handle() })))
    }

    /// With a test's own server.
    #[cfg(test)]
    pub async fn open_at(sockets: &std::path::Path, user: &str) -> Self {
        let mut config = tokio_postgres::Config::new();
        config.host_path(sockets).user(user).dbname("postgres").options(OPTIONS);
        let (client, connection) = config.connect(NoTls).await.unwrap();
        Self(Arc::new(Open { client, connection: tokio::spawn(connection).abort_handle() }))
    }

    pub fn is_closed(&self) -> bool {
        self.0.client.is_closed()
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

pub fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    error.as_db_error().map(|error| anyhow::anyhow!("{}", error.message())).unwrap_or_else(|| error.into())
}
