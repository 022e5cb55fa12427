//! Consent to a new major version, or to an image that sorts text differently.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    /// The major version that `image` may move to, such as 18. By itself it changes nothing, and it may stay
    /// in the spec afterwards.
    pub to_version: Option<i32>,

    /// Lets an image that sorts text differently roll out. The new primary then rebuilds the indexes that depend on
    /// that, and admits no clients until it has. Remove it afterwards.
    pub reindex: bool,
}
