//! Databases. A table notes those that have existed, so that a dropped one is never taken for a new one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use k8s_openapi::jiff::Timestamp;
use pgkeel_common::{
    agent::{APP, Correction, CorrectionKind},
    api::Database,
    reason::Reason,
};
use tokio::time::Instant;

use super::{
    PassResult, extensions, failure, open_maintenance, prepare, readers, schedule::INTERVAL,
    tracking_tables::Table,
};
use crate::postgres::session::{Endpoint, Row, Session, explain, identifier, literal};

const NOTES: Table = Table { name: "pgkeel.databases", columns: "name name primary key" };
/// Whoever drops a database may be about to create it again, or to rename another.
pub const GRACE: Duration = Duration::from_secs(10);

/// What one comparison leaves to the next.
#[derive(Default)]
pub struct Databases {
    /// The notes are lost with the database `postgres`.
    existed: BTreeSet<String>,
    missing_since: BTreeMap<String, Instant>,
    /// Extensions and readers take a session in each database, so one failure does not have all of them checked again.
    contents_agreed: BTreeMap<String, (Database, Instant)>,
}

/// The spec's databases, after the one that every cluster has.
pub fn with_app(databases: &[Database]) -> Vec<Database> {
    let listed = databases.iter().find(|database| database.name == APP).cloned();
    let app = listed.unwrap_or(Database { name: APP.into(), ..Database::default() });
    [app].into_iter().chain(databases.iter().filter(|database| database.name != APP).cloned()).collect()
}

impl Databases {
    /// An error if the catalog cannot be read at the moment.
    pub async fn sync(
        &mut self,
        endpoint: &Endpoint,
        wanted: &[Database],
        now: Instant,
        outcome: &mut PassResult,
    ) -> anyhow::Result<()> {
        let session = open_maintenance(endpoint).await?;
        let ask = "select datname, pg_get_userbyid(datdba), datallowconn, datconnlimit = -2 from pg_database";
        let rows = session.rows(ask).await?;
        let present: BTreeMap<String, _> = rows.iter().filter_map(|row| Some((row.get(0)?, row))).collect();
        let noted = NOTES.rows(&session).await.map(|rows| rows.iter().filter_map(|row| row.get(0)).collect());
        let is_wanted = |name: &String| wanted.iter().any(|database| database.name == *name);
        self.existed.extend(noted.iter().flat_map(BTreeSet::iter).chain(present.keys()).cloned());
        self.existed.retain(is_wanted);
        self.missing_since.retain(|name, _| is_wanted(name) && !present.contains_key(name));
        self.contents_agreed.retain(|name, (database, at)| {
            wanted.contains(database) && present.contains_key(name) && now.duration_since(*at) < INTERVAL
        });

        readers::sync_groups(&session, wanted, outcome).await?;
        for database in wanted {
            let what = format!("set up database {:?}", database.name);
            let usable = match present.get(&database.name) {
                Some(row) => takes_connections(row),
                None => self.create(&session, database, now, outcome).await,
            };
            if let Some(problem) = failure(Reason::DatabaseFailed, what.clone(), usable) {
                outcome.problems.push(problem);
                continue;
            }
            // An owner that cannot be changed keeps no extension out.
            self.sync_contents(endpoint, database, now, outcome).await?;
            let owner = present.get(&database.name).and_then(|row| row.get::<String>(1));
            if let Some((wanted, _)) =
                database.owner.as_ref().zip(owner).filter(|(wanted, owner)| *wanted != owner)
            {
                let alter =
                    format!("alter database {} owner to {}", identifier(&database.name), identifier(wanted));
                outcome.note(Reason::DatabaseFailed, what, session.run(&alter).await);
            }
        }
        let noting = async { self.note(&session, noted?).await };
        outcome.note(Reason::DatabaseFailed, "note which databases exist".into(), noting.await);
        Ok(())
    }

