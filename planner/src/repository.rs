//! From a repository in a spec to what an agent needs to reach it.

use itertools::Itertools;
use kube::api::DynamicObject;
use pgkeel_common::agent::backup::{AccessKey, AzureContainer, AzureCredential, Bucket, GcsBucket, Location};
use pgkeel_common::api::{
    AzureRepository, EndpointCaSecretRef, GcsRepository, KeySecretRef, PgBackup, PgClusterSpec, Repository,
    RepositoryEncryption, S3Repository,
};
use pgkeel_common::encryption::{Encryption, Identity};
use pgkeel_common::text::decoded;

use crate::backup::journal::Journal;
use crate::snapshot::secret_bytes;
use crate::task::Journal as _;

/// It travels in the agents' Secret, which may hold 1 MiB in all.
const MAX_VALUE_BYTES: usize = 256 << 10;
const KEYS_NAMED: usize = 4;

/// `directory` is where the pod has the repository, if that is a volume. `secret` finds a Secret by its name.
///
/// Without its keys, an encrypted repository is unavailable. But a reader of an earlier backup gives `later_keys`,
/// from [`later_keys`], and any one of the Secrets may then do.
pub fn locate<'a>(
    repository: &Repository,
    later_keys: &[String],
    directory: &str,
    secret: impl Fn(&str) -> Option<&'a DynamicObject>,
) -> Location {
    let secrets = Secrets(&secret);
    let location = || {
        let store = match repository {
            Repository { s3: Some(s3), .. } => Location::S3(secrets.s3(s3)?),
            Repository { azure: Some(azure), .. } => Location::Azure(secrets.azure(azure)?),
            Repository { gcs: Some(gcs), .. } => Location::Gcs(secrets.gcs(gcs)?),
            _ => Location::Directory(directory.to_owned()),
        };
        let own = repository.encryption.as_ref().map(|it| secrets.encryption(it)).transpose();
        let later = later_keys.iter().filter_map(|name| secrets.identities(name).ok());
        let later: Vec<_> = later.flatten().flatten().collect();
        let keys = match later.is_empty() {
            true => own?,
            false => Some(own.ok().flatten().unwrap_or_default().also_reading(&later)),
        };
        Ok(store.with_keys(keys))
    };
    location().unwrap_or_else(Location::Unavailable)
}

/// The names of the Secrets that a cluster encrypts with, or did for one of its `backups`. The WAL that follows a
/// backup may be encrypted although the backup is not, or with another Secret.
pub fn later_keys(cluster: Option<&PgClusterSpec>, backups: &[PgBackup]) -> Vec<String> {
    let present = cluster.and_then(|spec| Some(spec.backup.as_ref()?.repository.clone()));
    let used = backups.iter().filter_map(|backup| Some(Journal::of(backup).origin?.repository));
    let mut names: Vec<_> = used.chain(present).filter_map(|it| it.key_secret().map(str::to_owned)).collect();
    names.sort();
    names.dedup();
    names
}

/// An error says what to do.
struct Secrets<'f, 'a>(&'f dyn Fn(&str) -> Option<&'a DynamicObject>);

impl Secrets<'_, '_> {
    fn s3(&self, s3: &S3Repository) -> Result<Bucket, String> {
        let key = s3.credentials_secret_ref.as_ref().map(|it| {
            let id = self.line(&it.name, it.access_key_id_key())?;
            self.line(&it.name, it.secret_access_key_key()).map(|secret| AccessKey { id, secret })
        });
        Ok(Bucket {
            name: s3.bucket.clone(),
            prefix: s3.prefix.clone(),
            endpoint: s3.endpoint.clone(),
            region: s3.region.clone(),
            key: key.transpose()?,
            authorities: self.authorities(s3.ca_secret_ref.as_ref())?,
            addressing: s3.addressing,
        })
    }

    fn azure(&self, azure: &AzureRepository) -> Result<AzureContainer, String> {
        let credential = azure.credentials_secret_ref.as_ref().map(|it| {
            let (name, keys, known) = (&it.name, self.keys(&it.name)?, AzureCredential::NAMES);
            let key = known.into_iter().find(|key| keys.contains(key));
            let key =
                key.ok_or(format!("Secret {name} has none of the keys {}. Add one", known.join(", ")))?;
            self.line(name, key).map(|value| AzureCredential::new(key, value))
        });
        Ok(AzureContainer {
            account: azure.account.clone(),
            container: azure.container.clone(),
            prefix: azure.prefix.clone(),
            endpoint: azure.endpoint.clone().filter(|url| !url.is_empty()),
            credential: credential.transpose()?,
            authorities: self.authorities(azure.ca_secret_ref.as_ref())?,
        })
    }

