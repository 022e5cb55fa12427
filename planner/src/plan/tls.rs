//! A user's own server certificate. Agents get only one that PostgreSQL can start with and standbys can verify.

use std::time::SystemTime;

use pgkeel_common::agent::ServerCertificate;
use pgkeel_common::api::Tls;
use pgkeel_pki::Identity;
use pgkeel_pki::chain::{self, Error, Verified};

use super::{Plan, Wait};
use crate::kind::Kind;
use crate::snapshot::{ClusterSnapshot, secret_text};

/// While the Secret is missing or faulty, the last good certificate stays until it expires.
pub fn decide(
    snapshot: &ClusterSnapshot,
    tls: &Tls,
    now: SystemTime,
    plan: &mut Plan,
) -> Option<ServerCertificate> {
    let secret = &tls.server_secret_ref.as_ref()?.name;
    match read(snapshot, secret, tls, now) {
        Ok(certificate) => Some(certificate),
        Err(fault) => {
            let last = snapshot.config().and_then(|config| config.server_certificate);
            let last = last.filter(|last| last.is_usable(now));
            plan.waits.push(Wait::Certificate { secret: secret.clone(), fault, has_earlier: last.is_some() });
            last
        }
    }
}

fn read(
    snapshot: &ClusterSnapshot,
    secret: &str,
    tls: &Tls,
    now: SystemTime,
) -> Result<ServerCertificate, String> {
    let text = |name: &str, key: &str| {
        let found =
            snapshot.object(Kind::Secret, name).ok_or(format!("Secret {name} does not exist. Create it"))?;
        secret_text(found, key).ok_or(format!("Secret {name} has no PEM in the key {key}. Add it"))
    };
    let identity = Identity { certificate: text(secret, "tls.crt")?, key: text(secret, "tls.key")? };
    let authorities = match &tls.ca_secret_ref {
        Some(reference) => text(&reference.name, reference.key())?,
        None => text(secret, "ca.crt").unwrap_or_default(),
    };
    let Verified { chain, authorities, expires } =
        chain::verify(&identity, &authorities, now).map_err(|error| match error {
            Error::NoIssuer(_) => {
                format!("{error}. Add it to the key ca.crt, or through spec.tls.caSecretRef")
            }
            _ => format!("{error}. Correct the Secret"),
        })?;
    Ok(ServerCertificate { chain, key: identity.key, authorities, expires })
}
