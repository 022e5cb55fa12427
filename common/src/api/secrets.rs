//! What a user adds to the Secrets that hold a login.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretSettings {
    /// Labels for each login Secret, the superuser's too.
    pub labels: BTreeMap<String, String>,

    /// Annotations for each login Secret, the superuser's too.
    pub annotations: BTreeMap<String, String>,

    /// More keys, each with a template. `{username}`, `{password}`, `{dbname}`, `{host}`, `{port}`, `{replica-host}`,
    /// `{replica-port}`, `{pooler-host}` and `{pooler-port}` are filled in, escaped for a URI. `{password:raw}` and the
    /// like are not escaped. `{{` and `}}` give a brace.
    pub keys: BTreeMap<String, String>,
}