    fn gcs(&self, gcs: &GcsRepository) -> Result<GcsBucket, String> {
        let key = gcs.credentials_secret_ref.as_ref().map(|it| match (&it.key, &self.keys(&it.name)?[..]) {
            (Some(key), _) => self.text(&it.name, key),
            (None, [only]) => self.text(&it.name, only),
            (None, keys) => Err(format!(
                "Secret {} has {} keys. Name the one with the JSON in gcs.credentialsSecretRef.key",
                it.name,
                keys.len()
            )),
        });
        Ok(GcsBucket {
            name: gcs.bucket.clone(),
            prefix: gcs.prefix.clone(),
            endpoint: gcs.endpoint.clone().filter(|url| !url.is_empty()),
            key: key.transpose()?.map(Into::into),
        })
    }

    fn encryption(&self, settings: &RepositoryEncryption) -> Result<Encryption, String> {
        let name = &settings.key_secret_ref.name;
        let [current, retired] = self.identities(name)?;
        let further = settings.recipients.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>();
        let further = further.map_err(|fault| format!("one of encryption.recipients {fault}"))?;
        let keys = Encryption::new(&current, &further)
            .map_err(|fault| format!("In Secret {name} and encryption.recipients, {fault}"))?;
        Ok(keys.also_reading(&retired))
    }

    /// The current ones, and the retired ones.
    fn identities(&self, name: &str) -> Result<[Vec<Identity>; 2], String> {
        let parse = |key: &str, text: String| {
            Identity::read_all(text.as_bytes())
                .map_err(|fault| format!("The key {key} of Secret {name} {fault}"))
        };
        let current = parse(KeySecretRef::IDENTITY, self.text(name, KeySecretRef::IDENTITY)?)?;
        let retired =
            self.optional(name, KeySecretRef::RETIRED)?.map(|text| parse(KeySecretRef::RETIRED, text));
        Ok([current, retired.transpose()?.unwrap_or_default()])
    }

    fn authorities(&self, secret: Option<&EndpointCaSecretRef>) -> Result<Option<String>, String> {
        secret.map(|it| self.text(&it.name, it.key())).transpose()
    }

    fn secret(&self, name: &str) -> Result<&DynamicObject, String> {
        self.0(name).ok_or(format!("Secret {name} does not exist. Create it"))
    }

    fn keys(&self, name: &str) -> Result<Vec<&str>, String> {
        Ok(self.secret(name)?.data["data"].as_object().into_iter().flatten().map(|(key, _)| &**key).collect())
    }

    fn optional(&self, name: &str, key: &str) -> Result<Option<String>, String> {
        let Some(bytes) = secret_bytes(self.secret(name)?, key) else { return Ok(None) };
        if bytes.len() > MAX_VALUE_BYTES {
            let limit = MAX_VALUE_BYTES >> 10;
            return Err(format!(
                "Secret {name} has over {limit} KiB in the key {key}. Keep only what is needed"
            ));
        }
        let text = decoded(&bytes);
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(format!("Secret {name} has no text in the key {key}. Save it as UTF-8"));
        }
        Ok(Some(text.into_owned()).filter(|text| !text.trim().is_empty()))
    }

    fn text(&self, name: &str, key: &str) -> Result<String, String> {
        if let Some(text) = self.optional(name, key)? {
            return Ok(text);
        }
        // `--from-file` names the key after the file.
        let others = self.keys(name)?.into_iter().filter(|other| *other != key).take(KEYS_NAMED).join(", ");
        let advice = if others.is_empty() {
            "Add it".to_owned()
        } else {
            format!("Add it. Its other keys are: {others}")
        };
        Err(format!("Secret {name} has no text in the key {key}. {advice}"))
    }

    /// A key that was put in with `echo` ends in a line break.
    fn line(&self, name: &str, key: &str) -> Result<String, String> {
        Some(self.text(name, key)?.trim().to_owned())
            .filter(|line| !line.contains(char::is_control))
            .ok_or(format!("Secret {name} must have one line of text in the key {key}. Correct it"))
    }
}
