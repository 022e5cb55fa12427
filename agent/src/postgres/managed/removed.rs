//! Roles that have left the spec. Each removal locks its role once, so a user may unlock it in SQL afterwards.
//! `app` is never locked. It goes back to the attributes that it has in a new cluster, also once.

use std::collections::BTreeSet;

use pgkeel_common::{
    agent::{APP, Correction, CorrectionKind, RemovedRole},
    reason::Reason,
};

use super::{PassResult, tracking_tables::Table};
use crate::postgres::session::{Session, identifier, literal};

const NOTES: Table = Table { name: "pgkeel.removed_roles", columns: "role name primary key, removal text" };

const PLAIN: &str =
    "nosuperuser nocreatedb nocreaterole inherit noreplication nobypassrls connection limit -1";

pub async fn lock(
    session: &Session,
    removed: &[RemovedRole],
    outcome: &mut PassResult,
) -> anyhow::Result<()> {
    if removed.is_empty() {
        return Ok(());
    }
    let logins = BTreeSet::from_iter(session.texts("select rolname from pg_roles where rolcanlogin").await?);
    let noted = NOTES.rows(session).await?;
    let noted: BTreeSet<(String, String)> =
        noted.iter().filter_map(|row| row.get(0).zip(row.get(1))).collect();
    let mut locked = Vec::new();
    for RemovedRole { name, removal } in removed {
        if noted.contains(&(name.clone(), removal.clone())) {
            continue;
        }
        let options = if name == APP { PLAIN } else { "nologin" };
        let lock = logins.contains(name).then(|| format!("alter role {} {options};", identifier(name)));
        let statements = format!(
            "{} insert into {} values ({}, {}) on conflict (role) do update set removal = excluded.removal",
            lock.as_deref().unwrap_or_default(),
            NOTES.name,
            literal(name),
            literal(removal),
        );
        let result = NOTES.write(session, &statements).await;
        locked.extend((name != APP && lock.is_some() && result.is_ok()).then(|| format!("{name:?}")));
        outcome.note(Reason::RoleFailed, format!("lock the removed role {name:?}"), result);
    }
    if !locked.is_empty() {
        let message = format!(
            "Locked what has left spec.roles, with NOLOGIN. Nothing is dropped: {}.",
            locked.join(", ")
        );
        outcome.corrections.push(Correction::now(CorrectionKind::RoleLocked, &message));
    }
    Ok(())
}

/// `NOLOGIN` ends no session. Each instance has its own, so standbys do this too.
pub async fn end_sessions_of(session: &Session, removed: &[RemovedRole]) -> anyhow::Result<()> {
    if removed.is_empty() {
        return Ok(());
    }
    // As bytes, which no encoding converts.
    let hex = |role: &RemovedRole| role.name.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let end = format!(
        "with locked as materialized (select pid from pg_stat_activity join pg_roles r on r.oid = usesysid \
            where not rolcanlogin and rolname <> '{APP}' and backend_type in ('client backend', 'walsender') \
            and encode(convert_to(rolname, 'SQL_ASCII'), 'hex') in ('{}')) \
         select pg_terminate_backend(pid) from locked",
        removed.iter().map(hex).collect::<Vec<_>>().join("', '")
    );
    session.run(&end).await
}
