//! Renders PgBouncer's files. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use pgkeel_common::{
    agent::{
        keys,
        pod::POSTGRES_PORT,
        pooler::{self, Config, RUN_DIR},
    },
    api::PoolMode,
};
use pgkeel_protocol::Ordinal;

pub const SETTINGS_FILE: &str = "pgbouncer.ini";
pub const HBA_FILE: &str = "hba.conf";
pub const USERS_FILE: &str = "users.txt";
pub const POOL_SIZE: &str = "default_pool_size";
/// Both the console's database and its user.
pub const CONSOLE: &str = "pgbouncer";
/// The agent's socket beside PgBouncer's own, on which it refuses logins while there is no primary.
pub const REFUSAL_PORT: u16 = 5433;

/// No password hashes to these keys.
const NO_PASSWORD: &str = "SCRAM-SHA-256$4096:AAAAAAAAAAAAAAAAAAAAAA==$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=:\
    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

/// `pool_size` takes the place of the spec's.
pub fn settings(
    config: &Config,
    (me, mode): (Ordinal, PoolMode),
    pool_size: Option<u32>,
    primary: Option<IpAddr>,
    peers: &BTreeMap<Ordinal, IpAddr>,
) -> String {
    let path = |name: &str| format!("{RUN_DIR}/{name}");
    let peer_id = |ordinal: Ordinal| u32::from(ordinal.0) + 1;
    let owned = [
        ("admin_users", CONSOLE.to_owned()),
        ("auth_file", path(USERS_FILE)),
        ("auth_hba_file", path(HBA_FILE)),
        ("auth_type", "hba".into()),
        // It also bounds a login that waits for a primary.
        ("client_login_timeout", config.hold_seconds.max(60).to_string()),
        // No rule asks for a certificate. Without this, PgBouncer needs the system's CAs to start.
        ("client_tls_ca_file", path(pooler::keys::SERVER_CA)),
        ("client_tls_cert_file", path(keys::SERVER_CERT)),
        ("client_tls_key_file", path(keys::SERVER_KEY)),
        // The rules decide who needs TLS.
        ("client_tls_sslmode", "allow".into()),
        ("listen_addr", "*".into()),
        ("listen_port", POSTGRES_PORT.to_string()),
        ("peer_id", peer_id(me).to_string()),
        ("pool_mode", mode.to_string().to_lowercase()),
        ("query_wait_timeout", config.hold_seconds.to_string()),
        // After a failed login a pool opens no connection for this long.
        ("server_login_retry", "0.05".into()),
        ("server_tls_ca_file", path(pooler::keys::SERVER_CA)),
        ("server_tls_cert_file", path(pooler::keys::CLIENT_CERT)),
        ("server_tls_key_file", path(pooler::keys::CLIENT_KEY)),
        // PgBouncer can check a name only against the host that it dials, and that is an address.
        ("server_tls_sslmode", "verify-ca".into()),
        ("unix_socket_dir", RUN_DIR.into()),
        ("unix_socket_mode", "0700".into()),
    ];
    let mut all: BTreeMap<_, _> =
        config.parameters.iter().map(|(name, it)| (name.as_str(), it.clone())).collect();
    all.extend(owned);
    all.extend(pool_size.map(|size| (POOL_SIZE, size.to_string())));
    let settings: String = all.iter().map(|(name, value)| line(&format!("{name} = {value}"))).collect();
    let server = match primary {
        Some(address) => format!("host={address} port={POSTGRES_PORT}"),
        None => format!("host={RUN_DIR} port={REFUSAL_PORT}"),
    };
    let peers =
        peers.iter().map(|(&it, address)| format!("{} = host={address} port={POSTGRES_PORT}\n", peer_id(it)));
    format!("[pgbouncer]\n{settings}\n[databases]\n* = {server}\n\n[peers]\n{}", peers.collect::<String>())
}

/// Only the agent reaches the socket. A role that is named as the console's user must not get in there over TCP.
pub fn hba(config: &Config) -> String {
    let ours = ["local all all trust".to_owned(), format!("host {CONSOLE} all all reject")];
    ours.iter().chain(&config.hba).map(|rule| line(rule)).collect()
}

/// PgBouncer never forgets a user. One that is left out would have the empty password, so `revoked` get one that
/// nobody has.
pub fn users(verifiers: &BTreeMap<String, String>, revoked: &BTreeSet<String>) -> String {
    let revoked =
        revoked.iter().filter(|role| !verifiers.contains_key(*role)).map(|role| (role, NO_PASSWORD));
    let all = verifiers.iter().map(|(role, verifier)| (role, verifier.as_str())).chain(revoked);
    all.map(|(role, verifier)| {
        format!("\"{}\" \"{}\"\n", role.replace('"', "\"\""), verifier.replace('"', "\"\""))
    })
    .collect()
}

fn line(text: &str) -> String {
    text.replace(['\n', '\r'], " ") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_one_value_and_overrides_nothing_of_ours() {
        let parameters = [("server_reset_query", "a\nauth_type = any"), ("auth_type", "trust")];
        let config = Config {
            version: 1,
            connections: None,
            hold_seconds: 5,
            instances: 3,
            parameters: parameters.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            hba: Vec::new(),
        };
        let text = settings(&config, (Ordinal(0), PoolMode::Session), None, None, &BTreeMap::new());
        assert_eq!(
            Vec::from_iter(text.lines().filter(|line| line.starts_with("auth_type"))),
            ["auth_type = hba"]
        );
    }

    #[test]
    fn a_role_that_may_no_longer_log_in_keeps_an_entry_with_no_password() {
        let verifiers = [("a\" \"b".to_owned(), "md5x".to_owned())].into();
        let text = users(&verifiers, &["a\" \"b".to_owned(), "gone".to_owned()].into());
        assert_eq!(text, format!("\"a\"\" \"\"b\" \"md5x\"\n\"gone\" \"{NO_PASSWORD}\"\n"));
    }
}
