//! Compares every database's collations with the image's: once on a primary, and again and again on a standby.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::time::{Instant, timeout};

use super::{CollationCheck, note_check, reindex};
use crate::postgres::{
    Postgres,
    collations::{Collations, Comparison},
    session::{Session, explain, identifier},
};

/// A standby replays what its primary does about collations.
const STANDBY_POLL: Duration = Duration::from_secs(5);
/// While some version differs, a new index may come to depend on it.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

pub async fn watch_collations(postgres: &Postgres) -> anyhow::Result<Infallible> {
    let (mut runs, mut last) = (postgres.postmaster.subscribe(), None);
    loop {
        let epoch = runs.borrow_and_update().epoch;
        let session = postgres.session().await?;
        if !session.row("select pg_is_in_recovery()").await?.is(0) {
            reindex::fit_indexes_to_image(postgres).await?;
            return pending().await;
        }
        let versions =
            Collations::new(session.clone(), postgres.setup().config.major).stored_versions().await?;
        let is_known = |(seen, until): &(_, Option<Instant>)| {
            *seen == versions && until.is_none_or(|until| Instant::now() < until)
        };
        if !last.as_ref().is_some_and(is_known) {
            let databases = compare_collations(postgres).await?;
            let change = databases.iter().find_map(|(name, found)| describe(name, found));
            let is_stale = databases.iter().any(|(_, found)| found.as_ref().is_ok_and(|it| it.is_stale));
            let result = change.map_or(CollationCheck::Same, CollationCheck::Changed);
            note_collation_check(postgres, result).await?;
            last = Some((versions, is_stale.then(|| Instant::now() + RECHECK_INTERVAL)));
        }
        let _or_it_is_time = timeout(STANDBY_POLL, runs.wait_for(|run| run.epoch != epoch)).await.is_ok();
    }
}

pub async fn note_collation_check(postgres: &Postgres, result: CollationCheck) -> anyhow::Result<()> {
    let closes =
        postgres.checks.borrow().collations == CollationCheck::Same && result != CollationCheck::Same;
    note_check(postgres, |checks| checks.collations = result).await?;
    if closes {
        let clients =
            "from pg_stat_activity where backend_type = 'client backend' and client_addr is not null";
        postgres.loaded().await?.run(&format!("select pg_terminate_backend(pid) {clients}")).await?;
    }
    Ok(())
}

pub async fn collations(postgres: &Postgres, database: &str) -> anyhow::Result<Collations> {
    Ok(Collations::new(Session::open_in(database).await.map_err(explain)?, postgres.setup().config.major))
}

/// A database that cannot be opened must not keep clients out of the others.
pub async fn compare_collations(
    postgres: &Postgres,
) -> anyhow::Result<Vec<(String, anyhow::Result<Comparison>)>> {
    let session = postgres.session().await?;
    let names = "select datname from pg_database where datallowconn and datconnlimit <> -2 order by oid";
    let mut databases = Vec::new();
    for name in session.texts(names).await? {
        let compare = async || collations(postgres, &name).await?.compare().await;
        // Replay may cancel a query.
        let found = match compare().await {
            Err(_) => compare().await,
            found => found,
        };
        if let Err(error) = &found {
            session.run("select").await?;
            tracing::warn!(database = name, error = format!("{error:#}"), "cannot compare its collations");
        }
        databases.push((name, found));
    }
    Ok(databases)
}

/// Why a standby must not serve this database.
fn describe(database: &str, found: &anyhow::Result<Comparison>) -> Option<String> {
    let how = match found {
        Ok(found) => found.changed.first()?.description.clone(),
        // The image lacks its locale altogether.
        Err(error) => Some(error.to_string()).filter(|error| error.contains("locale"))?,
    };
    Some(format!("in database {}, {how}", identifier(database)))
}
