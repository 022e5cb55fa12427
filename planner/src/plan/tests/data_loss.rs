//! Every volume is empty, and the leader record says that there was data.

use pgkeel_common::agent::{Problem, State};
use pgkeel_common::annotations::LAST_RESTORE;
use pgkeel_common::conditions::{AVAILABLE, STALLED};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Term;
use serde_json::{Value, json};

use super::archiving::{give_keys, s3};
use super::assert_says;
use crate::fixture::Sim;
use crate::kind::Kind;

fn restoring(name: &str) -> Value {
    json!({"bootstrap": {"restore": {"repository": s3("b"), "targetName": name}}})
}

fn lost(spec: Value) -> Sim {
    let mut sim = Sim::new(spec);
    give_keys(&mut sim);
    sim.converge();
    for ordinal in 0..3 {
        sim.instance(ordinal).ready = false;
        let report = sim.report(ordinal);
        report.state = State::Blocked;
        report.problems = vec![Problem { reason: Reason::DataLost, message: "every PVC is empty".into() }];
    }
    sim
}

/// Deletes the PgCluster, and creates it with these fields.
fn recreate(sim: &mut Sim, spec: Value) {
    sim.snapshot.cluster = Sim::new(spec).snapshot.cluster;
    sim.snapshot.stateful_set = None;
    sim.snapshot.objects.remove(&(Kind::StatefulSet, "shop".into()));
}

fn start_over(sim: &mut Sim) -> Option<Term> {
    sim.settle();
    sim.snapshot.config().unwrap().start_over
}

#[test]
fn the_restore_that_made_the_data_does_not_run_again() {
    for spec in [json!({}), restoring("first")] {
        let mut sim = lost(spec.clone());
        assert_eq!(start_over(&mut sim), None);
        assert_says(&sim, STALLED, "True DataLost: shop-0: every PVC is empty");
        assert_says(&sim, AVAILABLE, "False DataLost");
        recreate(&mut sim, spec);
        assert_eq!(start_over(&mut sim), None);
    }
}

#[test]
fn nor_does_one_that_was_never_noted() {
    let mut sim = lost(restoring("first"));
    sim.tamper(Kind::Secret, "shop-agent", json!({"metadata": {"annotations": {LAST_RESTORE.key: null}}}));
    assert_eq!(start_over(&mut sim), None);
    sim.snapshot.objects.remove(&(Kind::Secret, "shop-agent".into()));
    assert_eq!(start_over(&mut sim), None);
}

#[test]
fn one_that_is_asked_for_since_runs_once() {
    for before in [json!({}), restoring("first")] {
        let mut sim = lost(before);
        recreate(&mut sim, restoring("second"));
        assert_eq!(start_over(&mut sim), Some(Term(1)));
        assert_says(&sim, STALLED, "False");
        sim.converge();
        sim.instance(0).ready = false;
        assert_eq!(start_over(&mut sim), None);
    }
}

#[test]
fn it_may_be_of_an_earlier_major() {
    let mut sim = lost(json!({}));
    sim.settle();
    sim.edit(restoring("second"));
    sim.edit(json!({"image": "postgres:16"}));
    assert_eq!(start_over(&mut sim), Some(Term(1)));
    assert_eq!(sim.snapshot.config().unwrap().major, 16);
}
