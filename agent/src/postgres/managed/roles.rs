//! Roles, with their passwords and attributes.

use std::collections::BTreeMap;

use pgkeel_common::{
    agent::{Correction, CorrectionKind, Role, SUPERUSER},
    reason::Reason,
};
use pgkeel_platform::scram;
use postgres_protocol::password::scram_sha_256;
use tokio::task::spawn_blocking;

use super::PassResult;
use crate::postgres::session::{Row, Session, identifier, literal};

/// A role chooses its own verifier, and could keep a CPU busy for hours. Such a one is replaced.
const MAX_SCRAM_ITERATIONS: u32 = 100_000;
const SWITCHES: [&str; 7] =
    ["login", "superuser", "createdb", "createrole", "inherit", "replication", "bypassrls"];
/// The switches come first, in their order.
const CATALOG: &str = "select rolcanlogin, rolsuper, rolcreatedb, rolcreaterole, rolinherit, rolreplication, \
    rolbypassrls, rolconnlimit, rolvaliduntil < 'infinity', rolpassword, rolname from pg_authid";

/// A role in the catalog.
#[derive(Default)]
struct CatalogRole {
    switches: [bool; 7],
    connection_limit: i32,
    expires: bool,
    verifier: String,
}

impl CatalogRole {
    fn of(row: &Row) -> Option<(String, Self)> {
        let (switches, verifier) =
            (std::array::from_fn(|column| row.is(column)), row.get(9).unwrap_or_default());
        Some((row.get(10)?, Self { switches, connection_limit: row.get(7)?, expires: row.is(8), verifier }))
    }
}

/// Each role's entry and verifier when it last agreed with the catalog. It spares us hashing the password again.
#[derive(Default)]
pub struct Roles(BTreeMap<String, (Role, String)>);

impl Roles {
    /// An error if the catalog cannot be read at the moment.
    pub async fn sync(
        &mut self,
        session: &Session,
        roles: &[Role],
        outcome: &mut PassResult,
    ) -> anyhow::Result<()> {
        let catalog: BTreeMap<_, _> =
            session.rows(CATALOG).await?.iter().filter_map(CatalogRole::of).collect();
        self.0.retain(|_, (agreed, _)| roles.contains(agreed));
        let mut changed_in_sql = Vec::new();
        for role in roles {
            let had_agreed = self.0.contains_key(&role.name);
            let result = self.sync_one(session, role, catalog.get(&role.name)).await;
            if had_agreed && let Ok(changes @ [_, ..]) = result.as_deref() {
                changed_in_sql.push(format!("{:?} ({})", role.name, changes.join(", ")));
            }
            outcome.note(Reason::RoleFailed, format!("set up role {:?}", role.name), result.map(drop));
        }
        if !changed_in_sql.is_empty() {
            let message = format!(
                "Roles were changed in SQL. Change the spec or a password's Secret instead. Put back: {}.",
                changed_in_sql.join(", ")
            );
            outcome.corrections.push(Correction::now(CorrectionKind::RoleRestored, &message));
        }
        Ok(())
    }

    /// Returns what it has changed.
    async fn sync_one(
        &mut self,
        session: &Session,
        role: &Role,
        present: Option<&CatalogRole>,
    ) -> anyhow::Result<Vec<String>> {
        let stored = present.map(|present| present.verifier.clone()).unwrap_or_default();
        let is_known = self.0.get(&role.name).is_some_and(|(_, verifier)| *verifier == stored);
        let verifier = if is_known || role.password.is_empty() {
            stored.clone()
        } else {
            let (password, stored) = (role.password.clone(), stored.clone());
            let keep_or_make = move || {
                if scram::matches(&password, &stored, MAX_SCRAM_ITERATIONS) {
                    stored
                } else {
                    scram_sha_256(password.as_bytes())
                }
            };
            spawn_blocking(keep_or_make).await?
        };
        let mut changes = differences(role, present);
        let mut options = changes.join(" ");
        if verifier != stored {
            // Only the verifier is sent, so the password is in no statement.
            options += &format!(" password {}", literal(&verifier));
            changes.push("password".into());
        }
        if !changes.is_empty() {
            let verb = if present.is_some() { "alter" } else { "create" };
            session.run(&format!("{verb} role {} {options}", identifier(&role.name))).await?;
        }
        self.0.insert(role.name.clone(), (role.clone(), verifier));
        Ok(if present.is_some() { changes } else { vec!["created again".into()] })
    }
}

/// The options of `ALTER ROLE` that lead from the attributes that are `present` to those of the spec.
fn differences(role: &Role, present: Option<&CatalogRole>) -> Vec<String> {
    let wanted: &[bool] = match &role.privileges {
        Some(it) => &[
            it.login(),
            it.superuser,
            it.createdb,
            it.createrole,
            it.inherit(),
            it.replication,
            it.bypassrls,
        ],
        // The source of a promoted standby cluster may have had no such superuser.
        None if role.name == SUPERUSER => &[true, true],
        None => &[true],
    };
    let switches =
        wanted.iter().enumerate().filter(|&(at, &on)| present.is_none_or(|it| it.switches[at] != on));
    let mut options: Vec<_> =
        switches.map(|(at, &on)| format!("{}{}", if on { "" } else { "no" }, SWITCHES[at])).collect();
    let limit = role.privileges.as_ref().map(|privileges| privileges.connection_limit());
    let limit = limit.filter(|&limit| present.is_none_or(|present| present.connection_limit != limit));
    options.extend(limit.map(|limit| format!("connection limit {limit}")));
    // An upgrade's check logs in with this password.
    if role.name == SUPERUSER && present.is_some_and(|present| present.expires) {
        options.push("valid until 'infinity'".into());
    }
    options
}
