//! Rollouts, scaling and storage.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::{Problem, Request, State};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Ordinal, Term};
use serde_json::{Value, json};

use super::assert_says;
use crate::fixture::{Sim, deleted};
use crate::kind::Kind;
use crate::plan::Wait;

const NOTHING: [&str; 0] = [];

pub fn set(sim: &Sim) -> &Value {
    &sim.snapshot.object(Kind::StatefulSet, "shop").unwrap().data["spec"]
}

pub fn led_by(primary: u16) -> Sim {
    let mut sim = Sim::healthy(json!({}));
    sim.snapshot.topology.record = crate::fixture::topology(3, primary, 1).record;
    sim.run_pods();
    sim
}

/// A new image is on its way, and `shop-2` has just been made from it.
pub fn rolling() -> Sim {
    let mut sim = led_by(0);
    sim.edit(json!({"image": "postgres:17.9"}));
    assert_eq!(deleted(&sim.settle()), ["shop-2"]);
    sim.run_pods();
    sim
}

#[test]
fn a_rollout_takes_the_standbys_first_and_ends_with_rolling_update() {
    let mut sim = led_by(2);
    sim.edit(json!({"image": "postgres:17.9"}));
    assert_eq!(sim.settle(), ["change the template of StatefulSet shop", "delete Pod shop-1"]);
    assert_eq!(set(&sim)["updateStrategy"], json!({"type": "OnDelete"}));
    assert_eq!(sim.converge(), ["shop-0", "shop-2"]);
    assert_eq!(
        set(&sim)["updateStrategy"],
        json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 15}})
    );
}

#[test]
fn a_rollout_stops_at_a_pod_that_fails_and_reverting_replaces_only_that_one() {
    let failures: [fn(&mut Sim); 3] = [
        |sim| sim.never_starts(2),
        |sim| sim.report(2).state = State::Blocked,
        |sim| (sim.instance(2).ready, sim.report(2).state) = (false, State::Starting),
    ];
    for fail in failures {
        let mut sim = rolling();
        fail(&mut sim);
        assert_eq!(sim.planned(), NOTHING);
        sim.edit(json!({"image": "postgres:17"}));
        assert_eq!(deleted(&sim.settle()), ["shop-2"]);
        assert_eq!(sim.converge(), NOTHING);
    }
}

#[test]
fn trouble_on_the_old_pods_does_not_spread_a_template_that_has_failed() {
    let mut sim = rolling();
    sim.open_election(&[]);
    sim.never_starts(2);
    sim.instance(1).running = false;
    sim.now += SignedDuration::from_hours(1);
    assert_eq!(sim.planned(), NOTHING);
}

#[test]
fn a_rollout_waits_out_an_election_and_a_clone() {
    let mut sim = rolling();
    sim.open_election(&[]);
    assert_eq!(sim.planned(), NOTHING);

    let mut sim = rolling();
    (sim.instance(1).ready, sim.report(1).state) = (false, State::Cloning);
    assert_eq!(sim.planned(), NOTHING);
}

#[test]
fn a_rollout_waits_until_a_standby_votes() {
    let mut sim = rolling();
    assert_eq!(sim.planned(), ["delete Pod shop-1"]);
    sim.snapshot.topology.record.as_mut().unwrap().voters.clear();
    assert_eq!(sim.planned(), NOTHING);
}

#[test]
fn pods_that_never_ran_are_all_replaced_by_the_edit_that_cures_them() {
    let mut sim = Sim::healthy(json!({"pod": {"nodeSelector": {"no": "such"}}}));
    sim.snapshot.topology.record = None;
    (0..3).for_each(|ordinal| sim.never_starts(ordinal));
    sim.edit(json!({"pod": null}));
    assert_eq!(deleted(&sim.settle()), ["shop-2", "shop-1", "shop-0"]);
}

#[test]
fn a_new_release_replaces_no_pod_until_something_else_does() {
    let mut sim = Sim::healthy(json!({}));
    let agent = |sim: &Sim| set(sim)["template"]["spec"]["initContainers"][0]["image"].clone();
    sim.settings.agent_image = "pgkeel:2".into();
    assert_eq!(sim.planned(), NOTHING);
    assert_says(&sim, "Ready", "True");
    assert_says(
        &sim,
        "AgentCurrent",
        "False OlderAgent: The agent of pgkeel:1 still runs in shop-0, shop-1, shop-2.",
    );
    sim.edit(json!({"replicas": 4}));
    assert_eq!((sim.converge().len(), agent(&sim)), (0, json!("pgkeel:1")));
    sim.edit(json!({"pod": {"annotations": {"a": "b"}}}));
    assert_eq!((sim.converge().len(), agent(&sim)), (4, json!("pgkeel:2")));
    assert_says(&sim, "AgentCurrent", "True");

    sim.settings.agent_image = "pgkeel:3".into();
    for (replicas, image) in [(0, "pgkeel:2"), (2, "pgkeel:3")] {
        sim.edit(json!({"replicas": replicas}));
        assert_eq!((sim.converge().len(), agent(&sim)), (0, json!(image)));
    }
}

