//! New PVCs get today's class and size, and a cluster with no data takes any correction.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pgkeel_common::agent::{Problem, State};
use pgkeel_common::annotations::{DATA, Data};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Lead};
use serde_json::{Value, json};

use super::assert_says;
use super::growth::pvc;
use crate::fixture::{Sim, deleted};
use crate::snapshot::pvc::PvcRequest;

const REPLACE: &str = "delete StatefulSet shop";

fn unbound(ordinal: u16, class: &str) -> PersistentVolumeClaim {
    let mut pvc = PersistentVolumeClaim { status: None, ..pvc(ordinal, "1Gi", "1Gi") };
    pvc.metadata.uid = Some(format!("claim-{ordinal}"));
    pvc.labels_mut().insert("pgkeel.dev/component".into(), "database".into());
    pvc.spec.as_mut().unwrap().storage_class_name = Some(class.to_owned());
    pvc
}

fn template(sim: &Sim) -> String {
    PvcRequest::of_template(sim.snapshot.stateful_set.as_ref().unwrap()).unwrap().to_string()
}

fn deletions(done: Vec<String>) -> Vec<String> {
    done.into_iter().filter(|action| action.starts_with("delete ")).collect()
}

#[test]
fn an_instance_that_is_added_after_a_growth_gets_the_new_size_whichever_write_was_the_last() {
    let mut sim = Sim::healthy(json!({"replicas": 2}));
    sim.settings.agent_image = "pgkeel:2".into();
    sim.snapshot.pvcs = vec![pvc(0, "3Gi", "3Gi"), pvc(1, "2Gi", "8Gi")];
    sim.edit(json!({"replicas": 3}));
    let mut done = Vec::new();
    // The planner has no memory, so one write at a time is a crash after each.
    while let Some(step) = sim.plan().actions.first() {
        sim.take(&step.action);
        sim.status();
        done.push(step.action.to_string());
        assert!(done.len() < 20, "{done:#?}");
        assert!(sim.snapshot.count() < 3 || template(&sim).starts_with("3Gi"), "{done:#?}");
    }
    assert_eq!(deletions(done), [REPLACE]);
    assert_eq!(sim.converge(), [""; 0]);
    assert_eq!(sim.snapshot.recorded_release().unwrap().agent_image, "pgkeel:1");
    assert_eq!(
        sim.snapshot.config().unwrap().volume_bytes,
        [(0, 3 << 30), (1, 8 << 30), (2, 3 << 30)].into()
    );
    assert_says(&sim, "Ready", "True");
}

#[test]
fn an_edit_while_the_stateful_set_is_gone_is_judged_against_what_it_remembered() {
    let mut sim = Sim::healthy(json!({}));
    sim.snapshot.pvcs = vec![pvc(0, "2Gi", "2Gi")];
    while sim.snapshot.stateful_set.is_some() {
        sim.take(&sim.plan().actions[0].action);
    }
    sim.edit(json!({"image": "postgres:16"}));
    assert_eq!(sim.converge(), [""; 0]);
    assert_says(&sim, "Stalled", "True InvalidSpec: spec.image: cannot downgrade");
    assert_eq!(sim.snapshot.accepted_spec().unwrap().image.as_str(), "postgres:17");
}

#[test]
fn a_stateful_set_that_may_not_be_deleted_holds_up_no_other_change() {
    let mut sim = Sim::healthy(json!({}));
    sim.snapshot.pvcs = vec![pvc(0, "2Gi", "2Gi")];
    sim.edit(json!({"image": "postgres:17.6"}));
    let mut done = Vec::new();
    for _ in 0..10 {
        for step in sim.plan().actions.iter().filter(|step| step.action.to_string() != REPLACE) {
            sim.take(&step.action);
            done.push(step.action.to_string());
        }
        sim.run_pods();
    }
    assert_eq!(deleted(&done), ["shop-2", "shop-1", "shop-0"]);
}

#[test]
fn a_pvc_that_was_moved_by_hand_stays_and_its_class_becomes_the_templates() {
    let mut sim = Sim::healthy(json!({"replicas": 2, "storage": {"storageClassName": "fast"}}));
    sim.snapshot.pvcs = vec![pvc(0, "1Gi", "1Gi"), unbound(1, "cheap")];
    assert_eq!(sim.planned(), [""; 0]);
    sim.edit(json!({"storage": {"storageClassName": "cheap"}}));
    assert_eq!(deletions(sim.settle()), [REPLACE]);
    assert_eq!(template(&sim), "1Gi of the class \"cheap\"");
}

