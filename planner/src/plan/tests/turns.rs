//! What holds a rollout up, and what must not.

use pgkeel_common::agent::{Problem, State};
use pgkeel_common::reason::Reason;
use serde_json::json;

use super::assert_says;
use super::changes::{led_by, rolling};
use crate::fixture::{Sim, deleted};
use crate::operation::fixture::started;

const NOTHING: [&str; 0] = [];

#[test]
fn a_failing_role_and_extension_are_both_reported_and_hold_up_no_rollout() {
    let mut sim = led_by(0);
    let problem = |reason, message: &str| Problem { reason, message: message.into() };
    sim.report(0).problems =
        vec![problem(Reason::RoleFailed, "role a: no"), problem(Reason::ExtensionFailed, "extension b: no")];
    assert_says(&sim, "Provisioned", "False RoleFailed: role a: no. extension b: no.");
    assert_says(&sim, "Reconciling", "True RoleFailed");
    assert_eq!(sim.status().instances[0].message, None);
    sim.edit(json!({"image": "postgres:17.9"}));
    assert_eq!(deleted(&sim.settle()), ["shop-2"]);
}

#[test]
fn pods_that_are_all_sick_are_still_replaced_one_at_a_time_and_the_primary_last() {
    let mut sim = led_by(2);
    sim.edit(json!({"image": "postgres:17.9"}));
    (0..3).for_each(|ordinal| sim.instance(ordinal).ready = false);
    assert_eq!(deleted(&sim.settle()), ["shop-1"]);
    sim.run_pods();
    (0..3).for_each(|ordinal| sim.instance(ordinal).ready = false);
    sim.instance(1).ready_changed = sim.now;
    assert_eq!(sim.planned(), NOTHING);
    sim.instance(1).ready = true;
    assert_eq!(sim.planned(), ["delete Pod shop-0"]);
}

#[test]
fn a_restart_replaces_each_pod_once_and_brings_the_new_agent() {
    for agent in ["pgkeel:1", "pgkeel:2"] {
        let mut sim = led_by(1);
        sim.settings.agent_image = agent.into();
        sim.snapshot.operations = vec![started("again", json!({"restart": {}}), &sim.snapshot.topology)];
        assert_eq!(sim.converge(), ["shop-2", "shop-0", "shop-1"]);
        assert_says(&sim, "AgentCurrent", "True");
    }
}

#[test]
fn a_setting_that_one_standby_cannot_start_with_restarts_no_other_instance() {
    let mut sim = led_by(0);
    sim.edit(json!({"parameters": {"shared_preload_libraries": "nosuch"}}));
    sim.converge();
    (0..2).for_each(|ordinal| sim.report(ordinal).pending_restart = vec!["shared_preload_libraries".into()]);
    assert_eq!(sim.planned(), ["delete Pod shop-1"]);
    sim.report(2).problems = vec![Problem { reason: Reason::BadSetting, message: "no such file".into() }];
    assert_eq!(sim.planned(), NOTHING);
    assert_says(&sim, "Ready", "False BadSetting: shop-2: no such file");
}

#[test]
fn no_pod_is_replaced_until_the_last_new_one_has_checked_its_settings() {
    let causes: [fn(&mut Sim); 3] = [
        |sim| {
            sim.edit(json!({"parameters": {"shared_preload_libraries": "nosuch"}}));
            sim.converge();
            (0..3).for_each(|it| sim.report(it).pending_restart = vec!["shared_preload_libraries".into()]);
        },
        |sim| sim.edit(json!({"image": "postgres:17.9"})),
        |sim| {
            sim.snapshot.operations = vec![started("again", json!({"restart": {}}), &sim.snapshot.topology)]
        },
    ];
    for cause in causes {
        let mut sim = led_by(0);
        cause(&mut sim);
        assert_eq!(deleted(&sim.settle()), ["shop-2"]);
        sim.run_pods();
        let applied = sim.report(2).applied.take();
        sim.report(2).unchecked = true;
        assert_eq!(deleted(&sim.settle()), NOTHING);
        (sim.report(2).applied, sim.report(2).unchecked) = (applied, false);
        assert_eq!(deleted(&sim.settle()), ["shop-1"]);
    }
}

#[test]
fn a_primary_that_sees_a_setting_first_still_restarts_last() {
    let mut sim = led_by(0);
    sim.edit(json!({"parameters": {"shared_buffers": "200MB"}}));
    sim.converge();
    sim.report(0).pending_restart = vec!["shared_buffers".into()];
    sim.report(1).applied = Some("earlier".into());
    assert_eq!(sim.planned(), NOTHING);
    // Held at the primary's limits.
    sim.report(1).applied = None;
    assert_eq!(sim.planned(), ["delete Pod shop-0"]);
}

#[test]
fn a_pod_that_serves_is_not_replaced_while_postgresql_refuses_the_hba_rules() {
    let mut sim = Sim::healthy(json!({"replicas": 1}));
    sim.report(0).problems = vec![Problem { reason: Reason::BadHba, message: "line 1".into() }];
    sim.edit(json!({"image": "postgres:17.9"}));
    assert_eq!(deleted(&sim.settle()), NOTHING);
    assert_says(&sim, "Ready", "False BadHba");
    sim.report(0).problems.clear();
    assert_eq!(sim.planned(), ["delete Pod shop-0"]);
}

fn benchmark(sim: &mut Sim) {
    sim.snapshot.operations = vec![started("busy", json!({"benchmark": {}}), &sim.snapshot.topology)];
}

#[test]
fn an_operation_holds_up_a_rollout_but_not_the_revert_of_a_pod_that_does_not_run() {
    let failures: [fn(&mut Sim); 2] = [|sim| sim.never_starts(2), |sim| sim.instance(2).running = false];
    for fail in failures {
        let mut sim = rolling();
        benchmark(&mut sim);
        assert_eq!(sim.settle(), ["apply Secret shop-agent"]);
        assert_says(&sim, "Ready", "False RollingOut: Pods will be replaced when PgOperation busy");
        fail(&mut sim);
        sim.edit(json!({"image": "postgres:17"}));
        assert_eq!(deleted(&sim.settle()), ["shop-2"]);
    }
}

#[test]
fn an_operation_does_not_keep_more_memory_from_an_unhealthy_cluster() {
    let memory = |limit| json!({"resources": {"limits": {"memory": limit}}});
    let mut sim = Sim::healthy(memory("1Gi"));
    benchmark(&mut sim);
    (sim.instance(2).ready, sim.report(2).state) = (false, State::Cloning);
    sim.edit(memory("2Gi"));
    assert_eq!(sim.settle().last().unwrap(), "resize Pod shop-2");
}
