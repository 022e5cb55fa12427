//! Detaches a copy's subscriptions from their publishers' slots, which are the original's.
//!
//! A slot hands each change out once, so a copy that used it would take changes away from the original. The
//! catalog is updated directly: `ALTER SUBSCRIPTION` needs a session in each database, and fires event triggers.

use std::{io, time::Duration};

use pgkeel_common::api::DetachedSubscription;
use pgkeel_protocol::Ordinal;
use tokio::time::timeout;

use super::upstream;
use crate::{
    files,
    postgres::{
        Postgres,
        session::{Row, Session, explain},
    },
    volume,
};

/// Works from any database. Without a slot's name, `DROP SUBSCRIPTION` leaves the publisher alone too.
pub const DETACH: &str = "update pg_subscription set subenabled = false, subslotname = null \
    where subenabled or subslotname is not null";
/// The `from` clause for the databases that have subscriptions, and are not half dropped.
pub const SUBSCRIBING_DATABASES: &str =
    "from pg_database where oid in (select subdbid from pg_subscription) and datconnlimit <> -2";
/// For each of those. A table whose first copy is unfinished has a tablesync slot of its own. Its name is the same
/// in a physical copy, so dropping or refreshing the subscription here would drop the original's slot.
pub const FORGET_TABLESYNCS: &str = "with unfinished as (delete from pg_subscription_rel \
    where srsubstate not in ('r', 's') returning format('pg_%s_%s', srsubid, srrelid) as roname) \
    select pg_replication_origin_drop(roname) from pg_replication_origin join unfinished using (roname)";

/// An empty file on the volume of a standby cluster's instance, until the promotion has detached them.
const MARKER: &str = "source-subscriptions";
const LISTED: usize = 32;
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);

/// Notes whether the next promotion of this data must detach its subscriptions.
pub fn mark_source_subscriptions(postgres: &Postgres, detach: bool) -> io::Result<()> {
    let path = postgres.volume.own_file(MARKER);
    if detach {
        return volume::replace_durably(&path, b"");
    }
    files::remove(&path)?;
    volume::sync(&postgres.volume.own_file("."))
}

fn has_source_subscriptions(postgres: &Postgres) -> io::Result<bool> {
    postgres.volume.own_file(MARKER).try_exists()
}

/// Before a promotion: keeps apply workers from connecting until [`detach_source_subscriptions`].
pub async fn hold_source_subscriptions(postgres: &Postgres) -> anyhow::Result<()> {
    // The hold also delays extensions' workers, so it is left out when all WAL is replayed and shows no need.
    const NEEDLESS: &str = "select from pg_stat_activity where backend_type = 'startup' \
        and wait_event in ('RecoveryRetrieveRetryInterval', 'RecoveryWalStream') \
        and not exists (select from pg_subscription where subenabled)";
    if has_source_subscriptions(postgres)? {
        let needless = timeout(QUERY_TIMEOUT, async { postgres.session().await?.any(NEEDLESS).await }).await;
        postgres.mode.send_modify(|mode| mode.holds_subscriptions = !matches!(needless, Ok(Ok(true))));
    }
    Ok(())
}

/// Right after a promotion.
pub async fn detach_source_subscriptions(postgres: &Postgres) -> anyhow::Result<()> {
    if !has_source_subscriptions(postgres)? {
        return Ok(());
    }
    let session = postgres.session().await?;
    session.run(DETACH).await?;
    postgres.configure(|mode| mode.holds_subscriptions = false).await?;
    let databases = format!("select datname {SUBSCRIBING_DATABASES} and datallowconn");
    // No worker runs any more, so a failure here is no reason to leave the cluster without a primary.
    for database in session.texts(&databases).await.unwrap_or_default() {
        let forget = async {
            let session = Session::open_in(&database).await.map_err(explain)?;
            session.run(&format!("set lock_timeout = '1s'; {FORGET_TABLESYNCS}")).await
        };
        if let Err(error) = forget.await {
            tracing::warn!(database, error = format!("{error:#}"), "cannot detach the tablesync slots");
        }
    }
    Ok(mark_source_subscriptions(postgres, false)?)
}

/// On a standby. Once it has the WAL in which its primary detached them, the subscriptions are the cluster's
/// own, and a failover must leave them alone.
pub async fn adopt_subscriptions(postgres: &Postgres, primary: Ordinal) -> anyhow::Result<()> {
    let is_promoted = (postgres.topology.heard.borrow().get(&primary))
        .is_some_and(|heard| !heard.in_standby_cluster && heard.upstream_info.is_some());
    if is_promoted && has_source_subscriptions(postgres)? {
        let (received, announced) = upstream::received(postgres).await?;
        if announced.is_some_and(|announced| received >= announced) {
            mark_source_subscriptions(postgres, false)?;
        }
    }
    Ok(())
}

/// The first few, for status.
pub async fn detached_subscriptions(postgres: &Postgres) -> anyhow::Result<Vec<DetachedSubscription>> {
    let select = format!(
        "select subname, datname from pg_subscription join pg_database on pg_database.oid = subdbid \
         where subslotname is null order by 2, 1 limit {LISTED}"
    );
    let rows = postgres.session().await?.rows(&select).await?;
    let read = |row: &Row| Some(DetachedSubscription { name: row.get(0)?, database: row.get(1)? });
    Ok(rows.iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, net::TcpListener};

    use super::*;
    use crate::postgres::{config::LIBRARY_PATH, tls_server::TlsServer};

    #[test]
    fn an_apply_worker_does_not_reach_its_publisher_while_it_is_held_or_once_it_is_detached() {
        for major in [14, 18] {
            let publisher = TcpListener::bind("127.0.0.1:0").unwrap();
            publisher.set_nonblocking(true).unwrap();
            let server = TlsServer::create(major);
            server.start("wal_retrieve_retry_interval = 10ms");
            let port = publisher.local_addr().unwrap().port();
            server.sql(&format!(
                "create subscription orders connection 'host=127.0.0.1 port={port}' publication orders
                 with (connect = false)"
            ));
            server.sql(&format!("alter system set {LIBRARY_PATH} = ''"));
            server.sql("select pg_reload_conf()");
            server.awaits_log("parameter \"dynamic_library_path\" changed");
            server.sql("alter subscription orders enable");
            server.awaits_log("could not access file \"libpqwalreceiver\"");
            server.sql(DETACH);
            server.sql(FORGET_TABLESYNCS);
            assert_eq!(server.sql("select subenabled, subslotname from pg_subscription"), "f|");
            assert_eq!(publisher.accept().unwrap_err().kind(), ErrorKind::WouldBlock, "{major}");
        }
    }
}
