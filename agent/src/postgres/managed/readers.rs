//! A database's readers. They are the members of a group, and only the group has privileges. So one statement
//! revokes them all, and what a user has granted in SQL is never touched.

use std::collections::BTreeSet;

use pgkeel_common::{agent::READERS_PREFIX, api::Database, reason::Reason};

use super::PassResult;
use crate::postgres::session::{Session, identifier, literal};

const MAX_NAME_BYTES: usize = 63;

fn group_of(database: &str) -> String {
    let name = format!("{READERS_PREFIX}{database}");
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let suffix = format!("_{:08x}", crc32c::crc32c(database.as_bytes()));
    let fits = |(at, c): &(usize, char)| at + c.len_utf8() + suffix.len() <= MAX_NAME_BYTES;
    name.char_indices().take_while(fits).map(|(_, c)| c).chain(suffix.chars()).collect()
}

/// Leaves each group with exactly its database's readers, and so empties those that the spec no longer has.
/// An error if the catalog cannot be read at the moment.
pub async fn sync_groups(
    session: &Session,
    databases: &[Database],
    outcome: &mut PassResult,
) -> anyhow::Result<()> {
    let is_recent = session.value::<u32>("show server_version_num").await? >= 160_000;
    let is_group = format!("starts_with(g.rolname, '{READERS_PREFIX}')");
    let members = format!(
        "select g.rolname, pg_get_userbyid(member), pg_get_userbyid(grantor), admin_option \
         from pg_auth_members join pg_roles g on g.oid = roleid where {is_group}"
    );
    let wanted =
        databases.iter().flat_map(|it| it.readers.iter().map(|reader| (group_of(&it.name), reader.clone())));
    let (wanted, mut held): (BTreeSet<_>, _) = (wanted.collect(), BTreeSet::new());
    for row in session.rows(&members).await? {
        let (Some(group), Some(member), Some(grantor)) = (row.get(0), row.get(1), row.get::<String>(2))
        else {
            continue;
        };
        let pair: (String, String) = (group, member);
        if wanted.contains(&pair) && !row.is(3) {
            held.insert(pair);
            continue;
        }
        let by =
            if is_recent { format!("granted by {} cascade", identifier(&grantor)) } else { String::new() };
        let revoked =
            session.run(&format!("revoke {} from {} {by}", identifier(&pair.0), identifier(&pair.1))).await;
        outcome.note(Reason::DatabaseFailed, format!("revoke {:?} from role {:?}", pair.0, pair.1), revoked);
    }

    let groups =
        session.rows(&format!("select rolname, rolcanlogin from pg_roles g where {is_group}")).await?;
    // Also a role that inherits nothing else is to read. Before 16, it needs SET ROLE.
    let inherit = if is_recent { "with inherit true" } else { "" };
    for Database { name, readers, .. } in databases.iter().filter(|database| !database.readers.is_empty()) {
        let group = group_of(name);
        let verb = match groups.iter().find(|row| row.get::<String>(0).as_ref() == Some(&group)) {
            None => Some("create"),
            // Whoever can create roles may have taken the name first.
            Some(row) => row.is(1).then_some("alter"),
        };
        if let Some(verb) = verb {
            let result = session.run(&format!("{verb} role {} nologin", identifier(&group))).await;
            outcome.note(Reason::DatabaseFailed, format!("set up role {group:?}"), result);
        }
        for reader in readers.iter().filter(|&reader| !held.contains(&(group.clone(), reader.clone()))) {
            let result = session
                .run(&format!("grant {} to {} {inherit}", identifier(&group), identifier(reader)))
                .await;
            outcome.note(
                Reason::DatabaseFailed,
                format!("let role {reader:?} read database {name:?}"),
                result,
            );
        }
    }
    Ok(())
}

/// Gives the group what it lacks in the session's database. It changes the session's settings.
pub async fn grant(session: &Session, database: &str) -> anyhow::Result<()> {
    // Each grant commits by itself, and one that a crash loses is made again.
    let prepare = format!(
        "set pgkeel.readers = {}; set synchronous_commit = off; set lock_timeout = '50ms'; \
         set session_replication_role = replica",
        literal(&group_of(database))
    );
    session.run(&prepare).await?;
    session.run(include_str!("readers.sql")).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_at_the_end_get_groups_of_their_own() {
        let [a, b] = ["a", "b"].map(|end| group_of(&("é".repeat(31) + end)));
        assert!(a != b && a.len() <= MAX_NAME_BYTES, "{a} {b}");
        assert_eq!(group_of("sales"), "pgkeel_readers_sales");
    }
}
