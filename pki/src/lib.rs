//! A small CA on ECDSA P-256. PEM goes in and out, and callers pass the time.

pub mod chain;

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

/// Certificates start this long before they are made, for peers whose clocks are behind.
pub const BACKDATE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the certificate: {0}")]
    ReadCertificate(String),
    #[error("cannot read the private key: {0}")]
    ReadKey(#[source] rcgen::Error),
    #[error("the private key does not belong to the certificate")]
    KeyMismatch,
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

/// A certificate and its private key, both in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
    ServerAndClient,
}

/// What a leaf certificate should say.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub common_name: String,
    pub dns_names: Vec<String>,
    pub usage: Usage,
    pub lifetime: Duration,
}

impl Identity {
    /// A new self-signed CA, which may sign leaves only.
    pub fn new_ca(common_name: &str, now: SystemTime, lifetime: Duration) -> Result<Self, Error> {
        let mut params = params(common_name, Vec::new(), now, lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Signs a leaf with a new key. `self` must be a CA.
    pub fn issue(&self, leaf: &Leaf, now: SystemTime) -> Result<Self, Error> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        self.inspect()?;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, self.key_pair()?)?;
        let mut params = params(&leaf.common_name, leaf.dns_names.clone(), now, leaf.lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        // Lets OpenSSL choose between an old and a new CA of the same name.
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match leaf.usage {
            Usage::Server => vec![ServerAuth],
            Usage::Client => vec![ClientAuth],
            Usage::ServerAndClient => vec![ServerAuth, ClientAuth],
        };
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    /// Reads the first certificate, and checks that the key belongs to it.
    pub fn inspect(&self) -> Result<Certificate, Error> {
        let certificate = Certificate::from_pem(&self.certificate)?;
        if certificate.public_key != self.key_pair()?.subject_public_key_info() {
            return Err(Error::KeyMismatch);
        }
        Ok(certificate)
    }

    fn key_pair(&self) -> Result<KeyPair, Error> {
        KeyPair::from_pem(&self.key).map_err(Error::ReadKey)
    }
}

fn params(
    common_name: &str,
    dns_names: Vec<String>,
    now: SystemTime,
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(dns_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = time::OffsetDateTime::from(now);
    params.not_before = now - BACKDATE;
    params.not_after = now.saturating_add(lifetime.try_into().unwrap_or(time::Duration::MAX));
    Ok(params)
}

/// What a certificate says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub common_name: Option<String>,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    public_key: Vec<u8>,
    der: Vec<u8>,
}

impl Certificate {
    /// Reads the first certificate of a chain or bundle.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let block = Pem::iter_from_buffer(pem.as_bytes())
            .map_while(Result::ok)
            .find(|block| block.label == "CERTIFICATE")
            .ok_or_else(|| Error::ReadCertificate("it holds no PEM certificate".into()))?;
        Self::from_der(&block.contents)
    }

    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let parsed = parse(der)?;
        let alternatives = parsed.subject_alternative_name().ok().flatten();
        let names = || alternatives.iter().flat_map(|names| &names.value.general_names);
        let common_name = parsed.subject().iter_common_name().find_map(|name| name.as_str().ok());
        Ok(Self {
            common_name: common_name.map(str::to_owned),
            dns_names: names()
                .filter_map(|name| match name {
                    GeneralName::DNSName(name) => Some((*name).to_owned()),
                    _ => None,
                })
                .collect(),
            addresses: names()
                .filter_map(|name| match name {
                    GeneralName::IPAddress(bytes) => {
                        let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
                        v4.or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok()
                    }
                    _ => None,
                })
                .collect(),
            not_before: parsed.validity().not_before.to_datetime().into(),
            not_after: parsed.validity().not_after.to_datetime().into(),
            public_key: parsed.public_key().raw.to_vec(),
            der: der.to_vec(),
        })
    }

    pub fn is_valid_at(&self, now: SystemTime) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    /// When the certificate was made, if [`Identity`] made it.
    pub fn issued_at(&self) -> SystemTime {
        self.not_before + BACKDATE
    }

    /// The moment at which two thirds of its life have passed.
    pub fn renew_at(&self) -> SystemTime {
        self.not_after - self.not_after.duration_since(self.issued_at()).unwrap_or_default() / 3
    }

    /// Whether the key of `authority` made this certificate's signature.
    pub fn is_signed_by(&self, authority: &Certificate) -> bool {
        let (Ok(this), Ok(authority)) = (parse(&self.der), parse(&authority.der)) else { return false };
        this.verify_signature(Some(authority.public_key())).is_ok()
    }
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    X509Certificate::from_der(der)
        .map(|(_, certificate)| certificate)
        .map_err(|error| Error::ReadCertificate(error.to_string()))
}

/// The certificates of a PEM bundle, each as PEM of its own. Other text is dropped.
pub fn split_bundle(bundle: &str) -> Vec<String> {
    const END: &str = "-----END CERTIFICATE-----";
    bundle
        .split_inclusive(END)
        .filter(|part| part.ends_with(END))
        .filter_map(|part| Some(format!("{}\n", &part[part.rfind("-----BEGIN CERTIFICATE-----")?..])))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn now() -> SystemTime {
        SystemTime::UNIX_EPOCH + 20_000 * DAY
    }

    fn authority() -> Identity {
        Identity::new_ca("ca", now(), 900 * DAY).unwrap()
    }

    fn leaf() -> Leaf {
        let dns_names = vec!["shop".into(), "*.shop-pods".into()];
        Leaf { common_name: "shop".into(), dns_names, usage: Usage::Server, lifetime: 90 * DAY }
    }

    #[test]
    fn a_leaf_reads_back_as_issued() {
        let read = authority().issue(&leaf(), now()).unwrap().inspect().unwrap();
        assert_eq!(read.common_name.as_deref(), Some("shop"));
        assert_eq!(read.dns_names, leaf().dns_names);
        assert_eq!(read.renew_at(), now() + 60 * DAY);
        assert!(read.is_valid_at(now() - BACKDATE) && read.is_valid_at(now() + 90 * DAY));
        assert!(!read.is_valid_at(now() - DAY) && !read.is_valid_at(now() + 91 * DAY));
    }

    #[test]
    fn an_authority_of_the_same_name_is_not_the_signer() {
        let (signer, other) = (authority(), authority());
        let read = signer.issue(&leaf(), now()).unwrap().inspect().unwrap();
        assert!(read.is_signed_by(&signer.inspect().unwrap()));
        assert!(!read.is_signed_by(&other.inspect().unwrap()));
    }

    #[test]
    fn damaged_identities_are_errors() {
        let mixed = Identity { key: authority().key, ..authority() };
        assert!(matches!(mixed.issue(&leaf(), now()), Err(Error::KeyMismatch)));
        let no_key = Identity { key: "banana".into(), ..authority() };
        assert!(matches!(no_key.inspect(), Err(Error::ReadKey(_))));
        assert!(matches!(Certificate::from_pem(&authority().key), Err(Error::ReadCertificate(_))));
    }

    #[test]
    fn a_bundle_splits_into_its_certificates() {
        let (first, second) = (authority().certificate, authority().certificate);
        assert_eq!(split_bundle(&format!("# old\n{first}{second}trailer")), [first, second]);
    }

    #[test]
    fn debug_output_hides_the_key() {
        assert!(!format!("{:?}", authority()).contains("PRIVATE"));
    }
}
