//! The role that custom queries log in as. What users grant it is theirs to decide.

use pgkeel_common::agent::MONITOR_ROLE;

use crate::postgres::session::Session;

/// Queries run one at a time, so this counts only if sessions do not end when they are told to.
const CONNECTION_LIMIT: u32 = 4;

pub async fn sync(session: &Session) -> anyhow::Result<()> {
    let role = MONITOR_ROLE;
    if !session.any(&format!("select from pg_roles where rolname = '{role}'")).await? {
        session.run(&format!("create role {role}")).await?;
    }
    let is_right = format!(
        "select from pg_authid where rolname = '{role}' and rolcanlogin and rolinherit and rolpassword is null \
         and not (rolsuper or rolcreatedb or rolcreaterole or rolreplication) \
         and rolconnlimit = {CONNECTION_LIMIT} and pg_has_role(oid, 'pg_monitor', 'usage')"
    );
    if session.any(&is_right).await? {
        return Ok(());
    }
    // From 16, a membership keeps the `inherit` that its member had when it was granted.
    let set_up = format!(
        "alter role {role} login inherit password null nosuperuser nocreatedb nocreaterole noreplication \
         connection limit {CONNECTION_LIMIT}; revoke pg_monitor from {role}; grant pg_monitor to {role}"
    );
    session.run(&set_up).await
}
