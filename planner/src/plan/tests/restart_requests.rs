//! Restarts that others ask for in the template, and the one that a cloud identity needs.

use pgkeel_common::conditions::READY;
use serde_json::{Value, json};

use super::assert_says;
use super::changes::{led_by, set};
use super::growth::pvc;
use super::maintenance::{assert_pending, window};
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::render::digest;
use crate::render::mounts::Mounts;
use crate::render::pod::{self, Release};

const NOTHING: [&str; 0] = [];
const ROLLOUT: [&str; 3] = ["shop-2", "shop-1", "shop-0"];

fn annotate(template: &mut Value) {
    template["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "noon".into();
}

fn reload(template: &mut Value) {
    let variables = template["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    variables.push(json!({"name": "STAKATER_WORDS_SECRET", "value": "1f"}));
}

fn ask(sim: &mut Sim, mark: fn(&mut Value)) {
    let mut template = set(sim)["template"].clone();
    mark(&mut template);
    sim.tamper(Kind::StatefulSet, "shop", json!({"spec": {"template": template}}));
}

#[test]
fn a_mark_in_the_template_restarts_each_pod_once_with_the_primary_last() {
    for mark in [annotate, reload] {
        let mut sim = led_by(2);
        ask(&mut sim, mark);
        assert_eq!(sim.planned(), ["patch StatefulSet shop"]);
        assert_eq!(sim.converge(), ["shop-1", "shop-0", "shop-2"]);
        assert_eq!(set(&sim)["updateStrategy"]["type"], "RollingUpdate");
        assert_says(&sim, READY, "True");
    }
}

#[test]
fn a_mark_outlives_a_resize_and_a_new_stateful_set_and_the_specs_own_annotation_does_not() {
    let mut sim =
        Sim::healthy(json!({"resources": {"requests": {"cpu": "1"}}, "pod": {"annotations": {"a": "b"}}}));
    ask(&mut sim, annotate);
    ask(&mut sim, reload);
    assert_eq!(sim.converge(), ROLLOUT);
    sim.edit(json!({"resources": {"requests": {"cpu": "2"}}}));
    assert_eq!(sim.converge(), NOTHING);

    sim.snapshot.pvcs = (0..3).map(|ordinal| pvc(ordinal, "2Gi", "2Gi")).collect();
    assert!(sim.settle().contains(&"delete StatefulSet shop".to_owned()));
    assert_eq!(sim.converge(), NOTHING);

    sim.edit(json!({"pod": {"annotations": null}}));
    assert_eq!(sim.converge().len(), 3);
    let annotations = &set(&sim)["template"]["metadata"]["annotations"];
    assert!(annotations["a"].is_null() && annotations["kubectl.kubernetes.io/restartedAt"] == "noon");
}

#[test]
fn a_mark_waits_for_the_maintenance_window() {
    let mut sim = Sim::healthy(window());
    ask(&mut sim, reload);
    assert_eq!(sim.converge(), NOTHING);
    assert_pending(&sim, &["Replacing shop-0, shop-1, shop-2, each because its template has changed."]);
}

#[test]
fn a_lost_pod_is_never_left_to_come_back_from_an_earlier_revision() {
    for (is_current, planned) in [(true, None), (false, Some("patch StatefulSet shop"))] {
        let mut sim = led_by(0);
        let status = sim.snapshot.stateful_set.as_mut().unwrap().status.as_mut().unwrap();
        status.current_revision =
            if is_current { status.update_revision.clone() } else { Some("earlier".into()) };
        sim.instance(1).ready = false;
        assert_eq!(sim.planned(), Vec::from_iter(planned));
    }
}

fn identity(role: Value) -> Value {
    json!({"pod": {"serviceAccountAnnotations": {"eks.amazonaws.com/role-arn": role}}})
}

#[test]
fn a_cloud_identity_replaces_the_pods_once_the_service_account_has_it() {
    let mut sim = led_by(0);
    for role in [json!("a"), json!("b"), Value::Null] {
        sim.edit(identity(role));
        let steps = sim.plan().actions;
        let others = steps.iter().filter(|step| !step.action.to_string().contains("ServiceAccount"));
        others.for_each(|step| sim.take(&step.action));
        assert_eq!(sim.planned(), ["apply ServiceAccount shop-agent"]);
        assert_eq!(sim.converge().len(), 3);
    }
}

#[test]
fn a_released_cluster_with_an_identity_keeps_its_pods_until_that_changes() {
    let mut sim = Sim::healthy(identity(json!("a")));
    let release = Release { version: 1, ..Release::of(&sim.settings) };
    let template = pod::template("shop", &sim.snapshot.wanted_spec(), &release, &Mounts::default());
    let annotations =
        json!({"pgkeel.dev/template-version": "1", "pgkeel.dev/template-digest": digest(&template)});
    let unmarked = json!({"metadata": {"annotations": {"pgkeel.dev/identity": null}}});
    sim.tamper(
        Kind::StatefulSet,
        "shop",
        json!({"metadata": {"annotations": annotations}, "spec": {"template": unmarked}}),
    );
    sim.snapshot.topology.instances.clear();
    sim.run_pods();
    assert_eq!(sim.converge(), NOTHING);
    sim.edit(identity(json!("b")));
    assert_eq!(sim.converge(), ROLLOUT);
}
