//! A repository in an S3 bucket.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use pgkeel_common::{agent::backup::Bucket, api::Addressing};

use super::{Store, client, explain};
use crate::{Error, Result, error::blocking};

pub async fn open(bucket: &Bucket) -> Result<Store> {
    let builder = builder(bucket)?;
    let place =
        format!("the bucket {} at {}", bucket.name, bucket.endpoint.as_deref().unwrap_or("Amazon S3"));
    // Building reads the system's certificates from disk.
    let s3 =
        blocking(move || builder.build()).await?.map_err(|error| explain::request(&place, "", &error))?;
    let credentials = s3.credentials().clone();
    client::open(s3, credentials, bucket.prefix.as_deref(), place).await
}

fn builder(bucket: &Bucket) -> Result<AmazonS3Builder> {
    let mut builder = match &bucket.key {
        // With a key nothing comes from the environment, and no metadata service is asked.
        Some(key) => AmazonS3Builder::new()
            .with_access_key_id(key_id(&key.id)?)
            .with_secret_access_key(key.secret.trim()),
        None => AmazonS3Builder::from_env(),
    };
    if let Some(region) = &bucket.region {
        builder = builder.with_region(client::word("the region", region)?);
    }
    let name = client::word("the bucket name", &bucket.name)?;
    let is_hosted = bucket.addressing() == Addressing::VirtualHosted;
    if let Some(text) = &bucket.endpoint {
        let server = client::endpoint(text)?;
        let url = if is_hosted { with_bucket_in_host(&server, name)? } else { server };
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, url);
    }
    let (endpoint, authorities) = (bucket.endpoint.as_deref(), bucket.authorities.as_deref());
    Ok(builder
        .with_bucket_name(name)
        .with_virtual_hosted_style_request(is_hosted)
        // Google's S3 interface has none, and every server removes single objects.
        .with_disable_bulk_delete(true)
        // TLS guards the content, so neither side need spend CPU time on hashing it.
        .with_unsigned_payload(!endpoint.is_some_and(|it| it.starts_with("http://")))
        .with_retry(client::retry())
        .with_client_options(client::options(endpoint, authorities, bucket.key.is_some())?))
}

fn with_bucket_in_host(server: &str, bucket: &str) -> Result<String> {
    client::endpoint(&server.replacen("://", &format!("://{bucket}."), 1)).map_err(|_| Error::Invalid {
        what: "the endpoint",
        text: server.to_owned(),
        rule: "with the addressing VirtualHosted it needs a DNS name, and not an IP address",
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
            (Bucket { addressing: Some(Addressing::VirtualHosted), ..bucket() }, "DNS name"),
            (Bucket { authorities: Some("secret".into()), ..bucket() }, "CA"),
            (Bucket { key, ..bucket() }, "access key"),
        ] {
            let message = builder(&bucket).err().unwrap().to_string();
            assert!(message.contains(named) && !message.contains("secret"), "{message}");
        }
    }
}
