//! The Secrets. None has an owner, because credentials outlive their PgCluster as its volumes do.

use std::collections::BTreeMap;

use pgkeel_common::agent::{Config, keys};
use pgkeel_common::names::Names;
use serde_json::json;

use super::{Object, short_digest, string_map};
use crate::certificates::Certificates;
use crate::kind::Kind;
use crate::snapshot::ClusterSnapshot;

pub const PASSWORD_KEY: &str = "password";
pub const POOLER_KEYS: [&str; 3] = ["pooler-host", "pooler-uri", "pooler-jdbc-uri"];

/// All that a client needs, but the password.
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub role: String,
    pub host: String,
    pub port: i32,
    /// The pooler's host and port.
    pub pooler: Option<(String, i32)>,
    pub database: String,
    pub authorities: String,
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

pub fn login_data(
    Login { role, host, port, pooler, database, authorities }: &Login,
    password: &str,
) -> BTreeMap<String, String> {
    let [user, secret, path] = [role, password, database].map(escape);
    let uri = format!(
        "postgresql://{user}:{secret}@{host}:{port}/{path}?sslmode=require&connect_timeout=2&target_session_attrs=read-write",
    );
    let port = port.to_string();
    let mut data = string_map([
        ("username", role),
        (PASSWORD_KEY, password),
        ("host", host),
        ("port", &port),
        ("dbname", database),
        ("uri", &uri),
        ("ca.crt", authorities),
    ]);
    if let Some((host, port)) = pooler {
        // No timeout, because a login waits out a hold too.
        let uri = format!("postgresql://{user}:{secret}@{host}:{port}/{path}?sslmode=require");
        let jdbc =
            format!("jdbc:postgresql://{host}:{port}/{path}?user={user}&password={secret}&sslmode=require");
        data.extend(POOLER_KEYS.map(str::to_owned).into_iter().zip([host.clone(), uri, jdbc]));
    }
    data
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

fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
