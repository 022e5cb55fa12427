//! Keeps a custom query out of others' way. That is done from the agent's own session, since a query can change its
//! timeouts and catch a cancellation.

use std::time::Duration;

use pgkeel_common::{agent::MONITOR_ROLE, api::CustomQuery};
use tokio::time::sleep;

use super::{
    failure::{Failure, Reason},
    fetch::fetch,
    series::{self, Series},
};
use crate::{
    metrics::queries::has_spare_connections,
    postgres::{
        health::readers::{self, Replay},
        session::{Endpoint, Session, literal},
    },
};

const TIME_LIMIT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(endpoint: &Endpoint, agent: &Session, query: &CustomQuery) -> Result<Vec<Series>, Failure> {
    if !has_spare_connections(agent, query.database()).await? {
        return Err(Reason::NoConnections.because("it was not run, to leave the last connections to clients"));
    }
    check_database(agent, query.database()).await?;
    let failure = tokio::select! {
        table = fetch(endpoint, query) => return series::of(table?),
        failure = watch(agent, query.database()) => failure,
        () = sleep(TIME_LIMIT) => Reason::Timeout.because(format!("it took over {TIME_LIMIT:?}. Make it cheaper")),
    };
    agent
        .run(&format!(
            "select pg_terminate_backend(pid) from pg_stat_activity where usename = '{MONITOR_ROLE}'"
        ))
        .await?;
    Err(failure)
}

/// Ends when the query must.
async fn watch(agent: &Session, database: &str) -> Failure {
    loop {
        sleep(CHECK_INTERVAL).await;
        if let Err(failure) = check(agent, database).await {
            return failure;
        }
    }
}

async fn check(agent: &Session, database: &str) -> Result<(), Failure> {
    // A reader holds no lock on a row.
    let is_awaited = format!(
        "select from pg_stat_activity where case when wait_event_type = 'Lock' \
            and wait_event not in ('transactionid', 'tuple') then pg_blocking_pids(pid) end \
         && array(select pid from pg_stat_activity where usename = '{MONITOR_ROLE}')"
    );
    if agent.any(&is_awaited).await? {
        return Err(Reason::Blocking.because("it was ended, because another session waited for its lock"));
    }
    if readers::replay(agent).await? == Replay::WaitsForReader {
        return Err(Reason::Blocking.because("it was ended, because replay waited for a reader"));
    }
    check_database(agent, database).await
}

/// Such commands hold this lock while they wait for the database's sessions to leave.
async fn check_database(agent: &Session, database: &str) -> Result<(), Failure> {
    let is_locked = format!(
        "select from pg_locks join pg_database d on d.oid = objid where datname = {} and locktype = 'object' \
         and classid = 'pg_database'::regclass and mode in ('ShareLock', 'AccessExclusiveLock')",
        literal(database)
    );
    if agent.any(&is_locked).await? {
        return Err(Reason::Blocking.because("its database is being dropped, renamed, moved or copied"));
    }
    Ok(())
}
