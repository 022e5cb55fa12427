//! `storage.autoGrow`.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::json;

use super::assert_says;
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::Action;

const GIBIBYTE: u64 = 1 << 30;

pub fn pvc(ordinal: u16, requested: &str, capacity: &str) -> PersistentVolumeClaim {
    serde_json::from_value(json!({
        "metadata": {"name": format!("data-shop-{ordinal}")},
        "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": requested}}},
        "status": {"capacity": {"storage": capacity}},
    }))
    .unwrap()
}

/// Two instances with a limit of 2Gi, of which `shop-1` reports a nearly full file system of this size.
fn growing(sizes: [&str; 2], low: Option<u64>) -> Sim {
    let mut sim = Sim::healthy(json!({"replicas": 2, "storage": {"autoGrow": {"limit": "2Gi"}}}));
    sim.snapshot.pvcs = vec![pvc(0, sizes[0], sizes[0]), pvc(1, sizes[1], sizes[1])];
    sim.report(1).low_disk = low;
    sim
}

fn requests(sim: &Sim) -> Vec<String> {
    let request = |action| match action {
        Action::Apply(pvc) if pvc.kind == Kind::PersistentVolumeClaim => {
            Some(pvc.body["spec"]["resources"]["requests"]["storage"].as_str().unwrap().to_owned())
        }
        _ => None,
    };
    sim.plan().actions.into_iter().filter_map(|step| request(step.action)).collect()
}

#[test]
fn one_nearly_full_volume_grows_all_by_half_and_no_further_than_the_limit() {
    assert_eq!(requests(&growing(["1Gi"; 2], None)), [""; 0]);
    assert_eq!(requests(&growing(["1Gi"; 2], Some(GIBIBYTE / 20 * 19))), ["1536Mi"; 2]);
    assert_eq!(requests(&growing(["1536Mi"; 2], Some(GIBIBYTE / 2 * 3))), ["2Gi"; 2]);
    let mut full = growing(["2Gi"; 2], Some(2 * GIBIBYTE));
    assert_eq!(requests(&full), [""; 0]);
    assert_says(&full, "StorageSufficient", "False LimitReached: PVC data-shop-1 of 2Gi");
    full.converge();
    assert_says(&full, "Ready", "True");
}

#[test]
fn neither_a_report_from_before_the_growth_nor_a_shared_disk_grows_a_claim() {
    for total in [GIBIBYTE, 500 * GIBIBYTE] {
        assert_eq!(requests(&growing(["1536Mi"; 2], Some(total))), [""; 0]);
    }
}

#[test]
fn a_new_claim_catches_up_with_those_that_have_grown() {
    assert_eq!(requests(&growing(["1536Mi", "1Gi"], None)), ["1536Mi"]);
}

#[test]
fn without_auto_grow_a_nearly_full_volume_is_only_reported() {
    let mut sim = Sim::healthy(json!({"replicas": 1}));
    sim.snapshot.pvcs = vec![pvc(0, "1Gi", "1Gi")];
    sim.report(0).low_disk = Some(GIBIBYTE);
    assert_eq!(requests(&sim), [""; 0]);
    assert_says(&sim, "StorageSufficient", "False NearlyFull");
}
