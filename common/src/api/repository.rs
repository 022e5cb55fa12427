//! Where backups are stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Exactly one of `s3` and `volume`.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repository {
    /// A bucket in S3-compatible storage.
    pub s3: Option<S3Repository>,

    /// A PVC. Every instance mounts it, so setting it replaces the pods one at a time.
    pub volume: Option<VolumeRepository>,
}

impl Repository {
    pub fn pvc(&self) -> Option<&str> {
        Some(&self.volume.as_ref()?.claim_name)
    }

    /// The names of the Secrets that it needs.
    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.s3.iter().flat_map(|s3| {
            let credentials =
                s3.credentials_secret_ref.iter().map(|it| ("s3.credentialsSecretRef", &*it.name));
            credentials.chain(s3.ca_secret_ref.iter().map(|it| ("s3.caSecretRef", &*it.name)))
        })
    }
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3Repository {
    /// The bucket's name. It must exist.
    pub bucket: String,

    /// A folder in the bucket. Several clusters may share one.
    pub prefix: Option<String>,

    /// The server's URL, such as https://s3.example.com. The default is Amazon's.
    pub endpoint: Option<String>,

    /// The bucket's region. The default is the pod's AWS_REGION with a cloud identity, and else us-east-1.
    pub region: Option<String>,

    /// The access key. Without it, the pod's cloud identity is used.
    pub credentials_secret_ref: Option<CredentialsSecretRef>,

    /// A private CA that vouches for the endpoint.
    pub ca_secret_ref: Option<EndpointCaSecretRef>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialsSecretRef {
    /// The name of a Secret in the cluster's namespace.
    pub name: String,

    /// The key of the access key's id. The default is AWS_ACCESS_KEY_ID.
    pub access_key_id_key: Option<String>,

    /// The key of the secret access key. The default is AWS_SECRET_ACCESS_KEY.
    pub secret_access_key_key: Option<String>,
}

impl CredentialsSecretRef {
    pub fn access_key_id_key(&self) -> &str {
        self.access_key_id_key.as_deref().unwrap_or("AWS_ACCESS_KEY_ID")
    }

    pub fn secret_access_key_key(&self) -> &str {
        self.secret_access_key_key.as_deref().unwrap_or("AWS_SECRET_ACCESS_KEY")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EndpointCaSecretRef {
    /// The name of a Secret in the cluster's namespace.
    pub name: String,

    /// The key of the CA's certificate, in PEM. The default is ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl EndpointCaSecretRef {
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or("ca.crt")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeRepository {
    /// A PVC in the cluster's namespace. With instances on several nodes it must be ReadWriteMany.
    pub claim_name: String,
}
