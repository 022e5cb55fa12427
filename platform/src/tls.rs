//! rustls configurations from PEM.

use std::sync::Arc;

use pgkeel_pki::Identity;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the certificates: {0}")]
    ReadCertificates(#[source] pem::Error),
    // The parser's error can quote the key, so it is left out.
    #[error("cannot read the private key: it is not a PEM key")]
    ReadKey,
    #[error("cannot verify clients: {0}")]
    Verifier(#[from] VerifierBuilderError),
    #[error("cannot configure TLS: {0}")]
    Configure(#[from] rustls::Error),
}

/// Makes aws-lc-rs the provider of the process. A second call does nothing.
pub fn install_provider() {
    let _already_set = aws_lc_rs::default_provider().install_default();
}

/// A server that asks clients for no certificate.
pub fn server(identity: &Identity) -> Result<ServerConfig, Error> {
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(&identity.certificate)?, key(identity)?)?)
}

/// A server that refuses any client without a certificate from a CA in `ca_bundle`.
pub fn mutual_server(identity: &Identity, ca_bundle: &str) -> Result<ServerConfig, Error> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(ca_bundle)?, provider()).build()?;
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&identity.certificate)?, key(identity)?)?)
}

/// A client that trusts only `ca_bundle`, and shows no certificate.
pub fn client(ca_bundle: &str) -> Result<ClientConfig, Error> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca_bundle)?)
        .with_no_client_auth())
}

/// A client that trusts only `ca_bundle`, and shows `identity`.
pub fn mutual_client(identity: &Identity, ca_bundle: &str) -> Result<ClientConfig, Error> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca_bundle)?)
        .with_client_auth_cert(certificates(&identity.certificate)?, key(identity)?)?)
}

/// A client that only encrypts, as libpq does without a CA. It must send the server no secret.
pub fn unverified_client() -> Result<ClientConfig, Error> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_no_client_auth())
}

/// Signatures by an unknown key prove nothing, and rustls cannot check those of a version 1 certificate.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// For a resolver that swaps certificates while it serves. Fails if the key is not the certificate's.
pub fn certified_key(identity: &Identity) -> Result<CertifiedKey, Error> {
    Ok(CertifiedKey::from_der(certificates(&identity.certificate)?, key(identity)?, &provider())?)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(Error::ReadCertificates)
}

fn key(identity: &Identity) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).map_err(|_| Error::ReadKey)
}

fn roots(ca_bundle: &str) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca_bundle)? {
        roots.add(certificate)?;
    }
    Ok(Arc::new(roots))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use rustls::{CertificateError, ClientConnection, Connection, ServerConnection};

    use super::*;
    use pgkeel_pki::{Leaf, Usage};

    /// A CA's certificate, and a peer that it signed.
    fn cluster(name: &str) -> (String, Identity) {
        let (now, lifetime) = (SystemTime::now(), Duration::from_secs(3600));
        let authority = Identity::new_ca(name, now, lifetime).unwrap();
        let dns_names = vec!["peer".into()];
        let leaf = Leaf { common_name: "peer".into(), dns_names, usage: Usage::ServerAndClient, lifetime };
        let peer = authority.issue(&leaf, now).unwrap();
        (authority.certificate, peer)
    }

    fn handshake(client: ClientConfig, server: ServerConfig) -> Result<(), rustls::Error> {
        let mut from = Connection::from(ClientConnection::new(Arc::new(client), "peer".try_into().unwrap())?);
        let mut to = Connection::from(ServerConnection::new(Arc::new(server))?);
        while from.is_handshaking() || to.is_handshaking() {
            let mut wire = Vec::new();
            while from.wants_write() {
                from.write_tls(&mut wire).unwrap();
            }
            let mut unread = wire.as_slice();
            while !unread.is_empty() {
                to.read_tls(&mut unread).unwrap();
                to.process_new_packets()?;
            }
            std::mem::swap(&mut from, &mut to);
        }
        Ok(())
    }

    #[test]
    fn a_mutual_server_admits_only_clients_of_its_authority() {
        let ((ours, peer), (_, stranger)) = (cluster("ours"), cluster("theirs"));
        let server = || mutual_server(&peer, &ours).unwrap();
        assert_eq!(handshake(mutual_client(&peer, &ours).unwrap(), server()), Ok(()));
        assert_eq!(handshake(client(&ours).unwrap(), server()), Err(rustls::Error::NoCertificatesPresented));
        assert_eq!(
            handshake(mutual_client(&stranger, &ours).unwrap(), server()),
            Err(CertificateError::UnknownIssuer.into())
        );
    }

    #[test]
    fn a_client_trusts_every_authority_in_its_bundle_and_no_other() {
        let ((ours, peer), (theirs, _)) = (cluster("ours"), cluster("theirs"));
        assert_eq!(handshake(client(&format!("{theirs}{ours}")).unwrap(), server(&peer).unwrap()), Ok(()));
        assert_eq!(
            handshake(client(&theirs).unwrap(), server(&peer).unwrap()),
            Err(CertificateError::UnknownIssuer.into())
        );
    }
}
