//! How an agent reaches a repository.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A repository, with its Secrets read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    S3(Bucket),
    #[serde(rename = "folder")]
    Directory(String),
    /// Why it cannot be reached, such as a missing Secret. WAL is held meanwhile.
    Unavailable(String),
}

impl Location {
    /// Tells one location from another in a report. Anyone may read that, so the secret key is no part of it.
    pub fn fingerprint(&self) -> String {
        fingerprint(&match self {
            Self::S3(Bucket { name, prefix, endpoint, region, key, authorities }) => {
                json!([name, prefix, endpoint, region, key.as_ref().map(|key| &key.id), authorities])
            }
            Self::Directory(text) | Self::Unavailable(text) => json!(text),
        })
    }
}

/// FNV-1a, because the operator and an agent of another release must agree.
pub(super) fn fingerprint(value: &Value) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", value.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step))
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
