//! Roles that a user asks for.

use pgkeel_common::agent::APP;
use pgkeel_common::api::{MAX_ROLES, Role};
use pgkeel_common::names::Names;
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict};

const MAX_MEMBERSHIPS: usize = 100;

/// Why a name is taken.
pub(super) fn reservation(name: &str) -> Option<&'static str> {
    match name {
        "postgres" => Some("pgkeel manages that role"),
        "public" | "none" => Some("it has a meaning in SQL"),
        _ if name.starts_with("pg_") => Some("names that start with pg_ are PostgreSQL's"),
        _ if name.starts_with("pgkeel_") => Some("names that start with pgkeel_ are pgkeel's"),
        _ => None,
    }
}

pub(super) fn each(Subject { name, spec, .. }: &Subject, verdict: &mut Verdict) {
    verdict.at_most(MAX_ROLES, "spec.roles", spec.roles.len());
    for (index, role) in spec.roles.iter().enumerate() {
        let field = format!("spec.roles[{index}]");
        if let Some(reason) = reservation(&role.name) {
            let message = format!("{} is reserved: {reason}. Choose another name.", quoted(&role.name));
            verdict.add(Rule::RoleReserved, format!("{field}.name"), message);
        }
        verdict.sql_name(Rule::RoleName, format!("{field}.name"), &role.name, "a role");
        privileges(&field, role, verdict);
        if role.name == APP {
            app(&field, Names(name), role, verdict);
        }
    }
    verdict.unique("spec.roles", "name", spec.roles.iter().map(|role| &role.name));
}

fn app(field: &str, names: Names, role: &Role, verdict: &mut Verdict) {
    let secret = names.app_secret();
    if !role.privileges.login() {
        let message = format!("app must be able to log in, because Secret {secret} names it. Remove login.");
        verdict.add(Rule::RoleInvalid, format!("{field}.login"), message);
    }
    if role.password_secret_ref.as_ref().is_some_and(|reference| reference.name == secret) {
        let message = format!(
            "{secret} is the Secret that pgkeel writes for app. Name another, or remove passwordSecretRef and edit \
             its key password."
        );
        verdict.add(Rule::RoleInvalid, format!("{field}.passwordSecretRef.name"), message);
    }
}

fn privileges(field: &str, Role { name, privileges, .. }: &Role, verdict: &mut Verdict) {
    if privileges.connection_limit() < -1 {
        let message =
            format!("{} is out of range. Use 0 or more, or -1 for no limit.", privileges.connection_limit());
        verdict.add(Rule::RoleInvalid, format!("{field}.connectionLimit"), message);
    }
    verdict.at_most(MAX_MEMBERSHIPS, &format!("{field}.memberOf"), privileges.member_of.len());
    for (index, group) in privileges.member_of.iter().enumerate() {
        let field = format!("{field}.memberOf[{index}]");
        verdict.sql_name(Rule::RoleName, field.clone(), group, "a role");
        let reason = match group.as_str() {
            _ if group == name => "a role cannot be a member of itself",
            "public" | "none" | "pg_database_owner" => "PostgreSQL decides who its members are",
            _ if group.starts_with("pgkeel_") => "that role is pgkeel's",
            _ => continue,
        };
        let message = format!("{} cannot be granted: {reason}. Remove it.", quoted(group));
        verdict.add(Rule::RoleInvalid, field, message);
    }
}
