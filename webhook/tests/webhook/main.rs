//! The webhook's parts, with no Kubernetes.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail tests too")]

mod backups;
mod fuzz;
mod limits;
mod mutation;
mod needs;

use serde_json::{Value, json};

/// A cluster that uses every field.
fn ordinary() -> Value {
    let mut cluster: Value =
        serde_saphyr::from_str(include_str!("../../../admission/tests/admission/ordinary.yaml")).unwrap();
    cluster["metadata"] = json!({"name": "shop"});
    cluster
}

fn review(kind: &str, operation: &str, object: &Value, old_object: &Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "kind": {"group": "pgkeel.dev", "version": "v1", "kind": kind}, "namespace": "default",
        "operation": operation, "object": object, "oldObject": old_object,
    }})
}
