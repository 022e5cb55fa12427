//! From a repository in a spec to what an agent needs to reach it.

use kube::api::DynamicObject;
use pgkeel_common::agent::backup::{AccessKey, Bucket, Location};
use pgkeel_common::api::{Repository, S3Repository};

use crate::snapshot::secret_text;

/// It travels in the agents' Secret, which may hold 1 MiB in all.
const MAX_VALUE_BYTES: usize = 256 << 10;

/// `directory` is where the pod has the repository, if that is a volume. `secret` finds a Secret by its name.
pub fn locate<'a>(
    repository: &Repository,
    directory: &str,
    secret: impl Fn(&str) -> Option<&'a DynamicObject>,
) -> Location {
    match &repository.s3 {
        Some(s3) => bucket(s3, secret).map_or_else(Location::Unavailable, Location::S3),
        None => Location::Directory(directory.to_owned()),
    }
}

fn bucket<'a>(
    s3: &S3Repository,
    secret: impl Fn(&str) -> Option<&'a DynamicObject>,
) -> Result<Bucket, String> {
    let text = |name: &str, key: &str| {
        let found = secret(name).ok_or(format!("Secret {name} does not exist. Create it"))?;
        let text =
            secret_text(found, key).ok_or(format!("Secret {name} has no text in the key {key}. Add it"))?;
        let limit = MAX_VALUE_BYTES >> 10;
        (text.len() <= MAX_VALUE_BYTES)
            .then_some(text)
            .ok_or(format!("Secret {name} has over {limit} KiB in the key {key}. Keep only what is needed"))
    };
    // A key that was put in with `echo` ends in a line break.
    let word = |name: &str, key: &str| {
        Some(text(name, key)?.trim().to_owned())
            .filter(|word| !word.is_empty() && !word.contains(char::is_control))
            .ok_or(format!("Secret {name} must have one line of text in the key {key}. Correct it"))
    };
    let key = s3.credentials_secret_ref.as_ref().map(|it| {
        let id = word(&it.name, it.access_key_id_key())?;
        word(&it.name, it.secret_access_key_key()).map(|secret| AccessKey { id, secret })
    });
    Ok(Bucket {
        name: s3.bucket.clone(),
        prefix: s3.prefix.clone(),
        endpoint: s3.endpoint.clone(),
        region: s3.region.clone(),
        key: key.transpose()?,
        authorities: s3.ca_secret_ref.as_ref().map(|it| text(&it.name, it.key())).transpose()?,
    })
}
