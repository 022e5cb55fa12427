//! Checks a server certificate that someone else issued, before PostgreSQL has to start with it.
//!
//! It follows OpenSSL, which PostgreSQL and libpq use: a chain must reach a self-signed root, and the
//! self-signed or version 1 certificates that `openssl req` makes are fine. rustls differs on all three.

use std::time::SystemTime;

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::OID_PKCS1_SHA1WITHRSA;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

use crate::{Identity, split_bundle};

const LONGEST_CHAIN: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a certificate is missing, or is not valid PEM")]
    Unreadable,
    #[error("the key is not an unencrypted PEM key of RSA from 2048 bits, ECDSA or Ed25519")]
    Key,
    #[error("the key does not belong to the first certificate")]
    KeyMismatch,
    #[error("the certificate's extended key usage leaves out servers")]
    NotForServers,
    #[error("the certificate of {0:?} has expired, or is not valid yet")]
    OutOfDate(String),
    #[error("the certificate of {0:?} is signed with SHA-1")]
    WeakSignature(String),
    #[error("the chain reaches no root: the authority {0:?} that signed it is not given")]
    NoIssuer(String),
}

/// Everything is PEM, and holds nothing but certificates.
#[derive(Debug, PartialEq, Eq)]
pub struct Verified {
    /// The certificate, and the intermediates that lead to its root.
    pub chain: String,
    /// The given CAs, and the root if it was only in the chain.
    pub authorities: String,
    /// When the first certificate on the way to the root expires.
    pub expires: SystemTime,
}

pub fn verify(identity: &Identity, authorities: &str, now: SystemTime) -> Result<Verified, Error> {
    let (shown, mut trusted) = (split_bundle(&identity.certificate), split_bundle(authorities));
    if shown.is_empty() {
        return Err(Error::Unreadable);
    }
    let pems: Vec<_> = shown.iter().chain(&trusted).cloned().collect();
    let decode = |pem: &String| Some(parse_x509_pem(pem.as_bytes()).ok()?.1.contents);
    let encoded: Vec<_> = pems.iter().map(decode).collect::<Option<_>>().ok_or(Error::Unreadable)?;
    let parsed = encoded.iter().map(|der| Some(X509Certificate::from_der(der).ok()?.1));
    let all: Vec<_> = parsed.collect::<Option<_>>().ok_or(Error::Unreadable)?;

    check_leaf(&all[0], &identity.key)?;
    let path = path_to_root(&all, now)?;
    let root = &pems[path[path.len() - 1]];
    if !trusted.contains(root) {
        trusted.push(root.clone());
    }
    Ok(Verified {
        chain: path[..(path.len() - 1).max(1)].iter().map(|&at| pems[at].as_str()).collect(),
        authorities: trusted.concat(),
        expires: path.iter().map(|&at| not_after(&all[at])).min().unwrap_or(now),
    })
}

fn check_leaf(leaf: &X509Certificate, key: &str) -> Result<(), Error> {
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| Error::Key)?;
    let key = any_supported_type(&key).map_err(|_| Error::Key)?;
    if key.public_key().is_none_or(|public| public.as_ref() != leaf.public_key().raw) {
        return Err(Error::KeyMismatch);
    }
    match leaf.extended_key_usage() {
        Ok(Some(usage)) if !usage.value.server_auth => Err(Error::NotForServers),
        _ => Ok(()),
    }
}

/// Places in `all`, from its first certificate to a self-signed one.
fn path_to_root(all: &[X509Certificate], now: SystemTime) -> Result<Vec<usize>, Error> {
    let mut path = vec![0];
    loop {
        let last = &all[path[path.len() - 1]];
        if !is_current(last, now) {
            return Err(Error::OutOfDate(last.subject().to_string()));
        } else if signs(last, last) {
            return Ok(path);
        } else if last.signature_algorithm.algorithm == OID_PKCS1_SHA1WITHRSA {
            return Err(Error::WeakSignature(last.subject().to_string()));
        }
        let is_authority = |it: &X509Certificate| it.is_ca() || it.version().0 == 0 && signs(it, it);
        let issuers = (0..all.len()).filter(|&at| is_authority(&all[at]) && signs(&all[at], last));
        // A CA may be there twice: renewed, or signed by an older root as well as by itself.
        let issuer = issuers.max_by_key(|&at| (is_current(&all[at], now), signs(&all[at], &all[at])));
        let issuer = issuer.filter(|_| path.len() < LONGEST_CHAIN);
        path.push(issuer.ok_or_else(|| Error::NoIssuer(last.issuer().to_string()))?);
    }
}

