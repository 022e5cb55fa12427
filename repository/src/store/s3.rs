//! A repository in a bucket.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, Certificate, ClientOptions, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    prefix::PrefixStore,
    signer::Url,
};
use pgkeel_common::agent::backup::Bucket;
use tokio::time::timeout;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::{SILENCE_TIMEOUT, Store, explain, path};
use crate::{Error, Result, error::blocking};

pub async fn open(bucket: &Bucket) -> Result<Store> {
    let builder = builder(bucket)?;
    let prefix = path(bucket.prefix.as_deref().unwrap_or_default())?;
    let place =
        format!("the bucket {} at {}", bucket.name, bucket.endpoint.as_deref().unwrap_or("Amazon S3"));
    // Building reads the system's certificates from disk.
    let s3 =
        blocking(move || builder.build()).await?.map_err(|error| explain::request(&place, "", &error))?;
    // Asking now tells a missing identity from a server that is down.
    let asked = timeout(SILENCE_TIMEOUT, s3.credentials().get_credential()).await;
    if let Err(error) = asked.map_err(|_| explain::silence(&place))? {
        tracing::warn!(%error, "the cloud identity gave no credentials");
        return Err(Error::NoIdentity { place });
    }
    let objects = Arc::new(PrefixStore::new(s3, prefix));
    Ok(Store { bucket: Some(objects.clone()), ..Store::new(objects, &place) })
}

/// The client panics on text that does not fit in a URL or a header, so all of it is checked here.
fn builder(bucket: &Bucket) -> Result<AmazonS3Builder> {
    let mut builder = match &bucket.key {
        // With a key nothing comes from the environment, and no metadata service is asked.
        Some(key) => AmazonS3Builder::new()
            .with_access_key_id(key_id(&key.id)?)
            .with_secret_access_key(key.secret.trim()),
        None => AmazonS3Builder::from_env(),
    };
    if let Some(region) = &bucket.region {
        builder = builder.with_region(word("the region", region)?);
    }
    let name = word("the bucket name", &bucket.name)?;
    let builder = match &bucket.endpoint {
        Some(text) => builder
            .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint(text)?)
            .with_virtual_hosted_style_request(false),
        // Amazon's certificate does not cover a bucket with dots in its name.
        None => builder.with_virtual_hosted_style_request(!name.contains('.')),
    };
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(250),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    };
    let retry = RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(15) };
    Ok(builder.with_bucket_name(name).with_retry(retry).with_client_options(options(bucket)?))
}

fn options(bucket: &Bucket) -> Result<ClientOptions> {
    let is_plain = bucket.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
    // A cloud identity is fetched over TLS, whatever the bucket speaks.
    let needs_tls = !is_plain || bucket.key.is_none();
    let options = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_no_system_certificates(!needs_tls)
        // The client's timeouts include the sending, so on a slow link nothing large would ever arrive.
        .with_timeout_disabled()
        .with_connect_timeout(Duration::from_secs(5));
    let private = bucket.authorities.as_deref().map(ca_certificates).transpose()?.unwrap_or_default();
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

/// A Secret that was made with `echo` ends in a newline.
fn key_id(text: &str) -> Result<&str> {
    let id = text.trim();
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
        let why =
            "the access key's id is empty, or has spaces or other characters that no id has. Correct it";
        return Err(Error::Unavailable(why.into()));
    }
    Ok(id)
}

fn word<'a>(what: &'static str, text: &'a str) -> Result<&'a str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed) {
        return Ok(text);
    }
    let rule = "it takes letters, digits, dots, dashes and underscores";
    Err(Error::Invalid { what, text: text.to_owned(), rule })
}

fn endpoint(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/[]".contains(c);
    let is_plain = (text.starts_with("http://") || text.starts_with("https://")) && text.chars().all(allowed);
    Url::parse(text).ok().filter(|_| is_plain).map(String::from).ok_or_else(|| Error::Invalid {
        what: "the endpoint",
        // What comes before an @ may be a password.
        text: text.rsplit('@').next().unwrap_or_default().to_owned(),
        rule: "it must be a URL with no user and no query, such as https://s3.example.com",
    })
}

#[cfg(test)]
mod tests {
    use pgkeel_common::agent::backup::AccessKey;

    use super::*;

    fn bucket() -> Bucket {
        Bucket {
            name: "backups".into(),
            endpoint: Some("http://127.0.0.1:9000/".into()),
            key: Some(AccessKey { id: "id\n".into(), secret: "secret\n".into() }),
            ..Bucket::default()
        }
    }

    #[tokio::test]
    async fn a_key_is_used_as_it_is_without_its_newline() {
        let s3 = builder(&bucket()).unwrap().build().unwrap();
        let credential = s3.credentials().get_credential().await.unwrap();
        assert_eq!((credential.key_id.as_str(), credential.secret_key.as_str()), ("id", "secret"));
    }

    #[test]
    fn settings_that_no_request_can_carry_are_refused_by_name() {
        let key = Some(AccessKey { id: "a\nb".into(), secret: "secret".into() });
        for (bucket, named) in [
            (Bucket { name: "a/b".into(), ..bucket() }, "bucket name"),
            (Bucket { region: Some("eu west".into()), ..bucket() }, "region"),
            (Bucket { endpoint: Some("localhost:9000".into()), ..bucket() }, "endpoint"),
            (Bucket { endpoint: Some("http://localhost:99999".into()), ..bucket() }, "endpoint"),
            (Bucket { endpoint: Some("http://me:secret@localhost".into()), ..bucket() }, "endpoint"),
            (Bucket { authorities: Some("secret".into()), ..bucket() }, "CA"),
            (Bucket { key, ..bucket() }, "access key"),
        ] {
            let message = builder(&bucket).err().unwrap().to_string();
            assert!(message.contains(named) && !message.contains("secret"), "{message}");
        }
    }
}