#[test]
fn a_parameter_restarts_only_the_pods_that_ask_for_it_and_each_only_once() {
    let mut sim = led_by(1);
    sim.edit(json!({"parameters": {"Work_Mem": "8MB"}}));
    assert_eq!(sim.converge(), NOTHING);
    assert!(sim.snapshot.config().unwrap().parameters.contains_key("work_mem"));

    sim.edit(json!({"parameters": {"shared_buffers": "200MB"}}));
    sim.settle();
    (0..3).for_each(|ordinal| sim.report(ordinal).pending_restart = vec!["shared_buffers".into()]);
    assert_eq!(sim.converge(), ["shop-2", "shop-0", "shop-1"]);

    sim.report(2).pending_restart = vec!["shared_buffers".into()];
    assert_eq!(sim.planned(), NOTHING);
    assert!(matches!(&sim.plan().waits[..], [Wait::RestartDidNotHelp { pod, .. }] if pod == "shop-2"));

    // But a limit that the primary has lowered since is worth another.
    sim.report(2).pending_restart = vec!["max_connections".into()];
    assert_eq!(sim.planned(), ["delete Pod shop-2"]);
}

#[test]
fn a_scale_down_first_moves_the_primary_to_an_instance_that_stays() {
    let mut sim = led_by(2);
    sim.edit(json!({"replicas": 1}));
    sim.settle();
    assert_eq!(sim.snapshot.count(), 3);
    assert_eq!(
        sim.snapshot.config().unwrap().switchover,
        Some(Request { term: Term(1), target: Some(Ordinal(0)) })
    );
    sim.converge();
    let config = sim.snapshot.config().unwrap();
    assert_eq!((sim.snapshot.count(), config.instances, config.switchover), (1, 1, None));
}

#[test]
fn a_scale_down_during_an_election_keeps_the_voters_and_drops_the_rest() {
    let mut sim = Sim::healthy(json!({"replicas": 5}));
    sim.open_election(&[]);
    sim.edit(json!({"replicas": 1}));
    sim.settle();
    assert_eq!(sim.snapshot.count(), 3);
    assert_eq!(sim.plan().waits, [Wait::ScaleDown { to: 1, needed: "shop-2".into() }]);
}

#[test]
fn a_sick_cluster_hibernates_and_wakes_with_the_instances_that_are_awaited() {
    let mut sim = led_by(2);
    sim.open_election(&["shop-2"]);
    sim.edit(json!({"replicas": 0}));
    sim.settle();
    assert_eq!((sim.snapshot.count(), sim.snapshot.config().unwrap().instances), (0, 3));

    let first = sim.instance(0).clone();
    sim.snapshot.topology.instances.clear();
    sim.edit(json!({"replicas": 1}));
    sim.settle();
    assert_eq!(sim.snapshot.count(), 1);
    sim.snapshot.topology.instances.insert(Ordinal(0), first);
    sim.settle();
    assert_eq!(sim.snapshot.count(), 3);
}

#[test]
fn a_forged_report_cannot_make_more_pods_than_a_cluster_may_have() {
    let mut sim = led_by(0);
    sim.open_election(&["shop-65535"]);
    assert_eq!(sim.plan().count, 3);
}

#[test]
fn storage_grows_on_the_claims_in_use() {
    let pvc = |ordinal: u16, requested: &str, capacity: &str| {
        serde_json::from_value(json!({
            "metadata": {"name": format!("data-shop-{ordinal}")},
            "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": requested}}},
            "status": {"capacity": {"storage": capacity}},
        }))
        .unwrap()
    };
    let mut sim = Sim::healthy(json!({}));
    sim.snapshot.pvcs =
        vec![pvc(0, "1Gi", "1Gi"), pvc(1, "2Gi", "1Gi"), pvc(2, "2048Mi", "2Gi"), pvc(3, "1Gi", "1Gi")];
    sim.edit(json!({"storage": {"size": "2Gi"}}));
    let plan = sim.plan();
    let grown = sim.planned().into_iter().filter(|action| action.contains("PersistentVolumeClaim"));
    assert_eq!(Vec::from_iter(grown), ["apply PersistentVolumeClaim data-shop-0"]);
    assert!(matches!(&plan.waits[..], [Wait::VolumeGrowth { pvc, .. }] if pvc == "data-shop-1"));
}

#[test]
fn a_rollout_waits_while_the_primary_misses_a_standby_that_still_looks_healthy() {
    let mut sim = rolling();
    sim.report(0).problems = vec![Problem { reason: Reason::StandbyLost, message: "no shop-2".into() }];
    assert_eq!(sim.planned(), NOTHING);
}

#[test]
fn a_rollout_waits_until_every_instance_has_accepted_the_rules_that_came_with_it() {
    let mut sim = led_by(0);
    sim.edit(json!({"image": "postgres:17.9", "hba": ["hostssl all /^( all scram-sha-256"]}));
    assert_eq!(deleted(&sim.settle()), NOTHING);
    sim.run_pods();
    assert_eq!(sim.planned(), ["delete Pod shop-2"]);
    sim.report(0).problems = vec![Problem { reason: Reason::BadHba, message: "a bad pattern".into() }];
    assert_eq!(sim.planned(), NOTHING);
}

#[test]
fn a_default_that_weakens_a_promise_is_named_and_changes_no_condition() {
    let mut sim = Sim::healthy(json!({}));
    let defaults = &mut sim.report(0).defaults;
    (defaults.asynchronous, defaults.read_only) = (Some("role report".into()), Some("database app".into()));
    for (type_, end) in [("Durable", "role report."), ("Available", "database app."), ("Ready", "")] {
        let said = super::condition(&sim, type_);
        assert!(said.starts_with("True") && said.ends_with(end), "{said}");
    }
}
