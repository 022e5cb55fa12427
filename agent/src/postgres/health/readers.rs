//! Queries on a standby that hold up its replay, and a pause.
//!
//! PostgreSQL lets them for `max_standby_streaming_delay`. Meanwhile the standby can be neither promoted nor given a new
//! primary, since the process that waits does both. So they are ended when writes depend on it.

use crate::postgres::session::Session;

/// Of the startup process, as `startup` in `pg_stat_activity`.
const WAITS_FOR_SNAPSHOT_OR_PIN: &str =
    "(startup.wait_event_type = 'BufferPin' or startup.wait_event like 'RecoveryConflict%')";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replay {
    /// It works on a record, which shows as no wait at all.
    #[default]
    Busy,
    WaitsForWal,
    WaitsForReader,
    Paused,
}

impl Replay {
    pub fn is_held_up(self) -> bool {
        matches!(self, Self::WaitsForReader | Self::Paused)
    }
}

pub async fn replay(session: &Session) -> anyhow::Result<Replay> {
    let ask = format!(
        "select wait_event in ('RecoveryRetrieveRetryInterval', 'RecoveryWalStream'), \
         wait_event_type = 'Lock' or {WAITS_FOR_SNAPSHOT_OR_PIN}, wait_event = 'RecoveryPause' \
         from pg_stat_activity startup where backend_type = 'startup'"
    );
    Ok(match session.rows(&ask).await?.pop() {
        Some(row) if row.is(0) => Replay::WaitsForWal,
        Some(row) if row.is(1) => Replay::WaitsForReader,
        Some(row) if row.is(2) => Replay::Paused,
        _ => Replay::Busy,
    })
}

pub async fn free(session: &Session, replay: Replay) -> anyhow::Result<()> {
    match replay {
        Replay::WaitsForReader => end_those_in_the_way(session).await,
        Replay::Paused => {
            tracing::warn!(
                "resuming paused replay, because a standby follows a new primary only by replaying"
            );
            session.run("select pg_wal_replay_resume()").await
        }
        Replay::Busy | Replay::WaitsForWal => Ok(()),
    }
}

/// Only a lock tells who holds it. For a snapshot or a pin, any open transaction may.
async fn end_those_in_the_way(session: &Session) -> anyhow::Result<()> {
    let end = format!(
        "select reader.pid, pg_terminate_backend(reader.pid) from pg_stat_activity startup, pg_stat_activity reader \
         where startup.backend_type = 'startup' and reader.backend_type = 'client backend' \
         and reader.pid <> pg_backend_pid() \
         and ({WAITS_FOR_SNAPSHOT_OR_PIN} and (reader.xact_start is not null or reader.backend_xmin is not null) \
           or reader.pid in (select held.pid from pg_locks wanted join pg_locks held using (locktype, database, relation) \
             where wanted.pid = startup.pid and not wanted.granted and held.granted))"
    );
    let ended = session.texts(&end).await?;
    if !ended.is_empty() {
        tracing::warn!(
            pids = ended.join(", "),
            "ended sessions that held up replay, which writes were waiting for"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::postgres::{session::testing::TestServer, test_data::TestData};

    async fn until(session: &Session, wanted: Replay) {
        while replay(session).await.unwrap() != wanted {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    #[tokio::test]
    async fn a_startup_process_that_shows_no_wait_is_busy() {
        let server = TestServer::new(17, "");
        let session = server.session().await;
        let at_work = "create temp view pg_stat_activity (backend_type, wait_event_type, wait_event) \
            as values ('startup', null, null); set search_path = pg_temp, pg_catalog";
        session.run(at_work).await.unwrap();
        assert_eq!(session.texts("select backend_type from pg_stat_activity").await.unwrap(), ["startup"]);
        assert_eq!(replay(&session).await.unwrap(), Replay::Busy);
    }

    #[tokio::test]
    async fn a_reader_in_the_way_is_ended_and_only_a_wait_for_wal_counts_as_one() {
        for major in [14, 18] {
            let primary = TestServer::new(major, "");
            let writer = primary.session().await;
            writer.run("create table public.a as select 1 n; create table public.b ()").await.unwrap();
            let (copy, sockets) = (TestData::empty(major), primary.dir.path().to_str().unwrap());
            copy.run(
                "pg_basebackup",
                &["-h", sockets, "-U", "postgres", "-D", "data", "-R", "-N", "-c", "fast"],
            );
            let standby = TestServer::on(copy, major, "max_standby_streaming_delay = -1");
            let agent = standby.session().await;
            let reading = async |table: &str| {
                let reader = standby.session().await;
                reader
                    .run(&format!("begin isolation level repeatable read; table public.{table}"))
                    .await
                    .unwrap();
                reader
            };
            let ends = async |reader: &Session| {
                until(&agent, Replay::WaitsForReader).await;
                // As the monitor does: between two sleeps the startup process shows no wait, and one try can miss.
                while reader.run("select").await.is_ok() {
                    free(&agent, replay(&agent).await.unwrap()).await.unwrap();
                }
            };

            let (of_a, of_b) = (reading("a").await, reading("b").await);
            end_those_in_the_way(&agent).await.unwrap();
            of_a.run("select").await.unwrap();
            writer
                .run("begin; lock public.a; select pg_current_xact_id(); commit; select pg_switch_wal()")
                .await
                .unwrap();
            ends(&of_a).await;
            of_b.run("select").await.unwrap();

            for statement in
                ["delete from public.a", "vacuum (truncate off) public.a", "select pg_switch_wal()"]
            {
                writer.run(statement).await.unwrap();
            }
            ends(&of_b).await;

            agent.run("select pg_wal_replay_pause()").await.unwrap();
            primary.stop();
            until(&agent, Replay::Paused).await;
            free(&agent, Replay::Paused).await.unwrap();
            until(&agent, Replay::WaitsForWal).await;
        }
    }
}
