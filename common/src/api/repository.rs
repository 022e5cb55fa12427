//! Where backups are stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Exactly one of `s3`, `azure`, `gcs` and `volume`.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repository {
    /// A bucket in S3-compatible storage.
    pub s3: Option<S3Repository>,

    /// A container in Azure Blob Storage.
    pub azure: Option<AzureRepository>,

    /// A bucket in Google Cloud Storage.
    pub gcs: Option<GcsRepository>,

    /// A PVC. Every instance mounts it, so setting it replaces the pods one at a time.
    pub volume: Option<VolumeRepository>,

    /// Encrypts WAL, backups and dumps with age. What was stored before stays as it is, and can be restored.
    pub encryption: Option<RepositoryEncryption>,
}

impl Repository {
    pub fn pvc(&self) -> Option<&str> {
        Some(&self.volume.as_ref()?.claim_name)
    }

    /// The name of the Secret that holds its identities.
    pub fn key_secret(&self) -> Option<&str> {
        Some(&self.encryption.as_ref()?.key_secret_ref.name)
    }

    /// The names of the Secrets that it needs.
    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let (s3, azure, gcs) = (self.s3.as_ref(), self.azure.as_ref(), self.gcs.as_ref());
        let all = [
            ("s3.credentialsSecretRef", s3.and_then(|it| Some(&*it.credentials_secret_ref.as_ref()?.name))),
            ("s3.caSecretRef", s3.and_then(|it| Some(&*it.ca_secret_ref.as_ref()?.name))),
            (
                "azure.credentialsSecretRef",
                azure.and_then(|it| Some(&*it.credentials_secret_ref.as_ref()?.name)),
            ),
            ("azure.caSecretRef", azure.and_then(|it| Some(&*it.ca_secret_ref.as_ref()?.name))),
            ("gcs.credentialsSecretRef", gcs.and_then(|it| Some(&*it.credentials_secret_ref.as_ref()?.name))),
            ("encryption.keySecretRef", self.key_secret()),
        ];
        all.into_iter().filter_map(|(field, name)| Some((field, name?)))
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

    /// Where a request names the bucket: Path, or VirtualHosted for BUCKET.HOST. The default is Path with an
    /// endpoint or with dots in the bucket's name, and else VirtualHosted.
    pub addressing: Option<Addressing>,

    /// The access key. Without it, the pod's cloud identity is used.
    pub credentials_secret_ref: Option<CredentialsSecretRef>,

    /// A private CA that vouches for the endpoint.
    pub ca_secret_ref: Option<EndpointCaSecretRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Addressing {
    Path,
    VirtualHosted,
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

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AzureRepository {
    /// The storage account's name.
    pub account: String,

    /// The container's name. It must exist.
    pub container: String,

    /// A directory in the container. Several clusters may share one.
    pub prefix: Option<String>,

    /// The account's URL. The default is https://ACCOUNT.blob.core.windows.net.
    pub endpoint: Option<String>,

    /// The account key or a SAS token. Without it, the pod's cloud identity is used.
    pub credentials_secret_ref: Option<AzureSecretRef>,

    /// A private CA that vouches for the endpoint.
    pub ca_secret_ref: Option<EndpointCaSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AzureSecretRef {
    /// The name of a Secret in the cluster's namespace, with AZURE_STORAGE_KEY, AZURE_STORAGE_ACCOUNT_KEY or
    /// AZURE_STORAGE_SAS_TOKEN.
    pub name: String,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcsRepository {
    /// The bucket's name. It must exist.
    pub bucket: String,

    /// A directory in the bucket. Several clusters may share one.
    pub prefix: Option<String>,

    /// The server's URL. The default is https://storage.googleapis.com.
    pub endpoint: Option<String>,

    /// A service account's key, in JSON. Without it, the pod's cloud identity is used.
    pub credentials_secret_ref: Option<GcsSecretRef>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcsSecretRef {
    /// The name of a Secret in the cluster's namespace.
    pub name: String,

    /// The key that holds the JSON. The default is the Secret's only key.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepositoryEncryption {
    /// The secret keys. Keep a copy outside Kubernetes: nothing can be restored without them.
    pub key_secret_ref: KeySecretRef,

    /// Further public keys that everything new is encrypted to, such as one whose identity is kept offline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipients: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeySecretRef {
    /// The name of a Secret in the cluster's namespace. Its key `identity` holds one or more identities, as
    /// age-keygen writes them. Those in its optional key `retired` only decrypt.
    pub name: String,
}

impl KeySecretRef {
    pub const IDENTITY: &str = "identity";
    pub const RETIRED: &str = "retired";
}
