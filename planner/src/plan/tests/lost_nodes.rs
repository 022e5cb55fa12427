//! A node that never returns.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::Problem;
use pgkeel_common::conditions::READY;
use pgkeel_common::reason::Reason;
use serde_json::json;

use super::changes::led_by;
use super::{assert_says, condition};
use crate::fixture::NOW;
use crate::snapshot::pod_status::node_lost_at;

const DELETE_POD: &str = "`kubectl delete pod -n ns shop-2 --force`";
const DELETE_PVC: &str = "`kubectl delete pvc -n ns data-shop-2 --wait=false`";

#[test]
fn a_node_is_lost_when_its_pod_is_marked_from_outside_or_does_not_go() {
    let now = NOW.to_string();
    let conditions = |containers: &str, reason: Option<&str>| {
        let ready = json!({"type": "Ready", "status": "False", "reason": reason, "lastTransitionTime": now});
        json!({"status": {"conditions": [ready, {"type": "ContainersReady", "status": containers}]}})
    };
    for (pod, expected) in [
        (conditions("True", None), Some(NOW)),
        (conditions("False", Some("ContainersNotReady")), None),
        (conditions("True", Some("ReadinessGatesNotReady")), None),
        (json!({"metadata": {"deletionTimestamp": now}}), Some(NOW + SignedDuration::from_secs(30))),
        (json!({"metadata": {"deletionTimestamp": now, "finalizers": ["a/b"]}}), None),
    ] {
        assert_eq!(node_lost_at(&serde_json::from_value(pod.clone()).unwrap()), expected, "{pod}");
    }
}

#[test]
fn status_gives_the_commands_and_never_offers_to_delete_what_may_be_the_newest_data() {
    let mut sim = led_by(0);
    sim.edit(json!({"image": "postgres:17.9"}));
    let lost = sim.instance(2);
    (lost.ready, lost.terminating, lost.node_lost_at) =
        (false, true, Some(NOW + SignedDuration::from_secs(1)));
    sim.settle();
    assert_says(&sim, READY, "False RollingOut");
    sim.now += SignedDuration::from_secs(1);
    assert_says(&sim, READY, "False NodeLost: shop-2: its node node-2 does not answer");
    assert!([DELETE_POD, DELETE_PVC].iter().all(|command| condition(&sim, READY).contains(command)));

    sim.open_election(&[]);
    let said = condition(&sim, READY);
    assert!(said.contains(DELETE_POD) && !said.contains("pvc"), "{said}");
}

#[test]
fn a_pod_that_its_volume_ties_to_a_node_is_given_the_way_out() {
    for (cause, is_offered) in
        [("2 node(s) didn't match PersistentVolume's node affinity.", true), ("3 Insufficient cpu.", false)]
    {
        let mut sim = led_by(0);
        sim.never_starts(2);
        sim.instance(2).pod_problem = Some(Problem { reason: Reason::Unschedulable, message: cause.into() });
        assert_says(&sim, READY, "False Unschedulable");
        assert_eq!(condition(&sim, READY).contains(DELETE_PVC), is_offered);
    }
}

#[test]
fn a_poolers_pod_is_named_too() {
    let mut sim = super::pooler::pooled();
    sim.snapshot
        .topology
        .poolers
        .values_mut()
        .for_each(|pod| (pod.node, pod.node_lost_at) = (Some("n".into()), Some(NOW)));
    assert!(condition(&sim, READY).contains("`kubectl delete pod -n ns shop-pooler-0 --force`"));
}
