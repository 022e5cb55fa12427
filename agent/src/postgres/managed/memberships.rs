//! Roles' memberships. A table notes those that came from the spec, so that only they are ever revoked.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use pgkeel_common::{agent::Role, reason::Reason};

use super::{PassResult, tracking_tables::Table};
use crate::postgres::session::{Row, Session, identifier, literal};

const NOTES: Table =
    Table { name: "pgkeel.memberships", columns: "member name, role name, primary key (member, role)" };

/// From 16, each membership keeps the attribute that its member had when it was granted, and there is one for each
/// grantor. A superuser's grant counts as the first superuser's.
const GRANTED_FROM_16: &str = "select pg_get_userbyid(member), pg_get_userbyid(roleid), inherit_option \
    from pg_auth_members where grantor = 10";
const GRANTED: &str = "select pg_get_userbyid(member), pg_get_userbyid(roleid), null from pg_auth_members";

/// A member, and its group.
type Pair = (String, String);

fn pair(row: &Row) -> Option<Pair> {
    row.get(0).zip(row.get(1))
}

/// A copy of the table, which goes with the database `postgres` if that is dropped.
#[derive(Default)]
pub struct TrackedMemberships {
    database: Option<u32>,
    pairs: BTreeSet<Pair>,
}

impl TrackedMemberships {
    /// Reads the table, after filling it again if its database is a new one.
    async fn read(&mut self, session: &Session) -> anyhow::Result<BTreeSet<Pair>> {
        let database =
            Some(session.value("select oid from pg_database where datname = current_database()").await?);
        if database != self.database && !self.pairs.is_empty() {
            let inserts: Vec<_> = self.pairs.iter().map(|(member, group)| insert(member, group)).collect();
            NOTES.write(session, &inserts.join("; ")).await?;
        }
        *self = Self { database, pairs: NOTES.rows(session).await?.iter().filter_map(pair).collect() };
        Ok(self.pairs.clone())
    }
}

pub async fn sync(
    session: &Session,
    roles: &[Role],
    notes: &mut TrackedMemberships,
    outcome: &mut PassResult,
) -> anyhow::Result<()> {
    let is_recent = session.value::<u32>("show server_version_num").await? >= 160_000;
    let existing = BTreeSet::from_iter(session.texts("select rolname from pg_roles").await?);
    let granted = session.rows(if is_recent { GRANTED_FROM_16 } else { GRANTED }).await?;
    let granted: BTreeMap<_, _> = granted.iter().filter_map(|row| Some((pair(row)?, row.is(2)))).collect();
    let noted = match notes.read(session).await {
        Ok(noted) => noted,
        Err(error) => {
            outcome.note(Reason::RoleFailed, "check memberships".into(), Err(error));
            return Ok(());
        }
    };

    for Role { name, privileges, .. } in roles.iter().filter(|role| existing.contains(&role.name)) {
        // `app` stays when it leaves the spec, and loses what the spec gave it.
        let privileges = &privileges.clone().unwrap_or_default();
        let of_member = noted.range((name.clone(), String::new())..).take_while(|(member, _)| member == name);
        for (_, group) in of_member.filter(|(_, group)| !privileges.member_of.contains(group)) {
            let revoked = revoke(session, name, group, existing.contains(group)).await;
            if revoked.is_ok() {
                notes.pairs.remove(&(name.clone(), group.clone()));
            }
            outcome.note(Reason::RoleFailed, format!("revoke {group:?} from role {name:?}"), revoked);
        }
        let inherit = is_recent.then_some(privileges.inherit());
        for group in &privileges.member_of {
            let pair = (name.clone(), group.clone());
            let agrees =
                granted.get(&pair).is_some_and(|present| inherit.is_none_or(|wanted| wanted == *present));
            let result = match existing.contains(group) {
                true if agrees && noted.contains(&pair) => continue,
                true => grant(session, name, group, inherit).await.map(|()| notes.pairs.extend([pair])),
                false => Err(anyhow!("role {group:?} does not exist")),
            };
            outcome.note(Reason::RoleFailed, format!("make role {name:?} a member of {group:?}"), result);
        }
    }
    Ok(())
}

async fn grant(session: &Session, member: &str, group: &str, inherit: Option<bool>) -> anyhow::Result<()> {
    let statements = format!(
        "grant {} to {} {}; {}",
        identifier(group),
        identifier(member),
        inherit.map(|inherit| format!("with inherit {inherit}")).unwrap_or_default(),
        insert(member, group),
    );
    NOTES.write(session, &statements).await
}

fn insert(member: &str, group: &str) -> String {
    let (table, member, group) = (NOTES.name, literal(member), literal(group));
    format!("insert into {table} values ({member}, {group}) on conflict do nothing")
}

async fn revoke(session: &Session, member: &str, group: &str, exists: bool) -> anyhow::Result<()> {
    let revoke = exists.then(|| format!("revoke {} from {};", identifier(group), identifier(member)));
    let (table, member, group) = (NOTES.name, literal(member), literal(group));
    let forget = format!("delete from {table} where member = {member} and role = {group}");
    NOTES.write(session, &format!("{} {forget}", revoke.unwrap_or_default())).await
}

#[cfg(test)]
mod tests {
    use pgkeel_common::api::Privileges;

    use super::*;
    use crate::{postgres::session::testing::TestServer, released::FIRST};

    #[tokio::test]
    async fn a_released_table_tells_which_memberships_to_revoke() {
        let database = TestServer::new(17, "");
        let session = database.session().await;
        let roles =
            "create role staff; create role added; create role by_hand; create role report in role by_hand";
        session.run(roles).await.unwrap();
        session.run(&FIRST.text("memberships/table.sql")).await.unwrap();

        let member_of = vec!["added".into(), "staff".into()];
        let privileges = Some(Privileges { member_of, ..Privileges::default() });
        let report = Role { name: "report".into(), password: String::new(), privileges };
        let mut outcome = PassResult::default();
        sync(&session, &[report], &mut TrackedMemberships::default(), &mut outcome).await.unwrap();
        assert_eq!(outcome.problems, []);
        let held =
            "select roleid::regrole::text from pg_auth_members where member = 'report'::regrole order by 1";
        assert_eq!(session.texts(held).await.unwrap(), ["added", "by_hand", "staff"]);
        let noted = "select role from pgkeel.memberships where member = 'report' order by 1";
        assert_eq!(session.texts(noted).await.unwrap(), ["added", "staff"]);
    }
}
