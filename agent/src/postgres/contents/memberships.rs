//! A role's memberships. A table notes those that came from the spec, so that only they are ever revoked.
//! It changes in the same transaction as they do, and fails over with them.

use anyhow::ensure;
use pgkeel_common::agent::Problem;
use pgkeel_common::api::Privileges;

use super::{failure, roles::REASON};
use crate::postgres::sql::{Session, identifier, literal};

const TABLE: &str = "pgkeel.memberships";

pub async fn set(session: &Session, member: &str, privileges: &Privileges) -> Vec<Problem> {
    let revoked = revoke_others(session, member, &privileges.member_of).await;
    let mut problems = Vec::from_iter(failure(REASON, format!("revoke a role from {member:?}"), revoked));
    for group in &privileges.member_of {
        let granted = grant(session, member, group, privileges.inherit()).await;
        problems.extend(failure(REASON, format!("make role {member:?} a member of {group:?}"), granted));
    }
    problems
}

/// A table that a lesser role made could run its code as the superuser.
async fn check_schema(session: &Session) -> anyhow::Result<()> {
    let theirs = "select from pg_namespace n join pg_roles r on r.oid = nspowner where nspname = 'pgkeel' and not rolsuper";
    ensure!(
        !session.any(theirs).await?,
        "the schema pgkeel in the database postgres is not a superuser's. Rename or drop it"
    );
    Ok(())
}

async fn grant(session: &Session, member: &str, group: &str, inherit: bool) -> anyhow::Result<()> {
    if !session.any("select from pg_namespace where nspname = 'pgkeel'").await? {
        session.run("create schema pgkeel").await?;
    }
    check_schema(session).await?;
    session
        .run(&format!(
            "create table if not exists {TABLE} (member name, role name, primary key (member, role))"
        ))
        .await?;
    // From 16, each membership keeps the attribute that its member had when it was granted.
    let is_recent = session.value::<u32>("show server_version_num").await? >= 160_000;
    let option = if is_recent { format!("with inherit {inherit}") } else { String::new() };
    let statements = format!(
        "grant {} to {} {option}; \
         insert into {TABLE} values ({}, {}) on conflict do nothing",
        identifier(group),
        identifier(member),
        literal(member),
        literal(group),
    );
    session.run(&statements).await
}

async fn revoke_others(session: &Session, member: &str, wanted: &[String]) -> anyhow::Result<()> {
    if !session.any(&format!("select where to_regclass('{TABLE}') is not null")).await? {
        return Ok(());
    }
    check_schema(session).await?;
    let noted = format!("from {TABLE} where member = {}", literal(member));
    for row in session.rows(&format!("select role, role in (select rolname from pg_roles) {noted}")).await? {
        let Some(group) = row.get::<String>(0).filter(|group| !wanted.contains(group)) else { continue };
        let revoke = format!("revoke {} from {};", identifier(&group), identifier(member));
        let revoke = if row.is(1) { revoke.as_str() } else { "" };
        session.run(&format!("{revoke} delete {noted} and role = {}", literal(&group))).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{postgres::tests::Database, released::FIRST};

    #[tokio::test]
    async fn a_released_table_tells_which_memberships_to_revoke() {
        let database = Database::create(17);
        let session = database.serve().await;
        let roles =
            "create role staff; create role added; create role by_hand; create role report in role by_hand";
        session.run(roles).await.unwrap();
        session.run(&FIRST.text("memberships/table.sql")).await.unwrap();

        let member_of = vec!["added".into(), "staff".into()];
        assert_eq!(set(&session, "report", &Privileges { member_of, ..Privileges::default() }).await, []);
        let held =
            "select roleid::regrole::text from pg_auth_members where member = 'report'::regrole order by 1";
        assert_eq!(session.texts(held).await.unwrap(), ["added", "by_hand", "staff"]);
        let noted = "select role from pgkeel.memberships where member = 'report' order by 1";
        assert_eq!(session.texts(noted).await.unwrap(), ["added", "staff"]);
    }
}
