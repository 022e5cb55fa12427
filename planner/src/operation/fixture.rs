//! Operations on the cluster `shop`, for unit tests.

use kube::ResourceExt;
use pgkeel_common::api::PgOperation;
use pgkeel_common::conditions;
use serde_json::{Value, json};

use super::decide::decide;
use super::snapshot::OperationSnapshot;
use crate::fixture::NOW;
use crate::snapshot::topology::Topology;
use crate::task::Journal as _;

pub fn operation(name: &str, mut spec: Value) -> PgOperation {
    spec["cluster"] = "shop".into();
    let metadata = json!({"name": name, "uid": name, "creationTimestamp": conditions::time(NOW)});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

pub(super) fn snapshot(topology: Topology) -> OperationSnapshot {
    OperationSnapshot {
        name: "shop".into(),
        replicas: topology.instances.len() as u16,
        has_repository: true,
        topology,
        ..OperationSnapshot::default()
    }
}

/// An operation that has started on this fleet.
pub fn started(name: &str, spec: Value, topology: &Topology) -> PgOperation {
    let mut operation = operation(name, spec);
    let (journal, status) = decide(&operation, Some(&snapshot(topology.clone())), NOW);
    assert!(journal.start.is_some(), "{status:?}");
    operation.annotations_mut().extend(journal.text().map(|text| (journal.key(), text)));
    operation.status = Some(status);
    operation
}
