//! The webhook serves PgBackup.

use pgkeel_admission::related::RelatedObjects;
use pgkeel_admission::review::Request;
use pgkeel_admission::target::AdmissionTarget;
use serde_json::{Value, json};

use crate::review;

/// The errors and the warnings, where no cluster exists.
fn findings(operation: &str, new: &Value, old: &Value) -> (usize, usize) {
    let request = Request::parse(review("PgBackup", operation, new, old).to_string().as_bytes()).unwrap();
    let verdict = AdmissionTarget::of(&request).validate(&RelatedObjects::default());
    (verdict.errors.len(), verdict.warnings.len())
}

#[test]
fn a_new_backup_is_warned_of_a_missing_cluster_and_a_stored_one_cannot_change() {
    let backup = |method| json!({"metadata": {"name": "b1"}, "spec": {"cluster": "shop", "method": method}});
    assert_eq!(findings("CREATE", &backup("Dump"), &Value::Null), (0, 1));
    assert_eq!(findings("UPDATE", &backup("Dump"), &backup("Dump")), (0, 0));
    assert_eq!(findings("UPDATE", &backup("Physical"), &backup("Dump")), (1, 0));
}
