//! The role that standbys stream, clone and rewind as. It is no superuser, so it needs each right by name.

use pgkeel_common::agent::{Correction, CorrectionKind, REPLICATION_ROLE};

use super::PassResult;
use crate::postgres::session::{MAINTENANCE_DATABASE, Session};

/// What `pg_rewind` reads files with. Nobody has them by default.
const FILE_FUNCTIONS: &str = "'pg_ls_dir(text, boolean, boolean)', 'pg_stat_file(text, boolean)', \
    'pg_read_binary_file(text)', 'pg_read_binary_file(text, bigint, bigint, boolean)'";
/// What else `pg_rewind` and the synchronisation of slots use. Everybody has these, until a user revokes them.
const OTHER_FUNCTIONS: &str = "'set_config', 'current_setting', 'pg_is_in_recovery', 'pg_tablespace_location', \
    'pg_current_wal_insert_lsn', 'pg_current_wal_flush_lsn', 'pg_get_replication_slots', 'unnest'";
const TABLES: &str = "'pg_tablespace', 'pg_database', 'pg_replication_slots'";

pub async fn sync(session: &Session, outcome: &mut PassResult) -> anyhow::Result<()> {
    let (role, database) = (REPLICATION_ROLE, MAINTENANCE_DATABASE);
    if !session.any(&format!("select from pg_roles where rolname = '{role}'")).await? {
        session.run(&format!("create role {role} login replication")).await?;
    }
    // CONNECT is granted before anyone revokes it from PUBLIC, which many do.
    let grants = format!(
        "select 'grant connect on database {database} to {role}' from pg_database where datname = '{database}' \
            and not exists (select from aclexplode(datacl) \
                where grantee = '{role}'::regrole and privilege_type = 'CONNECT') \
         union all select 'grant usage on schema pg_catalog to {role}' \
            where not has_schema_privilege('{role}', 'pg_catalog', 'usage') \
         union all select format('grant execute on function %s to {role}', oid::regprocedure) from pg_proc \
            where pronamespace = 'pg_catalog'::regnamespace and oid < 16384 \
            and (oid = any (array[{FILE_FUNCTIONS}]::regprocedure[]) or proname in ({OTHER_FUNCTIONS})) \
            and not has_function_privilege('{role}', oid, 'execute') \
         union all select format('grant select on %I to {role}', name) from unnest(array[{TABLES}]) name \
            where not has_table_privilege('{role}', name, 'select')"
    );
    let obstacles = format!(
        "select 'alter role {role} login replication connection limit -1 password null' from pg_authid \
            where rolname = '{role}' \
            and not (rolcanlogin and rolreplication and rolconnlimit = -1 and rolpassword is null) \
         union all select 'alter role {role} reset all' from pg_db_role_setting \
            where setrole = '{role}'::regrole and setdatabase = 0 \
         union all select 'alter role {role} in database {database} reset all' from pg_db_role_setting \
            join pg_database d on d.oid = setdatabase where setrole = '{role}'::regrole and datname = '{database}' \
         union all select 'alter database {database} connection limit -1' from pg_database \
            where datname = '{database}' and datconnlimit >= 0"
    );
    let (grants, obstacles) = (session.texts(&grants).await?, session.texts(&obstacles).await?);
    for statement in obstacles.iter().chain(&grants) {
        session.run(statement).await?;
    }
    if !obstacles.is_empty() {
        let message = format!(
            "Standbys could not have streamed or been rewound, so pgkeel ran: {}.",
            obstacles.join("; ")
        );
        outcome.corrections.push(Correction::now(CorrectionKind::AccessRestored, &message));
    }
    Ok(())
}
