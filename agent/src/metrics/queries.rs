//! What PostgreSQL is asked. It reads only views in memory and `pg_database`, and lists `pg_wal`.

use pgkeel_common::metrics as names;
use pgkeel_platform::metrics::{Metric, Page};

use super::sampler::Collector;
use crate::postgres::session::{Endpoint, Session, explain};

/// Each row holds the label's value, if there is a label, and then one value for each metric. NULL is no series.
struct Query {
    sql: &'static str,
    label: Option<&'static str>,
    metrics: &'static [Metric],
}

/// Gives every query `lsn`: how far this instance's WAL is good.
const HERE: &str = "with here as materialized (select
    case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end lsn)";

const SERVER: Query = Query {
    sql: "select pg_is_in_recovery()::int, extract(epoch from pg_postmaster_start_time()),
            current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
                - coalesce(current_setting('reserved_connections', true)::int, 0),
            lsn - '0/0', (select sum(size) from pg_ls_waldir()),
            pg_size_bytes(current_setting('max_slot_wal_keep_size')), ages.*, sessions.*
        from here,
            (select max(age(datfrozenxid)), max(mxid_age(datminmxid)) from pg_database where datconnlimit <> -2) ages,
            (select greatest(0, extract(epoch from now() - min(xact_start))),
                count(*) filter (where wait_event_type = 'Lock')
            from pg_stat_activity where backend_type = 'client backend') sessions",
    label: None,
    metrics: &[
        Metric("pgkeel_in_recovery", "Whether PostgreSQL runs as a standby."),
        Metric("pgkeel_postgres_start_timestamp_seconds", "When PostgreSQL started."),
        Metric("pgkeel_connection_limit", "The connections that ordinary roles may have."),
        Metric("pgkeel_wal_bytes_total", "The position in the WAL."),
        Metric("pgkeel_wal_disk_bytes", "The size of pg_wal."),
        Metric("pgkeel_slot_limit_bytes", "The WAL that a slot may hold."),
        Metric("pgkeel_transaction_id_age", "The age of the oldest transaction id that is not frozen."),
        Metric("pgkeel_multixact_id_age", "The age of the oldest multixact id."),
        Metric("pgkeel_longest_transaction_seconds", "The age of the oldest open transaction of a client."),
        Metric("pgkeel_lock_waits", "The sessions that wait for a lock."),
    ],
};

const CONNECTIONS: Query = Query {
    sql: "select name, count(pid) from unnest('{active,idle,idle_in_transaction}'::text[]) name
        left join pg_stat_activity on backend_type = 'client backend' and name = case
            when state = 'idle' then 'idle' when state like 'idle in%' then 'idle_in_transaction' else 'active' end
        group by name",
    label: Some("state"),
    metrics: &[Metric("pgkeel_connections", "The sessions of clients, and of the agent.")],
};

/// A name in another encoding could fail the whole query, so only those in ASCII are sent.
const DATABASES: Query = Query {
    sql: "select name, sum(xact_commit), sum(xact_rollback), sum(deadlocks), sum(blks_hit), sum(blks_read)
        from (select s.*, case when row_number() over (order by datid) <= 20 and s.datname ~ '^[ -~]+$'
                then s.datname::text else '(others)' end as name
            from pg_stat_database s join pg_database d on d.oid = datid where not datistemplate) named
        group by name",
    label: Some("database"),
    metrics: &[
        Metric("pgkeel_commits_total", "The transactions that were committed."),
        Metric("pgkeel_rollbacks_total", "The transactions that were rolled back."),
        Metric("pgkeel_deadlocks_total", "The deadlocks that were broken."),
        Metric("pgkeel_blocks_hit_total", "The blocks that were found in shared buffers."),
        Metric("pgkeel_blocks_read_total", "The blocks that were not."),
    ],
};

/// Only this cluster's standbys, by the name that they confirm commits under. One that has reconnected may be there
/// twice. `replay_lag` keeps its last value for a while after a standby has caught up.
const STANDBYS: Query = Query {
    sql: "select split_part(application_name, ':', 1), min(greatest(0, lsn - replay_lsn)),
            min(case when replay_lsn >= lsn then 0 else coalesce(extract(epoch from replay_lag), 0) end)
        from here, pg_stat_replication
        where usename = 'pgkeel_replication' and application_name ~ '-[0-9]+:[0-9a-f]+$' and replay_lsn is not null
        group by 1",
    label: Some(names::STANDBY_LABEL),
    metrics: &[
        Metric(names::REPLICATION_LAG_BYTES, "The WAL that a standby has yet to replay."),
        Metric(names::REPLICATION_LAG_SECONDS, "How long a standby takes to replay a commit."),
    ],
};

/// After an idle hour, the first WAL on its way would pass for an hour of lag. So it gets a moment to arrive.
const RECEIVER: Query = Query {
    sql: "select (sent is not null)::int, case when sent is not null then greatest(0, sent - lsn) end,
            case when sent is null then null when lsn >= sent then 0
                when pg_sleep(0.05) is not null and pg_last_wal_replay_lsn() >= sent then 0
                else greatest(0, extract(epoch from
                    now() - coalesce(pg_last_xact_replay_timestamp(), pg_postmaster_start_time()))) end
        from here left join
            (select greatest(latest_end_lsn, flushed_lsn) sent from pg_stat_wal_receiver where status = 'streaming')
            receiver on true
        where pg_is_in_recovery()",
    label: None,
    metrics: &[
        Metric(names::RECEIVER_STREAMING, "Whether this standby streams."),
        Metric(names::RECEIVER_LAG_BYTES, "How far replay is behind the sender."),
        Metric(names::RECEIVER_LAG_SECONDS, "The age of the last replayed commit, or 0 if it has caught up."),
    ],
};

/// A temporary slot has a new name each time.
const SLOTS: Query = Query {
    sql: "select slot_name, greatest(0, lsn - restart_lsn), active::int, (wal_status is not distinct from 'lost')::int
        from here, pg_replication_slots where not temporary order by 2 desc, 1 limit 64",
    label: Some("slot"),
    metrics: &[
        Metric("pgkeel_slot_retained_bytes", "The WAL that a slot holds."),
        Metric("pgkeel_slot_active", "Whether something streams from a slot."),
        Metric("pgkeel_slot_lost", "Whether a slot has passed the cap, and lost its WAL."),
    ],
};

const QUERIES: [Query; 6] = [SERVER, CONNECTIONS, DATABASES, STANDBYS, RECEIVER, SLOTS];

/// A session of its own, so that no step of a failover queues behind a scrape. It stays open between scrapes, so that
/// clients cannot crowd it out.
#[derive(Default)]
pub struct LocalCollector(Option<Session>);

impl Collector for LocalCollector {
    async fn sample(&mut self) -> anyhow::Result<Page> {
        let session = match self.0.take().filter(|session| !session.is_closed()) {
            Some(session) => session,
            None => Endpoint::local().open_setting("statement_timeout", "2s").await.map_err(explain)?,
        };
        let (session, mut page) = (self.0.insert(session), Page::default());
        for Query { sql, label, metrics } in QUERIES {
            for row in session.rows(&format!("{HERE} {sql}")).await? {
                let name: String = row.get(0).unwrap_or_default();
                let label = label.map(|label| (label, name.as_str()));
                let labels = label.as_slice();
                for (at, &metric) in metrics.iter().enumerate() {
                    if let Some(value) = row.get::<f64>(labels.len() + at) {
                        page.add(metric, labels, value);
                    }
                }
            }
        }
        Ok(page)
    }
}
