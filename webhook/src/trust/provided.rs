//! A certificate that cert-manager or the user put in a Secret. No I/O.

use std::collections::BTreeMap;
use std::time::SystemTime;

use pgkeel_pki::{self as pki, Certificate, Identity};

use super::Credential;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it does not exist, or lacks {0}")]
    Missing(&'static str),
    #[error(transparent)]
    Read(#[from] pki::Error),
    #[error("its certificate is not for {0}")]
    Name(String),
    #[error("its certificate has expired, or is not valid yet")]
    Time,
    #[error("nothing in its ca.crt signed its tls.crt")]
    Chain,
}

/// Refuses a certificate that the API server would, so that the last good one stays in use.
pub(super) fn read(
    data: &BTreeMap<String, String>,
    dns_name: &str,
    now: SystemTime,
) -> Result<Credential, Error> {
    let entry = |key| data.get(key).filter(|text| !text.is_empty()).cloned().ok_or(Error::Missing(key));
    let identity = Identity { certificate: entry("tls.crt")?, key: entry("tls.key")? };
    // Unlike `inspect`, this takes a key in any of the forms that cert-manager and OpenSSL write.
    pgkeel_platform::tls::certified_key(&identity).map_err(|_| pki::Error::KeyMismatch)?;
    let leaf = Certificate::from_pem(&identity.certificate)?;
    let wildcard = dns_name.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    if !leaf.dns_names.iter().any(|name| name == dns_name || Some(name) == wildcard.as_ref()) {
        return Err(Error::Name(dns_name.to_owned()));
    }
    if !leaf.is_valid_at(now) {
        return Err(Error::Time);
    }

    let chain = pki::split_bundle(&identity.certificate);
    let anchors = match entry("ca.crt") {
        Ok(bundle) => pki::split_bundle(&bundle),
        Err(_) => chain.last().cloned().into_iter().collect(),
    };
    let parse =
        |all: &[String]| all.iter().map(|pem| Certificate::from_pem(pem)).collect::<Result<Vec<_>, _>>();
    let (links, roots) = (parse(&chain)?, parse(&anchors)?);
    if !links.iter().any(|link| roots.iter().any(|root| link == root || link.is_signed_by(root))) {
        return Err(Error::Chain);
    }
    Ok(Credential { identity, anchors })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pgkeel_pki::{Leaf, Usage};

    use super::*;

    #[test]
    fn only_a_certificate_that_the_api_server_would_take_is_used() {
        let (now, lifetime, name) = (SystemTime::now(), Duration::from_secs(3600), "hook.system.svc");
        let [authority, stranger] = [(); 2].map(|()| Identity::new_ca("test", now, lifetime).unwrap());
        let leaf =
            Leaf { common_name: "hook".into(), dns_names: vec![name.into()], usage: Usage::Server, lifetime };
        let leaf = authority.issue(&leaf, now).unwrap();
        let with = |key: &str, value: &str| {
            let good =
                [("tls.crt", &*leaf.certificate), ("tls.key", &leaf.key), ("ca.crt", &authority.certificate)];
            good.into_iter()
                .chain([(key, value)])
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect()
        };
        let good = with("other", "");

        assert_eq!(read(&good, name, now).unwrap().anchors, [authority.certificate.as_str()]);
        assert_eq!(read(&with("ca.crt", ""), name, now).unwrap().anchors, [leaf.certificate.as_str()]);
        assert!(matches!(read(&good, "other.system.svc", now), Err(Error::Name(_))));
        assert!(matches!(read(&good, name, now + 2 * lifetime), Err(Error::Time)));
        assert!(matches!(read(&with("ca.crt", &stranger.certificate), name, now), Err(Error::Chain)));
        assert!(matches!(read(&with("tls.key", &stranger.key), name, now), Err(Error::Read(_))));
        assert!(matches!(read(&with("tls.key", ""), name, now), Err(Error::Missing("tls.key"))));
    }
}
