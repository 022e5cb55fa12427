//! How an agent reaches a repository.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Addressing;
use crate::encryption::Encryption;

/// A repository, with its Secrets read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    S3(Bucket),
    Azure(AzureContainer),
    Gcs(GcsBucket),
    #[serde(rename = "folder")]
    Directory(String),
    /// One of those above, with keys.
    Encrypted {
        store: Box<Self>,
        keys: Encryption,
    },
    /// Why it cannot be reached, such as a missing Secret. WAL is held meanwhile.
    Unavailable(String),
}

impl Location {
    #[must_use]
    pub fn with_keys(self, keys: Option<Encryption>) -> Self {
        match keys {
            Some(keys) => Self::Encrypted { store: Box::new(self), keys },
            None => self,
        }
    }

    pub fn keys(&self) -> Option<&Encryption> {
        match self {
            Self::Encrypted { keys, .. } => Some(keys),
            _ => None,
        }
    }

    /// Tells one location from another in a report. Anyone may read that, so no secret is part of it.
    pub fn fingerprint(&self) -> String {
        fingerprint(&match self {
            Self::S3(bucket) => {
                let Bucket { name, prefix, endpoint, region, key, authorities, addressing } = bucket;
                let rest =
                    json!([name, prefix, endpoint, region, key.as_ref().map(|key| &key.id), authorities]);
                if self.is_in_first_release() { rest } else { json!([rest, addressing]) }
            }
            Self::Azure(AzureContainer { account, container, prefix, endpoint, credential, authorities }) => {
                json!(["azure", account, container, prefix, endpoint, credential.is_some(), authorities])
            }
            Self::Gcs(GcsBucket { name, prefix, endpoint, key }) => {
                json!(["gcs", name, prefix, endpoint, key.is_some()])
            }
            Self::Encrypted { store, keys } => json!([store.fingerprint(), keys.recipients, keys.held()]),
            Self::Directory(text) | Self::Unavailable(text) => json!(text),
        })
    }

    /// Whether the first release's agent can use it.
    pub fn is_in_first_release(&self) -> bool {
        match self {
            Self::S3(bucket) => bucket.addressing() == bucket.default_addressing(),
            Self::Directory(_) | Self::Unavailable(_) => true,
            Self::Azure(_) | Self::Gcs(_) | Self::Encrypted { .. } => false,
        }
    }

    /// What the first release's agent reads in place of one that it cannot use.
    pub fn needs_newer_agent() -> Self {
        Self::Unavailable("this agent is too old for the repository. Restart the cluster".to_owned())
    }
}

/// FNV-1a, because the operator and an agent of another release must agree.
pub(super) fn fingerprint(value: &Value) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", value.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// A location in the agents' configuration. The first release's agent would refuse all of that for a variant that
/// it does not know, and write plain data if the keys were only a field. So it gets a location of its own.
pub(super) mod in_config {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Location;

    #[derive(Serialize, Deserialize)]
    struct Fields {
        location: Location,
        #[serde(skip_serializing_if = "Option::is_none")]
        repository: Option<Location>,
    }

    pub fn serialize<S: Serializer>(location: &Location, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = match location.is_in_first_release() {
            true => Fields { location: location.clone(), repository: None },
            false => Fields { location: Location::needs_newer_agent(), repository: Some(location.clone()) },
        };
        fields.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Location, D::Error> {
        Fields::deserialize(deserializer).map(|fields| fields.repository.unwrap_or(fields.location))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bucket {
    pub name: String,
    pub prefix: Option<String>,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Absent means the pod's cloud identity.
    pub key: Option<AccessKey>,
    /// PEM.
    pub authorities: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addressing: Option<Addressing>,
}

impl Bucket {
    pub fn addressing(&self) -> Addressing {
        self.addressing.unwrap_or_else(|| self.default_addressing())
    }

    /// Amazon's certificate does not cover a bucket with dots in its name.
    fn default_addressing(&self) -> Addressing {
        match self.endpoint.is_some() || self.name.contains('.') {
            true => Addressing::Path,
            false => Addressing::VirtualHosted,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessKey").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AzureContainer {
    pub account: String,
    pub container: String,
    pub prefix: Option<String>,
    pub endpoint: Option<String>,
    /// Absent means the pod's cloud identity.
    pub credential: Option<AzureCredential>,
    /// PEM.
    pub authorities: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AzureCredential {
    AccountKey(SecretText),
    SasToken(SecretText),
}

impl AzureCredential {
    /// The keys of a Secret, or the variables, that may hold one. Azure's CLI and other tools differ.
    pub const NAMES: [&str; 3] = ["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", Self::SAS_TOKEN];
    const SAS_TOKEN: &str = "AZURE_STORAGE_SAS_TOKEN";

    /// `name` is one of [`Self::NAMES`].
    pub fn new(name: &str, value: String) -> Self {
        if name == Self::SAS_TOKEN { Self::SasToken(value.into()) } else { Self::AccountKey(value.into()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GcsBucket {
    pub name: String,
    pub prefix: Option<String>,
    pub endpoint: Option<String>,
    /// A service account's, in JSON. Absent means the pod's cloud identity.
    pub key: Option<SecretText>,
}

/// Text that debug output leaves out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::From)]
pub struct SecretText(pub String);

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SecretText").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::backup::{Archiving, Restore};

    fn bucket(addressing: Option<Addressing>) -> Location {
        let endpoint = Some("https://s3.example.com".into());
        Location::S3(Bucket { name: "b".into(), endpoint, addressing, ..Bucket::default() })
    }

    /// Checks that today's agent reads `location`, and returns the field that the first release's reads.
    fn as_first_released(location: &Location) -> Value {
        let mut fields = in_config::serialize(location, serde_json::value::Serializer).unwrap();
        fields["timeoutSeconds"] = 60.into();
        let archiving: Archiving = serde_json::from_value(fields.clone()).unwrap();
        let restore: Restore = serde_json::from_value(fields).unwrap();
        assert_eq!([&archiving.location, &restore.location], [location; 2]);
        assert_eq!(json!(archiving)["location"], json!(restore)["location"]);
        json!(archiving)["location"].take()
    }

    #[test]
    fn the_first_releases_agent_is_given_no_store_that_it_would_misuse_or_cannot_parse() {
        for location in [
            bucket(None).with_keys(Some(Encryption::default())),
            bucket(Some(Addressing::VirtualHosted)),
            Location::Azure(AzureContainer::default()),
            Location::Gcs(GcsBucket::default()),
        ] {
            assert!(as_first_released(&location)["unavailable"].is_string(), "{location:?}");
        }
        for location in [bucket(None), bucket(Some(Addressing::Path))] {
            assert_eq!(as_first_released(&location)["s3"]["name"], "b");
            assert_eq!(location.fingerprint(), bucket(None).fingerprint());
        }
    }

    #[test]
    fn no_credential_is_in_a_fingerprint_or_in_debug_output() {
        let locations = |secret: &str| {
            let credential = Some(AzureCredential::new("AZURE_STORAGE_KEY", secret.into()));
            [
                Location::Azure(AzureContainer { credential, ..AzureContainer::default() }),
                Location::Gcs(GcsBucket { key: Some(secret.to_owned().into()), ..GcsBucket::default() }),
            ]
            .map(|location| (location.fingerprint(), format!("{location:?}")))
        };
        assert_eq!(locations("one"), locations("two"));
    }
}
