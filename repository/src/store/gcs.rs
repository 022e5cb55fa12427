//! A repository in a bucket of Google Cloud Storage.

use object_store::gcp::GoogleCloudStorageBuilder;
use pgkeel_common::agent::backup::GcsBucket;

use super::{Store, client, explain};
use crate::{Error, Result, error::blocking};

const ENDPOINT: &str = "https://storage.googleapis.com";

pub async fn open(GcsBucket { name, prefix, endpoint, key }: &GcsBucket) -> Result<Store> {
    let builder = match key {
        // With a key nothing comes from the environment, and no metadata service is asked.
        Some(key) => GoogleCloudStorageBuilder::new().with_service_account_key(&key.0),
        None => GoogleCloudStorageBuilder::from_env(),
    };
    let builder = builder
        .with_bucket_name(client::word("the bucket name", name)?)
        // Otherwise a field in the key could set it, unchecked.
        .with_base_url(&client::endpoint(endpoint.as_deref().unwrap_or(ENDPOINT))?)
        .with_retry(client::retry())
        .with_client_options(client::options(endpoint.as_deref(), None, key.is_some())?);
    let place = format!("the bucket {name} at {}", endpoint.as_deref().unwrap_or("Google Cloud Storage"));
    // Building reads the system's certificates from disk.
    let gcs = blocking(move || builder.build()).await?.map_err(|error| match key {
        // The client's own message may quote it.
        Some(_) => Error::Unavailable(
            "the GCS credentials are not a service account's key. Give the JSON file as Google made it"
                .into(),
        ),
        None => explain::request(&place, "", &error),
    })?;
    let credentials = gcs.credentials().clone();
    client::open(gcs, credentials, prefix.as_deref(), place).await
}
