//! Volumes whose driver does not grow them under a running pod.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::conditions::READY;
use serde_json::{Value, json};

use super::condition;
use super::growth::pvc;
use super::maintenance::{assert_pending, window};
use crate::fixture::{NOW, Sim, deleted};

/// `shop-0` has waited for two minutes, and its PVC has these fields in its status.
fn growing(mut spec: Value, status: Value) -> Sim {
    spec["storage"] = json!({"size": "2Gi"});
    let mut sim = Sim::healthy(spec);
    let mut pvc = json!(pvc(0, "2Gi", "1Gi"));
    json_patch::merge(&mut pvc["status"], &status);
    sim.snapshot.pvcs = vec![serde_json::from_value(pvc).unwrap()];
    sim.now += SignedDuration::from_secs(119);
    assert_eq!(sim.converge(), [""; 0]);
    sim.now += SignedDuration::from_secs(1);
    sim
}

fn pending() -> Value {
    json!({"conditions": [{"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": NOW.to_string()}]})
}

#[test]
fn a_pod_is_replaced_once_for_a_file_system_that_the_kubelet_does_not_grow() {
    let mut sim = growing(json!({}), pending());
    assert_eq!(deleted(&sim.settle()), ["shop-0"]);
    sim.run_pods();
    sim.instance(0).created = sim.now;
    sim.now += SignedDuration::from_hours(1);
    assert_eq!(sim.planned(), [""; 0]);
}

#[test]
fn where_no_pod_is_replaced_status_gives_the_command() {
    let mut under_way = pending();
    under_way["allocatedResourceStatuses"] = json!({"storage": "NodeResizeInProgress"});
    for (spec, status, command) in [
        (json!({"replicas": 1}), pending(), "`kubectl delete pod -n ns shop-0`"),
        (json!({}), json!({}), "`kubectl pgkeel hibernate -n ns shop`"),
        (json!({}), under_way, "is growing to 2Gi"),
    ] {
        let sim = growing(spec, status);
        assert!(sim.planned().is_empty() && condition(&sim, READY).contains(command), "{command}");
    }
}

#[test]
fn that_restart_waits_for_the_window_unless_the_volume_is_nearly_full() {
    let mut sim = growing(window(), pending());
    assert_pending(&sim, &["Replacing shop-0, because its file system grows only when it is mounted again."]);
    sim.report(0).low_disk = Some(1 << 30);
    assert_eq!(sim.planned(), ["delete Pod shop-0"]);
}
