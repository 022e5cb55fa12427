//! Counts that others write to the StatefulSet.

use serde_json::json;

use super::assert_says;
use crate::fixture::{Sim, topology};
use crate::kind::Kind;
use crate::plan::DryRunResult;

fn scale(sim: &mut Sim, count: u16) {
    sim.tamper(Kind::StatefulSet, "shop", json!({"spec": {"replicas": count}}));
}

fn counts(sim: &Sim) -> (i32, u16) {
    (sim.snapshot.cluster.spec.replicas, sim.snapshot.count())
}

#[test]
fn the_cluster_follows_each_direct_scale_also_after_edits_that_wrote_nothing() {
    let mut sim = Sim::healthy(json!({}));
    for count in [0, 2, 3, 1] {
        sim.edit(json!({"deletionProtection": true}));
        scale(&mut sim, count);
        assert_eq!(sim.planned(), [format!("set spec.replicas to {count}")]);
        assert_says(&sim, "Ready", "False");
        sim.converge();
        assert_eq!(counts(&sim), (count.into(), count));
    }
}

#[test]
fn the_cluster_wins_if_it_has_changed_too_or_is_a_new_one() {
    type Change = fn(&mut Sim);
    let changes: [(Change, u16); 3] = [
        (|sim| sim.edit(json!({"replicas": 4})), 4),
        (|sim| sim.edit(json!({"parameters": {"jit": "off"}})), 3),
        (|sim| sim.snapshot.cluster.metadata.uid = Some("uid-2".into()), 3),
    ];
    for (change, count) in changes {
        let mut sim = Sim::healthy(json!({}));
        scale(&mut sim, 2);
        change(&mut sim);
        sim.settle();
        assert_eq!(counts(&sim), (count.into(), count));
    }
}

#[test]
fn a_count_that_is_refused_is_put_back_with_the_cause_even_with_no_webhook() {
    let mut sim = Sim::healthy(json!({}));
    let undone = |sim: &mut Sim, count, words: &str| {
        scale(sim, count);
        let event = sim.plan().actions.pop().unwrap().event.unwrap();
        assert!(event.warning && event.message.contains(words), "{event:?}");
        assert_eq!((sim.settle(), counts(sim)), (vec!["apply StatefulSet shop".to_owned()], (3, 3)));
    };
    undone(&mut sim, 99, "spec.replicas: ");
    sim.admission = |_| DryRunResult::Refused("a policy says no".into());
    undone(&mut sim, 5, "a policy says no");
}

#[test]
fn a_count_stays_while_admission_does_not_answer_or_the_cluster_is_paused() {
    let mut sim = Sim::healthy(json!({}));
    sim.admission = |_| DryRunResult::Unknown("timed out".into());
    scale(&mut sim, 5);
    assert_eq!((sim.settle().len(), counts(&sim)), (0, (3, 5)));
    assert_says(&sim, "Ready", "False WriteFailed");
    sim.edit(json!({"paused": true}));
    assert_says(&sim, "Ready", "False Paused");
}

#[test]
fn a_primary_that_a_direct_scale_stops_is_started_again_only_if_it_is_awaited() {
    let mut sim = Sim::healthy(json!({}));
    sim.snapshot.topology.record = topology(3, 2, 1).record;
    sim.run_pods();
    scale(&mut sim, 1);
    (1..3).for_each(|ordinal| sim.instance(ordinal).terminating = true);
    sim.settle();
    assert_eq!(counts(&sim), (1, 1));

    sim.snapshot.topology.instances.retain(|_, instance| !instance.terminating);
    sim.open_election(&["shop-2"]);
    sim.settle();
    assert_eq!(counts(&sim), (1, 3));
    sim.converge();
    assert_eq!(counts(&sim), (1, 1));
}
