//! Metrics from a user's own SQL.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::agent::APP;

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Monitoring {
    /// Each instance runs these when it is scraped: read-only, and as the role `pgkeel_monitor`, which has
    /// `pg_monitor` and what you grant it. A change restarts nothing.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub queries: Vec<CustomQuery>,
}

#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CustomQuery {
    /// The metric is `pgkeel_query_` and this name. It is a counter if the name ends in `_total`, and else a gauge.
    pub name: String,

    /// The database to run it in. The default is `app`.
    pub database: Option<String>,

    /// One SELECT, which may take 5 seconds and return 1000 rows. The column `value` is the metric's value, and
    /// the other columns are its labels.
    pub sql: String,
}

impl CustomQuery {
    pub fn database(&self) -> &str {
        self.database.as_deref().unwrap_or(APP)
    }
}