#[test]
fn an_unbound_pvc_is_replaced_after_its_template() {
    for (correction, expected) in [
        (json!({"storageClassName": "fast"}), "1Gi of the class \"fast\""),
        (json!({"storageClassName": null}), "1Gi of the default class"),
        (json!({"size": "512Mi"}), "512Mi of the class \"fsat\""),
    ] {
        let mut sim = Sim::new(json!({"replicas": 1, "storage": {"storageClassName": "fsat"}}));
        sim.settle();
        sim.snapshot.pvcs = vec![unbound(0, "fsat")];
        assert_eq!(sim.planned(), [""; 0]);
        sim.edit(json!({"storage": correction}));
        assert_eq!(deletions(sim.settle()), [REPLACE, "delete PersistentVolumeClaim data-shop-0"]);
        assert_eq!(template(&sim), expected);
    }
}

#[test]
fn a_cluster_that_is_created_again_replaces_only_the_unbound_pvcs_that_were_left() {
    let mut sim = Sim::new(json!({"storage": {"storageClassName": "fast"}}));
    sim.snapshot.pvcs = vec![pvc(0, "1Gi", "1Gi"), unbound(1, "fsat"), unbound(2, "fast")];
    assert_eq!(deletions(sim.settle()), ["delete PersistentVolumeClaim data-shop-1"]);
}

/// Three instances on bound volumes, none of which serves.
fn stopped(spec: Value) -> Sim {
    let mut sim = Sim::healthy(spec);
    sim.snapshot.pvcs = (0..3).map(|ordinal| pvc(ordinal, "1Gi", "1Gi")).collect();
    sim.open_election(&[]);
    sim.settle();
    sim
}

#[test]
fn any_major_replaces_one_that_has_made_no_data_and_none_is_upgraded() {
    for image in ["postgres:16", "postgres:18-alpine"] {
        let mut sim = stopped(json!({"bootstrap": {"initdb": {"locale": "xx_XX"}}}));
        let correction = json!({"image": image, "bootstrap": {"initdb": {"locale": "C"}}});
        let mut with_data = sim.clone();
        with_data.edit(correction.clone());
        assert_says(&with_data, "Stalled", "True InvalidSpec");

        let record = sim.snapshot.topology.record.as_mut().unwrap();
        let Lead::Election(election) = &mut record.lead else { panic!("no election is open") };
        (record.system, election.cause, election.last) = (None, Cause::NewCluster, None);
        sim.settle();
        assert_eq!(DATA.get(&sim.snapshot.stateful_set.as_ref().unwrap().metadata).unwrap(), Data::Absent);
        sim.edit(correction);
        assert_eq!(deleted(&sim.settle()).len(), 3);
        assert_eq!(sim.snapshot.accepted_spec().unwrap().image.as_str(), image);
        sim.converge();
        assert_says(&sim, "Ready", "True");
        assert_eq!(DATA.get(&sim.snapshot.stateful_set.as_ref().unwrap().metadata).unwrap(), Data::Present);
    }
}

#[test]
fn a_cluster_that_was_created_over_data_of_another_major_can_go_to_that_major() {
    let mut sim = stopped(json!({"image": "postgres:18"}));
    sim.edit(json!({"image": "postgres:17"}));
    for ordinal in 0..3 {
        assert_says(&sim, "Stalled", "True InvalidSpec: spec.image: cannot downgrade");
        let report = sim.report(ordinal);
        report.state = State::Blocked;
        report.problems = vec![Problem { reason: Reason::WrongMajor, message: "use 17".into() }];
    }
    assert_eq!(sim.converge().len(), 3);
    assert_eq!(sim.snapshot.config().unwrap().major, 17);
}

#[test]
fn a_lost_leader_record_is_no_sign_that_there_is_no_data() {
    let mut sim = stopped(json!({}));
    sim.snapshot.topology.record = None;
    assert_eq!(sim.snapshot.data(), Data::Present);
    sim.snapshot.topology.instances.clear();
    assert_eq!(sim.snapshot.data(), Data::Present);
}