fn signs(issuer: &X509Certificate, certificate: &X509Certificate) -> bool {
    issuer.subject() == certificate.issuer()
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

fn is_current(certificate: &X509Certificate, now: SystemTime) -> bool {
    (SystemTime::from(certificate.validity().not_before.to_datetime())..not_after(certificate)).contains(&now)
}

fn not_after(certificate: &X509Certificate) -> SystemTime {
    certificate.validity().not_after.to_datetime().into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

    use super::*;
    use crate::{Leaf, Usage};

    const DAY: Duration = Duration::from_secs(86_400);

    fn now() -> SystemTime {
        SystemTime::UNIX_EPOCH + 20_000 * DAY
    }

    fn root() -> Identity {
        Identity::new_ca("root", now(), 30 * DAY).unwrap()
    }

    fn intermediate(root: &Identity) -> Identity {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "middle");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer =
            Issuer::from_ca_cert_pem(&root.certificate, KeyPair::from_pem(&root.key).unwrap()).unwrap();
        Identity { certificate: params.signed_by(&key, &issuer).unwrap().pem(), key: key.serialize_pem() }
    }

    fn leaf(issuer: &Identity, usage: Usage) -> Identity {
        let leaf = Leaf { common_name: "db".into(), dns_names: vec!["db".into()], usage, lifetime: 90 * DAY };
        issuer.issue(&leaf, now()).unwrap()
    }

    #[test]
    fn a_chain_is_put_together_from_wherever_its_parts_are() {
        let root = root();
        let middle = intermediate(&root);
        let server = leaf(&middle, Usage::Server);
        let [first, second, last] = [&server, &middle, &root].map(|it| it.certificate.as_str());
        for (shown, given) in [
            ([first, second, ""], ["", last]),
            ([first, "", ""], [second, last]),
            ([first, last, second], ["", ""]),
        ] {
            let identity = Identity { certificate: shown.concat(), ..server.clone() };
            let verified = verify(&identity, &given.concat(), now()).unwrap();
            assert_eq!((verified.chain, verified.expires), ([first, second].concat(), now() + 30 * DAY));
            assert!(verified.authorities.ends_with(last));
        }
        assert_eq!(verify(&server, second, now()), Err(Error::NoIssuer("CN=root".into())));
    }

    #[test]
    fn a_self_signed_certificate_is_its_own_root() {
        let own = root();
        let verified = verify(&own, "", now()).unwrap();
        assert_eq!([&verified.chain, &verified.authorities], [&own.certificate; 2]);
    }

    #[test]
    fn what_postgresql_or_a_standby_would_refuse_is_an_error() {
        let (signer, other) = (root(), root());
        let good = leaf(&signer, Usage::Server);
        let fault = |identity: &Identity| verify(identity, &signer.certificate, now()).unwrap_err();
        assert_eq!(fault(&Identity { certificate: "banana".into(), ..good.clone() }), Error::Unreadable);
        assert_eq!(fault(&Identity { key: "banana".into(), ..good.clone() }), Error::Key);
        assert_eq!(fault(&Identity { key: other.key.clone(), ..good.clone() }), Error::KeyMismatch);
        assert_eq!(fault(&leaf(&signer, Usage::Client)), Error::NotForServers);
        assert_eq!(fault(&leaf(&other, Usage::Server)), Error::NoIssuer("CN=root".into()));
        assert_eq!(
            verify(&good, &signer.certificate, now() + 31 * DAY),
            Err(Error::OutOfDate("CN=root".into()))
        );
    }
}
