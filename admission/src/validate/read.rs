//! From a spec in JSON to its type.

use std::borrow::Cow;

use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::quantity;
use serde::Deserialize;
use serde_json::Value;

use super::{Rule, Verdict};

/// Reads any spec that passed the CRD's schema.
///
/// The schema lets a quantity be anything, so one that is no string or number is read as its JSON text, for
/// validation to refuse along with the other faults.
pub fn read_cluster(spec: &Value) -> Result<PgClusterSpec, Verdict> {
    let mut readable = Cow::Borrowed(spec);
    for (place, value) in
        quantity::find(spec).into_iter().filter(|(_, value)| !value.is_string() && !value.is_number())
    {
        if let Some(slot) = readable.to_mut().pointer_mut(&place.pointer()) {
            *slot = value.to_string().into();
        }
    }
    PgClusterSpec::deserialize(&*readable).map_err(|error| unreadable(&error))
}

pub fn unreadable(error: &serde_json::Error) -> Verdict {
    let message = format!(
        "cannot be read: {:.200}. `kubectl explain` shows the fields and their types.",
        error.to_string()
    );
    Verdict::only(Rule::Unreadable, "spec", message)
}
