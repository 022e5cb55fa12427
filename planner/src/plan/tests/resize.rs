//! CPU and memory, in place where that is possible.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::State;
use serde_json::{Value, json};

use super::assert_says;
use crate::fixture::{Sim, deleted};
use crate::plan::{DryRun, DryRunResult};
use crate::snapshot::resources::{Delay, DelayCause, PodResources, ResourceList};

const NOTHING: [&str; 0] = [];

fn cpu(request: &str) -> Value {
    json!({"resources": {"requests": {"cpu": request}}})
}

/// The highest instance has been asked to go from one CPU to two, and its kubelet has not granted that.
fn delayed(replicas: u16, cause: DelayCause) -> Sim {
    let mut sim = Sim::healthy(json!({"replicas": replicas, "resources": {"requests": {"cpu": "1"}}}));
    sim.edit(cpu("2"));
    sim.settle();
    let delay = Delay { cause, since: sim.now, message: "no cpu".into() };
    sim.instance(replicas - 1).size.delay = Some(delay);
    sim
}

#[test]
fn a_resize_takes_one_pod_at_a_time_and_keeps_the_agent_of_an_older_release() {
    let mut sim = Sim::healthy(cpu("1"));
    sim.settings.agent_image = "pgkeel:2".into();
    sim.edit(cpu("2"));
    assert_eq!(sim.settle()[1..], ["mark Pod shop-2 for a resize", "resize Pod shop-2"]);
    assert_says(&sim, "Ready", "False Resizing: shop-2 is being resized in place to requests.cpu=2");
    assert_eq!(sim.converge(), NOTHING);
    assert_says(&sim, "Ready", "True");
    assert_says(&sim, "AgentCurrent", "False");
    assert_eq!(sim.instance(0).size.applied.to_string(), "requests.cpu=2");
}

#[test]
fn only_what_kubernetes_cannot_resize_replaces_the_pods() {
    let limits = |cpu, memory| json!({"limits": {"cpu": cpu, "memory": memory}});
    let requests = |all: Value| json!({"requests": all});
    for (from, to, in_place) in [
        (limits("1", "1Gi"), limits("2", "512Mi"), true),
        (requests(json!({"cpu": "1"})), requests(json!({"cpu": "1", "memory": "1Gi"})), true),
        (json!({}), requests(json!({"cpu": "1"})), false),
        (requests(json!({"cpu": "1", "memory": "1Gi"})), limits("1", "1Gi"), false),
        (requests(json!({"cpu": "1", "memory": "1Gi"})), requests(json!({"cpu": "1"})), false),
        (requests(json!({"cpu": "1"})), requests(json!({"cpu": "1", "ephemeral-storage": "1Gi"})), false),
    ] {
        let mut sim = Sim::healthy(json!({"replicas": 1, "resources": from}));
        sim.edit(json!({"resources": null}));
        sim.edit(json!({"resources": to}));
        assert_eq!(sim.converge().is_empty(), in_place, "{from} to {to}");
        assert_says(&sim, "Ready", "True");
    }
}

#[test]
fn a_resize_that_the_api_server_refuses_becomes_a_replacement() {
    let mut sim = Sim::healthy(cpu("1"));
    sim.admission = |dry_run| match dry_run {
        DryRun::Resize { .. } => DryRunResult::Refused("memory limits cannot be decreased".into()),
        _ => DryRunResult::Accepted,
    };
    sim.edit(cpu("2"));
    assert_eq!(sim.converge(), ["shop-2", "shop-1", "shop-0"]);
}

#[test]
fn an_infeasible_resize_replaces_the_pod_at_once_and_a_slow_one_later() {
    assert_eq!(delayed(3, DelayCause::Infeasible).planned(), ["delete Pod shop-2"]);
    for cause in [DelayCause::Deferred, DelayCause::InProgress] {
        let mut sim = delayed(3, cause);
        assert_eq!(sim.planned(), NOTHING);
        sim.now += SignedDuration::from_mins(1);
        assert_eq!(sim.planned(), ["delete Pod shop-2"]);
    }
}

#[test]
fn the_only_instance_is_not_given_up_for_a_size_that_has_no_room_and_reverting_undoes_the_request() {
    let mut sim = delayed(1, DelayCause::Infeasible);
    assert_eq!(sim.planned(), NOTHING);
    assert_says(&sim, "Ready", "False NoRoomToResize: shop-0 cannot be resized on its node: no cpu.");
    sim.edit(cpu("1"));
    assert_eq!(sim.converge(), NOTHING);
    assert_eq!(sim.instance(0).size.asked.to_string(), "requests.cpu=1");
    assert_says(&sim, "Ready", "True");
}

#[test]
fn an_unhealthy_cluster_gets_more_at_once_and_less_only_when_it_has_healed() {
    for (request, resized) in [("2", true), ("500m", false)] {
        let mut sim = Sim::healthy(cpu("1"));
        (sim.instance(1).ready, sim.report(1).state) = (false, State::Cloning);
        sim.edit(cpu(request));
        assert_eq!(sim.settle().contains(&"resize Pod shop-2".to_owned()), resized, "{request}");
    }
}

#[test]
fn less_memory_waits_for_the_restart_that_makes_it_enough() {
    let spec = |memory, buffers| json!({"resources": {"limits": {"memory": memory}}, "parameters": {"shared_buffers": buffers}});
    let mut sim = Sim::healthy(spec("8Gi", "2GB"));
    sim.edit(spec("1Gi", "256MB"));
    assert_eq!(sim.settle(), ["apply Secret shop-agent", "change the template of StatefulSet shop"]);
    (0..3).for_each(|ordinal| sim.report(ordinal).pending_restart = vec!["shared_buffers".into()]);
    sim.run_pods();
    assert_eq!(deleted(&sim.settle()), ["shop-2"]);
}

#[test]
fn less_memory_replaces_a_pod_only_if_the_buffers_that_it_chose_no_longer_fit() {
    let memory = |amount| json!({"resources": {"limits": {"memory": amount}}});
    for (amount, in_place) in [("16Gi", true), ("6Gi", true), ("3Gi", false)] {
        let mut sim = Sim::healthy(memory("8Gi"));
        sim.instance(2).size.applied = ResourceList::parse("requests.memory=8Gi,limits.memory=8Gi");
        sim.report(2).settings = [("shared_buffers".to_owned(), "2GB".to_owned())].into();
        sim.edit(memory(amount));
        let mut done = sim.settle();
        sim.run_pods();
        done.extend(sim.settle());
        assert_eq!(done.contains(&"resize Pod shop-2".to_owned()), in_place, "{amount}: {done:?}");
        assert_eq!(deleted(&done).is_empty(), in_place, "{amount}: {done:?}");
    }
}

#[test]
fn a_verdict_on_an_earlier_resize_is_not_taken_for_one_on_the_latest() {
    let size = |seen: i64| {
        let pending = json!({"type": "PodResizePending", "status": "True", "reason": "Infeasible",
            "observedGeneration": seen, "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let database = json!({"name": "postgres", "resources": {"limits": {"cpu": "0.5"}}});
        let pod = json!({"metadata": {"generation": 3}, "spec": {"containers": [database]}, "status": {"conditions": [pending]}});
        PodResources::of(&serde_json::from_value(pod).unwrap())
    };
    assert_eq!([2, 3].map(|seen| size(seen).delay.map(|it| it.cause)), [None, Some(DelayCause::Infeasible)]);
    assert_eq!(size(3).asked, ResourceList::parse("limits.cpu=500m,requests.cpu=500m"));
}
