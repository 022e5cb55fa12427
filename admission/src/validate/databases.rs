//! Databases that a user asks for, with their extensions and readers.

use pgkeel_common::agent::{APP, MONITOR_ROLE, SUPERUSER};
use pgkeel_common::api::{Database, PgClusterSpec};
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, roles};

/// With the roles, they share one Secret, which may hold 1 MiB.
pub(super) const MAX_DATABASES: usize = 100;
const MAX_EXTENSIONS: usize = 50;
const MAX_READERS: usize = 100;

fn reservation(name: &str) -> Option<&'static str> {
    match name {
        "template0" | "template1" => Some("new databases are copied from it"),
        _ if name.starts_with("pgkeel_") => Some("names that start with pgkeel_ are pgkeel's"),
        _ => None,
    }
}

pub(super) fn each(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    verdict.at_most(MAX_DATABASES, "spec.databases", spec.databases.len());
    for (index, database) in spec.databases.iter().enumerate() {
        let field = format!("spec.databases[{index}]");
        if let Some(reason) = reservation(&database.name) {
            let message = format!("{} is reserved: {reason}. Choose another name.", quoted(&database.name));
            verdict.add(Rule::DatabaseReserved, format!("{field}.name"), message);
        }
        verdict.sql_name(Rule::DatabaseName, format!("{field}.name"), &database.name, "a database");
        if database.name == SUPERUSER && database.owner.as_ref().is_some_and(|owner| owner != SUPERUSER) {
            let message = "cannot be given away: pgkeel works in the database postgres. Remove the owner, or use another database.";
            verdict.add(Rule::DatabaseReserved, format!("{field}.owner"), message);
        }
        if let Some(owner) = &database.owner
            && verdict.sql_name(Rule::RoleName, format!("{field}.owner"), owner, "a role")
            && !is_created(spec, owner)
        {
            let message =
                format!("{} is not in spec.roles. The database waits until that role exists.", quoted(owner));
            verdict.add(Rule::OwnerUnlisted, format!("{field}.owner"), message);
        }
        extensions(&format!("{field}.extensions"), database, verdict);
        readers(&format!("{field}.readers"), &database.readers, spec, verdict);
    }
    verdict.unique("spec.databases", "name", spec.databases.iter().map(|database| &database.name));
}

fn is_created(spec: &PgClusterSpec, role: &str) -> bool {
    let is_monitor = role == MONITOR_ROLE && !spec.monitoring.queries.is_empty();
    is_monitor || [APP, SUPERUSER].contains(&role) || spec.roles.iter().any(|listed| listed.name == role)
}

fn readers(list: &str, readers: &[String], spec: &PgClusterSpec, verdict: &mut Verdict) {
    verdict.at_most(MAX_READERS, list, readers.len());
    for (index, reader) in readers.iter().enumerate().take(MAX_READERS) {
        let field = format!("{list}[{index}]");
        if let Some(reason) = roles::reservation(reader).filter(|_| reader != MONITOR_ROLE) {
            let message = format!("{} cannot be a reader: {reason}. Remove it.", quoted(reader));
            verdict.add(Rule::RoleInvalid, field, message);
        } else if verdict.sql_name(Rule::RoleName, field.clone(), reader, "a role")
            && !is_created(spec, reader)
        {
            let message =
                format!("{} is not in spec.roles. Ready waits until that role exists.", quoted(reader));
            verdict.add(Rule::OwnerUnlisted, field, message);
        }
    }
}

fn extensions(list: &str, Database { extensions, .. }: &Database, verdict: &mut Verdict) {
    verdict.at_most(MAX_EXTENSIONS, list, extensions.len());
    for (index, extension) in extensions.iter().enumerate() {
        for (key, name, what) in [
            ("name", Some(&extension.name), "an extension"),
            ("version", extension.version.as_ref(), "a version"),
            ("schema", extension.schema.as_ref(), "a schema"),
        ] {
            if let Some(name) = name {
                verdict.sql_name(Rule::ExtensionInvalid, format!("{list}[{index}].{key}"), name, what);
            }
        }
    }
    verdict.unique(list, "name", extensions.iter().map(|extension| &extension.name));
}
