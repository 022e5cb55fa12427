//! The Secrets. None has an owner, because credentials outlive their PgCluster as its volumes do.

use std::collections::BTreeMap;

use pgkeel_common::agent::{Config, keys};
use pgkeel_common::annotations::{FROM_SPEC, SecretEntries};
use pgkeel_common::api::SecretSettings;
use pgkeel_common::login::{CA_KEY, Field, KEYS, POOLER_KEYS, Service, Template};
use pgkeel_common::names::Names;
use serde_json::json;

use super::{Object, short_digest, string_map};
use crate::certificates::Certificates;
use crate::kind::Kind;
use crate::snapshot::ClusterSnapshot;

/// All that a client needs, but the password.
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub role: String,
    pub database: String,
    pub primary: Address,
    pub replica: Address,
    pub pooler: Option<Address>,
    pub authorities: String,
    /// The user's own keys.
    pub templates: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: i32,
}

/// A Secret without its data.
pub fn empty(snapshot: &ClusterSnapshot, name: &str) -> Object {
    Object::unowned(snapshot, Kind::Secret, name, json!({}))
}

/// Where the generated password of one of the spec's roles is kept.
pub fn role_secret(Names(cluster): Names, role: &str) -> String {
    let plain = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if role.chars().all(|c| plain(&c)) && !role.is_empty() {
        return format!("{cluster}-role-{role}");
    }
    // PostgreSQL allows names that Kubernetes does not. The digest keeps `a_b` apart from `A-B`.
    let stem: String = role.to_lowercase().chars().map(|c| if plain(&c) { c } else { '-' }).collect();
    format!("{cluster}-role-{stem}-{}", short_digest(role.into()))
}

/// A login Secret without its data.
pub fn login_secret(snapshot: &ClusterSnapshot, name: &str, settings: &SecretSettings) -> Object {
    let mut secret = empty(snapshot, name);
    for (map, entries) in [("labels", &settings.labels), ("annotations", &settings.annotations)] {
        for (key, value) in entries {
            secret.body["metadata"][map][key] = value.as_str().into();
        }
    }
    let entries = SecretEntries::of(settings);
    if entries.is_empty() { secret } else { secret.annotated(&FROM_SPEC, &entries) }
}

/// Without a pooler, the keys that name it are left out.
pub fn login_data(login: &Login, password: &str) -> BTreeMap<String, String> {
    let address = |service| match service {
        Service::Primary => Some(&login.primary),
        Service::Replica => Some(&login.replica),
        Service::Pooler => login.pooler.as_ref(),
    };
    let value = |field| match field {
        Field::Username => Some(login.role.clone()),
        Field::Password => Some(password.to_owned()),
        Field::Dbname => Some(login.database.clone()),
        Field::Host(service) => Some(address(service)?.host.clone()),
        Field::Port(service) => Some(address(service)?.port.to_string()),
    };
    let own = login.templates.iter().map(|(key, template)| (key.as_str(), template.as_str()));
    let fill =
        |(key, template): (&str, &str)| Some((key.to_owned(), Template::parse(template).ok()?.fill(value)?));
    let filled = own.chain(KEYS).chain(POOLER_KEYS).filter_map(fill);
    filled.chain([(CA_KEY.to_owned(), login.authorities.clone())]).collect()
}

/// The agents get their certificates, and never the CA's key.
pub fn agent_data(config: &Config, certificates: &Certificates) -> Option<BTreeMap<String, String>> {
    let (server, peer) = (certificates.server.as_ref()?, certificates.peer.as_ref()?);
    Some(string_map([
        (keys::CONFIG, &json!(config).to_string()),
        (keys::CA, &certificates.bundle()),
        (keys::SERVER_CERT, &server.certificate),
        (keys::SERVER_KEY, &server.key),
        (keys::PEER_CERT, &peer.certificate),
        (keys::PEER_KEY, &peer.key),
    ]))
}
