//! The name by which a peer's PostgreSQL is verified.
//!
//! Every instance shows the same certificate, so a standby expects a name from the one that it shows itself. The CA
//! alone would prove nothing if it is a public one.

use std::time::SystemTime;

use pgkeel_common::agent::{Config, PEER_NAME};
use pgkeel_pki::Certificate;

use super::conninfo_value;

/// libpq reads a certificate's IP addresses from this major on.
const CHECKS_ADDRESSES: u32 = 15;

/// `host` and `sslmode`, for a connection string that has a `hostaddr`.
pub fn verification(cluster: &str, config: &Config, now: SystemTime) -> String {
    let name = match config.server_certificate.as_ref().filter(|users| users.is_usable(now)) {
        Some(users) => Certificate::from_pem(&users.chain).ok().and_then(|it| name(&it, config.major)),
        None => Some(cluster.to_owned()),
    };
    match name {
        Some(name) => format!("host={} sslmode=verify-full", conninfo_value(&name)),
        None => format!("host={PEER_NAME} sslmode=verify-ca"),
    }
}

/// The longest DNS name is the least likely to be in others' certificates too, as `localhost` is. libpq matches a
/// wildcard with itself, and reads the common name only if there is no name of the host's kind.
fn name(certificate: &Certificate, major: u32) -> Option<String> {
    let dns_name = certificate.dns_names.iter().max_by_key(|name| (name.len(), *name)).cloned();
    let address = certificate.addresses.first().filter(|_| major >= CHECKS_ADDRESSES);
    let name = dns_name.or(address.map(ToString::to_string)).or(certificate.common_name.clone());
    // A comma would make it a list of hosts.
    name.filter(|name| !name.is_empty() && !name.contains(','))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pgkeel_common::agent::ServerCertificate;
    use pgkeel_pki::Identity;

    use super::*;
    use crate::{
        postgres::{
            test_data::bin,
            tls_server::{TlsServer, authority, certificate, psql},
        },
        setup::example_config,
    };

    fn expecting(identity: &Identity, major: u32, after: Duration) -> String {
        let Identity { certificate: chain, key } = identity.clone();
        let now = SystemTime::now();
        let users = ServerCertificate {
            chain,
            key,
            authorities: String::new(),
            expires: now + Duration::from_secs(60),
        };
        verification(
            "shop",
            &Config { server_certificate: Some(users), major, ..example_config() },
            now + after,
        )
    }

    #[test]
    fn the_name_is_one_that_libpq_checks_in_the_certificate_that_is_shown() {
        let authority = authority();
        for (common_name, names, major, expected) in [
            ("cn", &["localhost", "db.example.com", "db"][..], 14, "db.example.com"),
            ("it's", &[], 14, r"it\'s"),
            ("cn", &["10.0.0.1"], 14, "cn"),
            ("cn", &["10.0.0.1"], 15, "10.0.0.1"),
        ] {
            let found = expecting(&certificate(&authority, common_name, names), major, Duration::ZERO);
            assert_eq!(found, format!("host='{expected}' sslmode=verify-full"));
        }
        let expired = expecting(&certificate(&authority, "cn", &[]), 17, Duration::from_secs(60));
        assert_eq!(expired, "host='shop' sslmode=verify-full");
        assert_eq!(verification("shop", &example_config(), SystemTime::now()), expired);
    }

    #[test]
    fn another_certificate_of_the_same_ca_is_refused() {
        let (authority, server) = (authority(), TlsServer::create(14));
        let shown = certificate(&authority, "cn", &["*.example.com"]);
        server.start_with_tls(&shown);
        server.write("ca.crt", &authority.certificate);
        let (dir, port) = (server.dir.path().display(), server.port);
        for major in [14, 18] {
            let connect = |ours: &Identity| {
                let rest =
                    format!("hostaddr=127.0.0.1 port={port} user=postgres sslrootcert={dir}/data/ca.crt");
                psql(&bin(major), &format!("{} {rest}", expecting(ours, major, Duration::ZERO)), "select 1")
            };
            assert_eq!(connect(&shown).unwrap(), "1");
            let refusal = connect(&certificate(&authority, "cn", &["db.example.org"])).unwrap_err();
            assert!(refusal.contains("does not match host name \"db.example.org\""), "{refusal}");
        }
    }
}
