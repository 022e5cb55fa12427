//! Which restore may replace data that is lost: one that was asked for after that data was last served.
//!
//! The `bootstrap.restore` that made a database stays in its manifest for years. Running it again would silently go
//! back to that old point.

use pgkeel_common::annotations::LAST_RESTORE;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_protocol::{Record, Term};
use serde_json::json;

use crate::render::digest;
use crate::snapshot::ClusterSnapshot;

fn asked(spec: &PgClusterSpec) -> Option<String> {
    spec.bootstrap.restore.as_ref().map(|restore| digest(&json!(restore)))
}

/// The next value of [`LAST_RESTORE`], unless the cluster has never had a restore.
pub fn last_restore(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<String> {
    let noted = LAST_RESTORE.get(snapshot.agent_secret());
    let had_data = snapshot.topology.record.as_ref().is_some_and(Record::had_data);
    if !had_data || snapshot.topology.serving().is_some() {
        return asked(spec).or(noted.map(|_| String::new()));
    }
    // A restore that was never noted may be the present one.
    let had_none = snapshot.config().is_some_and(|config| config.restore.is_none());
    noted.or(asked(spec).map(|asked| if had_none { String::new() } else { asked }))
}

/// The term whose data the spec's restore may replace, if no volume holds any.
pub fn start_over(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<Term> {
    let is_new = asked(spec).is_some_and(|asked| Some(asked) != last_restore(snapshot, spec));
    snapshot.topology.term().filter(|_| is_new)
}
