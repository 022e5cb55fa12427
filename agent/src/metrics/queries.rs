//! What PostgreSQL is asked at each scrape. It reads only views in memory and `pg_database`, and lists `pg_wal`.

use pgkeel_common::metrics as names;
use pgkeel_platform::metrics::{Metric, Page};

use crate::postgres::session::{Session, literal};

/// Each row holds the label's value, if there is a label, and then one value for each metric. NULL is no series.
struct Query {
    sql: &'static str,
    label: Option<&'static str>,
    metrics: &'static [Metric],
}

/// What every query can use. `lsn` is how far this instance's WAL is good. `name` is a database's label: one in
/// another encoding could fail the whole query, so only those in ASCII are sent.
pub const WITH: &str = "with here as materialized (select
        case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end lsn),
    limits as (select current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0) connection_limit),
    databases as (select oid datid, case when row_number() over (order by oid) <= 20 and datname ~ '^[ -~]+$'
        then datname::text else '(others)' end as name from pg_database where not datistemplate)";

const SERVER: Query = Query {
    sql: "select pg_is_in_recovery()::int, extract(epoch from pg_postmaster_start_time()), connection_limit,
            lsn - '0/0', (select sum(size) from pg_ls_waldir()),
            pg_size_bytes(current_setting('max_slot_wal_keep_size')), ages.*, sessions.*
        from here, limits,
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

const DATABASES: Query = Query {
    sql: "select name, sum(xact_commit), sum(xact_rollback), sum(deadlocks), sum(blks_hit), sum(blks_read),
            sum(tup_returned), sum(tup_fetched), sum(tup_inserted), sum(tup_updated), sum(tup_deleted),
            sum(temp_files), sum(temp_bytes)
        from pg_stat_database join databases using (datid) group by name",
    label: Some("database"),
    metrics: &[
        Metric("pgkeel_commits_total", "The transactions that were committed."),
        Metric("pgkeel_rollbacks_total", "The transactions that were rolled back."),
        Metric("pgkeel_deadlocks_total", "The deadlocks that were broken."),
        Metric("pgkeel_blocks_hit_total", "The blocks that were found in shared buffers."),
        Metric("pgkeel_blocks_read_total", "The blocks that were not."),
        Metric("pgkeel_tuples_returned_total", "The rows and index entries that scans read."),
        Metric("pgkeel_tuples_fetched_total", "The rows that were fetched through an index."),
        Metric("pgkeel_tuples_inserted_total", "The rows that were inserted."),
        Metric("pgkeel_tuples_updated_total", "The rows that were updated."),
        Metric("pgkeel_tuples_deleted_total", "The rows that were deleted."),
        Metric("pgkeel_temp_files_total", "The temporary files that queries wrote."),
        Metric("pgkeel_temp_bytes_total", "The size of those files."),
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

const CHECKPOINT_METRICS: &[Metric] = &[
    Metric("pgkeel_checkpoints_timed_total", "The checkpoints that checkpoint_timeout called for."),
    Metric(
        "pgkeel_checkpoints_requested_total",
        "The checkpoints that max_wal_size or a command called for.",
    ),
    Metric("pgkeel_checkpoint_write_seconds_total", "The time that checkpoints took to write."),
    Metric("pgkeel_checkpoint_sync_seconds_total", "The time that checkpoints took to sync."),
    Metric("pgkeel_checkpoint_buffers_total", "The buffers that checkpoints wrote."),
];

/// A standby's restartpoints count as checkpoints, as they did before 17.
const CHECKPOINTS: Query = Query {
    sql: "select num_timed + restartpoints_timed, num_requested + restartpoints_req,
            write_time / 1000, sync_time / 1000, buffers_written
        from pg_stat_checkpointer",
    label: None,
    metrics: CHECKPOINT_METRICS,
};

const CHECKPOINTS_BEFORE_17: Query = Query {
    sql: "select checkpoints_timed, checkpoints_req,
            checkpoint_write_time / 1000, checkpoint_sync_time / 1000, buffers_checkpoint
        from pg_stat_bgwriter",
    ..CHECKPOINTS
};

pub async fn sample(session: &Session, major: u32) -> anyhow::Result<Page> {
    let checkpoints = if major >= 17 { CHECKPOINTS } else { CHECKPOINTS_BEFORE_17 };
    let mut page = Page::default();
    for Query { sql, label, metrics } in
        [SERVER, CONNECTIONS, DATABASES, STANDBYS, RECEIVER, SLOTS, checkpoints]
    {
        for row in session.rows(&format!("{WITH} {sql}")).await? {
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

/// Whether one more session in `database` would leave two connections to clients, of the server's and of its own.
pub async fn has_spare_connections(session: &Session, database: &str) -> anyhow::Result<bool> {
    let database = literal(database);
    let ask = format!(
        "{WITH} select least(connection_limit - taken, (select datconnlimit - taken_here from pg_database
                where datname = {database} and datconnlimit >= 0))
        from limits, (select count(*) taken, count(*) filter (where datname = {database}) taken_here
            from pg_stat_activity where backend_type = 'client backend') sessions"
    );
    Ok(session.value::<i64>(&ask).await? > 2)
}
