//! The tables in which we note what we did, in the database `postgres`. They change in the same transaction as
//! what they speak of, and fail over with it.

use anyhow::ensure;

use crate::postgres::session::{Row, Session};

pub struct Table {
    pub name: &'static str,
    pub columns: &'static str,
}

impl Table {
    pub async fn rows(&self, session: &Session) -> anyhow::Result<Vec<Row>> {
        if !session.any(&format!("select where to_regclass('{}') is not null", self.name)).await? {
            return Ok(Vec::new());
        }
        check_schema(session).await?;
        session.rows(&format!("table {}", self.name)).await
    }

    /// Runs statements that need the table, in one transaction.
    pub async fn write(&self, session: &Session, statements: &str) -> anyhow::Result<()> {
        if !session.any("select from pg_namespace where nspname = 'pgkeel'").await? {
            session.run("create schema pgkeel").await?;
        }
        check_schema(session).await?;
        session
            .run(&format!("create table if not exists {} ({}); {statements}", self.name, self.columns))
            .await
    }
}

/// A table that a lesser role made could run its code as the superuser.
async fn check_schema(session: &Session) -> anyhow::Result<()> {
    let theirs = "select from pg_namespace n join pg_roles r on r.oid = nspowner where nspname = 'pgkeel' and not rolsuper";
    ensure!(
        !session.any(theirs).await?,
        "the schema pgkeel in the database postgres is not a superuser's. Rename or drop it"
    );
    Ok(())
}
