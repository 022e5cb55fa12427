//! Certificates and passwords. Each is made once, stored in a Secret of its own, and copied from there.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use pgkeel_common::agent::{APP, RemovedRole, Role, SUPERUSER, ServerCertificate};
use pgkeel_common::api::{self, PasswordSecretRef, PgClusterSpec};
use pgkeel_common::login::PASSWORD_KEY;

use super::login_secrets::{LoginSecrets, database_of};
use super::{Action, Plan, Wait, objects, tls};
use crate::certificates::{Certificates, WantedCertificates};
use crate::event::Event;
use crate::kind::Kind;
use crate::render::{secrets, services};
use crate::settings::Settings;
use crate::snapshot::{ClusterSnapshot, secret_text};

/// As many as a spec can list, so that no edit is too large.
const REMOVED_ROLES_KEPT: usize = 500;

pub struct Credentials {
    pub certificates: Certificates,
    pub server_certificate: Option<ServerCertificate>,
    pub roles: Vec<Role>,
    pub removed_roles: Vec<RemovedRole>,
}

/// `None` until the agents can be given all that they need to start.
pub fn decide(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    settings: &Settings,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<Credentials> {
    let names = snapshot.names();
    let certificates = certificates(snapshot, spec, settings, now, plan);
    let server_certificate = tls::decide(snapshot, &spec.tls, now.into(), plan);
    // Both, so that clients go on if the server has to fall back on the cluster's own certificate.
    let theirs = server_certificate.as_ref().map_or("", |certificate| &certificate.authorities);
    let authorities =
        certificates.as_ref().map(|ours| format!("{theirs}{}", ours.bundle())).unwrap_or_default();
    let known = snapshot.config().map(|config| config.roles).unwrap_or_default();
    let known = |name: &str| {
        let role = known.iter().find(|role| role.name == name && !role.password.is_empty())?;
        Some(role.password.clone())
    };
    let logins = LoginSecrets { snapshot, spec, authorities };
    let publish = |role: &str, database: &str, secret: String, given: Option<String>, plan: &mut Plan| {
        // A deleted Secret comes back with the password that clients still hold.
        let password = given.or_else(|| snapshot.secret(&secret, PASSWORD_KEY)).or_else(|| known(role));
        logins.publish(&secret, role, database, password.as_deref(), plan);
        password
    };

    let superuser = publish(SUPERUSER, SUPERUSER, names.superuser_secret(), None, plan);
    let listed = spec.roles.iter().find(|role| role.name == APP);
    let given = listed.and_then(|app| referenced(snapshot, APP, app.password_secret_ref.as_ref()?, plan));
    let app = publish(APP, APP, names.app_secret(), given, plan);
    let mut roles = Vec::new();
    for api::Role { name, password_secret_ref, privileges } in spec.roles.iter().filter(|it| it.name != APP) {
        let password = match password_secret_ref {
            Some(reference) => referenced(snapshot, name, reference, plan).or_else(|| known(name)),
            None if privileges.login() => {
                publish(name, database_of(spec, name), secrets::role_secret(names, name), None, plan)
            }
            None => None,
        };
        // A role that waits for its password is made without one, so that what it owns need not wait.
        let password = password.unwrap_or_default();
        roles.push(Role { name: name.clone(), password, privileges: Some(privileges.clone()) });
    }
    let built_in = [
        Role { name: SUPERUSER.into(), password: superuser?, privileges: None },
        Role { name: APP.into(), password: app?, privileges: listed.map(|app| app.privileges.clone()) },
    ];
    roles.splice(0..0, built_in);
    let removed_roles = removed_roles(snapshot, spec);
    Some(Credentials { certificates: certificates?, server_certificate, roles, removed_roles })
}

/// The roles that have left the spec, newest first. The agents' Secret remembers them, for a primary that is down
/// during the edit, or that has lost the lock in a failover.
fn removed_roles(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Vec<RemovedRole> {
    let (told, earlier) =
        snapshot.config().map(|config| (config.roles, config.removed_roles)).unwrap_or_default();
    let told = told.into_iter().filter(|role| role.privileges.is_some()).map(|role| role.name);
    // That Secret may have been deleted.
    let accepted = snapshot.accepted_spec().into_iter().flat_map(|spec| spec.roles).map(|role| role.name);
    let metadata = &snapshot.cluster.metadata;
    let removal =
        format!("{}/{}", metadata.uid.as_deref().unwrap_or_default(), metadata.generation.unwrap_or(0));
    let is_new = |name: &String| earlier.iter().all(|role| role.name != *name);
    let new: BTreeSet<_> = told.chain(accepted).filter(is_new).collect();
    let all = new.into_iter().map(|name| RemovedRole { name, removal: removal.clone() }).chain(earlier);
    all.filter(|removed| spec.roles.iter().all(|role| role.name != removed.name))
        .take(REMOVED_ROLES_KEPT)
        .collect()
}

fn referenced(
    snapshot: &ClusterSnapshot,
    role: &str,
    reference: &PasswordSecretRef,
    plan: &mut Plan,
) -> Option<String> {
    let (secret, key) = (&reference.name, reference.key());
    let password = snapshot.object(Kind::Secret, secret).and_then(|found| secret_text(found, key));
    if password.is_none() {
        plan.waits.push(Wait::Password {
            role: role.to_owned(),
            secret: secret.clone(),
            key: key.to_owned(),
        });
    }
    password
}

fn certificates(
    snapshot: &ClusterSnapshot,
    spec: &PgClusterSpec,
    settings: &Settings,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<Certificates> {
    let secret = secrets::empty(snapshot, &snapshot.names().ca_secret());
    let live = objects::writable(snapshot, &secret, plan)?;
    let current = Certificates::of(snapshot);
    let pooler = spec.pooler.is_some();
    let wanted = WantedCertificates {
        server_names: services::dns_names(snapshot, pooler, &settings.cluster_domain),
        pooler,
    };
    if !current.need_renewal(&wanted, now.into()) {
        return Some(current);
    }
    let version = live.and_then(|live| live.metadata.resource_version.as_deref());
    let event = version.map(|version| {
        Event::normal(
            "CertificatesRenewed",
            format!("Renewed the certificates in Secret {}.", secret.name),
            version,
        )
    });
    plan.push(
        Action::RenewCertificates { secret: secret.at_version(version), current: current.into(), wanted },
        event,
    );
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixture::Sim;

    #[test]
    fn the_agents_are_told_of_a_removed_role_until_it_returns() {
        let mut sim = Sim::healthy(json!({"roles": [{"name": "a"}, {"name": "b"}]}));
        let mut removed_after = |roles| {
            sim.edit(json!({"roles": roles}));
            sim.converge();
            sim.snapshot.config().unwrap().removed_roles
        };
        let first = removed_after(json!([{"name": "b"}]));
        assert_eq!(Vec::from_iter(first.iter().map(|role| role.name.as_str())), ["a"]);
        assert_eq!(removed_after(json!([{"name": "b"}, {"name": "c"}])), first);
        assert_eq!(removed_after(json!([{"name": "a"}, {"name": "b"}, {"name": "c"}])), []);
        let again = removed_after(json!([{"name": "b"}, {"name": "c"}]));
        assert!(again[0].name == "a" && again[0].removal != first[0].removal, "{again:?}");
    }
}
