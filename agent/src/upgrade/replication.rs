//! What `pg_upgrade` needs of logical slots and subscriptions. None of it is in a dump of the schema.

/// Each row is a reason to fail the check. `pg_upgrade` drops all of these in silence before 17.
pub const OBSTACLES: &str = "with server as (select current_setting('server_version_num')::int >= 170000 as carries) \
    select format(case \
        when not carries then 'An upgrade from before PostgreSQL 17 cannot keep the logical slot %I. Stop the writers, \
let its consumer catch up, and drop it. Create it again after the upgrade, before the writers start.' \
        when wal_status = 'lost' or to_jsonb(s) ->> 'invalidation_reason' is not null \
            then 'The logical slot %I is invalid. Drop it.' \
        else 'Nothing streams from the logical slot %I, so it cannot be drained. Start its consumer, or drop it.' \
        end, slot_name) \
        from pg_replication_slots s, server where slot_type = 'logical' and not temporary \
        and not (carries and exists (select from pg_stat_replication where pid = active_pid)) \
    union all select format('An upgrade from before PostgreSQL 17 cannot keep the position of the subscription %I \
in database %I. Stop the writers on its publisher, let it catch up, and drop it. Create it again after the upgrade, with \
copy_data = false.', subname, datname) \
        from pg_subscription join pg_database d on d.oid = subdbid, server where not carries \
    union all select format('The subscription %I has no replication origin. Drop it, and create it again.', subname) \
        from pg_subscription s, server \
        where carries and not exists (select from pg_replication_origin where roname = 'pg_' || s.oid) \
    union all select format('An upgrade cannot keep the replication origin %L. Note its position, and drop it.', roname) \
        from pg_replication_origin where roname !~ '^pg_[0-9]+(_[0-9]+)?$'";

/// The same, for the database that it is run in.
pub const UNSYNCED_TABLES: &str = "select distinct format('The subscription %I is still copying its tables. Let it \
finish.', subname) from pg_subscription_rel join pg_subscription s on s.oid = srsubid where srsubstate not in ('i', 'r')";

pub const SUBSCRIPTIONS: &str = "select count(*) from pg_subscription";
/// For the new server: the setting that bounds its subscriptions, and its value.
pub const SUBSCRIPTION_LIMIT: &str = "select name || ' ' || setting from pg_settings \
    where name in ('max_active_replication_origins', 'max_replication_slots') order by name limit 1";

/// Statements that make the same slots in the scratch cluster, where `pg_upgrade` then tries their plugins and the
/// new settings.
pub const SLOT_DEFINITIONS: &str = "select format('select pg_create_logical_replication_slot(%L, %L);', slot_name, plugin) \
    from pg_replication_slots where slot_type = 'logical' and not temporary order by 1";

/// The slots whose consumers have not confirmed `lsn`.
pub fn behind(lsn: pgkeel_protocol::Lsn) -> String {
    format!(
        "select format('The consumer of the logical slot %I is too far behind to be drained, or does not confirm what \
         it receives. Let it catch up, or drop the slot.', slot_name) from pg_replication_slots \
         where slot_type = 'logical' and not temporary and confirmed_flush_lsn < '{lsn}'"
    )
}

/// Whether `pg_upgrade` has failed because a consumer left before the drain. Another run would fail in the same way.
pub fn is_undrained(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("has not consumed the WAL yet")
}