    async fn create(
        &mut self,
        session: &Session,
        Database { name, owner, .. }: &Database,
        now: Instant,
        outcome: &mut PassResult,
    ) -> anyhow::Result<()> {
        let was_dropped = self.existed.contains(name);
        if was_dropped {
            let since = *self.missing_since.entry(name.clone()).or_insert(now);
            ensure!(
                now.duration_since(since) >= GRACE,
                "it has been dropped or renamed, and is about to be created again, empty"
            );
        }
        let owner = identifier(owner.as_deref().unwrap_or(APP));
        session.run(&format!("create database {} owner {owner}", identifier(name))).await?;
        self.existed.insert(name.clone());
        self.missing_since.remove(name);
        if was_dropped {
            outcome.corrections.push(recreated(session, name).await);
        }
        Ok(())
    }

    async fn sync_contents(
        &mut self,
        endpoint: &Endpoint,
        database: &Database,
        now: Instant,
        outcome: &mut PassResult,
    ) -> anyhow::Result<()> {
        let (name, before) = (&database.name, outcome.problems.len());
        let is_bare = database.extensions.is_empty() && database.readers.is_empty();
        if is_bare || self.contents_agreed.contains_key(name) {
            return Ok(());
        }
        match endpoint.open_in(name).await {
            Ok(session) => {
                let session = prepare(session).await?;
                for extension in &database.extensions {
                    let what = format!("set up extension {:?} in database {name:?}", extension.name);
                    outcome.note(Reason::ExtensionFailed, what, extensions::sync(&session, extension).await);
                }
                if !database.readers.is_empty() {
                    let what = format!("set up the readers of database {name:?}");
                    outcome.note(Reason::DatabaseFailed, what, readers::grant(&session, name).await);
                }
            }
            // A lack of connections, or a shutdown, says nothing of this database.
            Err(error)
                if error.code().is_none_or(|it| ["53", "57"].contains(&it.code().get(..2).unwrap_or(""))) =>
            {
                return Err(explain(error));
            }
            Err(error) => {
                outcome.note(
                    Reason::DatabaseFailed,
                    format!("set up database {name:?}"),
                    Err(explain(error)),
                );
            }
        }
        if outcome.problems.len() == before {
            self.contents_agreed.insert(name.clone(), (database.clone(), now));
        }
        Ok(())
    }

    async fn note(&self, session: &Session, noted: BTreeSet<String>) -> anyhow::Result<()> {
        if noted == self.existed {
            return Ok(());
        }
        let table = NOTES.name;
        let add = self
            .existed
            .difference(&noted)
            .map(|name| format!("insert into {table} values ({});", literal(name)));
        let forget = noted
            .difference(&self.existed)
            .map(|name| format!("delete from {table} where name = {};", literal(name)));
        NOTES.write(session, &add.chain(forget).collect::<String>()).await
    }
}

fn takes_connections(row: &Row) -> anyhow::Result<()> {
    match (row.is(2), row.is(3)) {
        (_, true) => Err(anyhow!("it is invalid, because DROP DATABASE was interrupted. Drop it again")),
        (false, _) => Err(anyhow!("it takes no connections. Use ALTER DATABASE with ALLOW_CONNECTIONS true")),
        (true, false) => Ok(()),
    }
}

/// An Event expires within the hour, so the database's comment says the same.
pub async fn recreated(session: &Session, name: &str) -> Correction {
    let message = format!(
        "Database {name:?} had been dropped or renamed, so pgkeel created it again at {:.0}. It is empty: any data \
         that it had must come from a backup.",
        Timestamp::now()
    );
    let comment = format!("comment on database {} is {}", identifier(name), literal(&message));
    if let Err(error) = session.run(&comment).await {
        tracing::warn!(error = format!("{error:#}"), name, "cannot comment on a database");
    }
    Correction::now(CorrectionKind::DatabaseRecreated, &message)
}
