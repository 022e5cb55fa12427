//! What the clients of S3, Azure and GCS share. They panic on text that does not fit in a URL or a header, so all
//! of it is checked first.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, Certificate, ClientOptions, CredentialProvider, ObjectStore, RetryConfig,
    multipart::MultipartStore, prefix::PrefixStore, signer::Url,
};
use tokio::time::timeout;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::{SILENCE_TIMEOUT, Store, explain, path};
use crate::{Error, Result};

pub async fn open<Credential>(
    client: impl ObjectStore + MultipartStore,
    credentials: Arc<dyn CredentialProvider<Credential = Credential>>,
    prefix: Option<&str>,
    place: String,
) -> Result<Store> {
    let objects = Arc::new(PrefixStore::new(client, path(prefix.unwrap_or_default())?));
    // Asking now tells a missing identity from a server that is down.
    let asked = timeout(SILENCE_TIMEOUT, credentials.get_credential()).await;
    if let Err(error) = asked.map_err(|_| explain::silence(&place))? {
        tracing::warn!(%error, "the cloud identity gave no credentials");
        return Err(Error::NoIdentity { place });
    }
    Ok(Store { bucket: Some(objects.clone()), ..Store::new(objects, &place) })
}

pub fn retry() -> RetryConfig {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(250),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    };
    RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(15) }
}

pub fn options(endpoint: Option<&str>, authorities: Option<&str>, has_key: bool) -> Result<ClientOptions> {
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    // A cloud identity is fetched over TLS, whatever the bucket speaks.
    let needs_tls = !is_plain || !has_key;
    let options = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_no_system_certificates(!needs_tls)
        // The client's timeouts include the sending, so on a slow link nothing large would ever arrive.
        .with_timeout_disabled()
        .with_connect_timeout(Duration::from_secs(5));
    let private = authorities.map(ca_certificates).transpose()?.unwrap_or_default();
    // Debian's PostgreSQL image has no CA bundle, so the public CAs are built in.
    let public =
        TLS_SERVER_ROOT_CERTS.iter().filter(|_| needs_tls).flat_map(|root| Certificate::from_der(root));
    Ok(public.chain(private).fold(options, ClientOptions::with_root_certificate))
}

fn ca_certificates(pem: &str) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| {
        Error::Unavailable("the repository's CA holds no certificate. Supply one in PEM".into())
    })
}

pub fn word<'a>(what: &'static str, text: &'a str) -> Result<&'a str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed) {
        return Ok(text);
    }
    let rule = "it takes letters, digits, dots, dashes and underscores";
    Err(Error::Invalid { what, text: text.to_owned(), rule })
}

/// Without a slash at its end.
pub fn endpoint(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/[]".contains(c);
    let is_plain = (text.starts_with("http://") || text.starts_with("https://")) && text.chars().all(allowed);
    let url = Url::parse(text).ok().filter(|_| is_plain).ok_or_else(|| Error::Invalid {
        what: "the endpoint",
        // What comes before an @ may be a password, and what follows a ? a token.
        text: text.split('?').next().and_then(|rest| rest.rsplit('@').next()).unwrap_or_default().to_owned(),
        rule: "it must be a URL with no user and no query, such as https://s3.example.com",
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
