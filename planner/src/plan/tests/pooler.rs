use pgkeel_common::agent::pooler::Report;
use pgkeel_common::agent::{Problem, keys};
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Ordinal;
use serde_json::{Value, json};

use super::assert_says;
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::{DryRun, DryRunResult};
use crate::settings::Settings;
use crate::snapshot::pooler::PoolerPod;

const NAME: &str = "shop-pooler";

fn set(sim: &Sim) -> Value {
    sim.snapshot.object(Kind::StatefulSet, NAME).unwrap().data["spec"].clone()
}

/// With two pods that serve.
pub fn pooled() -> Sim {
    let mut sim = Sim::healthy(json!({"pooler": {"mode": "Transaction"}}));
    let applied = sim.snapshot.object(Kind::Secret, NAME).unwrap().metadata.resource_version.clone();
    for ordinal in 0..2 {
        let report = Some(Report { applied: applied.clone(), ..Report::default() });
        let pod = PoolerPod {
            name: format!("{NAME}-{ordinal}"),
            ready: true,
            has_role: true,
            report,
            ..PoolerPod::default()
        };
        sim.snapshot.topology.poolers.insert(Ordinal(ordinal), pod);
    }
    sim
}

#[test]
fn a_pooler_starts_after_the_primary_and_its_own_objects_and_disturbs_no_instance() {
    let mut sim = Sim::new(json!({"pooler": {"mode": "Session"}}));
    assert!(sim.settle().iter().all(|action| !action.contains(NAME)));

    let mut sim = Sim::healthy(json!({}));
    sim.edit(json!({"pooler": {"mode": "Session"}}));
    let done: Vec<_> = sim
        .settle()
        .into_iter()
        .filter(|action| action.contains("StatefulSet") || action.contains("Pod "))
        .collect();
    assert_eq!(
        done,
        ["apply StatefulSet shop", "apply StatefulSet shop-pooler", "apply StatefulSet shop-pooler"]
    );
    assert_eq!((&set(&sim)["replicas"], sim.converge()), (&json!(2), vec![]));
    assert_says(&sim, "Ready", "False PoolerUpdating: shop-pooler-1 is being created");
    let uri = sim.snapshot.secret("shop-app", "pooler-uri").unwrap();
    assert!(uri.ends_with("@shop-pooler.ns.svc:5432/app?sslmode=require"), "{uri}");
}

#[test]
fn a_pooler_has_no_password_and_no_key_of_a_peer() {
    let sim = pooled();
    let held = sim.snapshot.object(Kind::Secret, NAME).unwrap().data["data"].as_object().unwrap().keys();
    let held: String = held.map(|key| sim.snapshot.secret(NAME, key).unwrap()).collect();
    for (secret, key) in
        [("shop-agent", keys::PEER_KEY), ("shop-authority", "ca.key"), ("shop-app", "password")]
    {
        assert!(!held.contains(&sim.snapshot.secret(secret, key).unwrap()), "{key}");
    }
}

#[test]
fn no_pooler_starts_beside_an_agent_that_would_take_it_for_a_peer() {
    let mut sim = Sim::healthy(json!({}));
    sim.report(2).serves_poolers = false;
    sim.edit(json!({"pooler": {"mode": "Session"}}));
    assert!(sim.settle().iter().all(|action| !action.contains(NAME)));
    assert_says(
        &sim,
        "Ready",
        "False PoolerNeedsAgent: The pooler is not started, because an agent from before poolers runs in shop-2",
    );
}

#[test]
fn only_the_specs_own_fields_replace_the_pods_and_they_then_get_the_new_release() {
    let mut sim = pooled();
    let before = set(&sim)["template"].clone();
    sim.settings = Settings::new("pgkeel:2");
    assert_eq!(sim.planned(), [""; 0]);
    sim.edit(json!({"pooler": {"holdSeconds": 5, "replicas": 3, "parameters": {"min_pool_size": 1}}}));
    sim.settle();
    assert_eq!((&set(&sim)["template"], &set(&sim)["replicas"]), (&before, &json!(3)));

    sim.edit(json!({"pooler": {"parameters": {"pkt_buf": 8192}}}));
    sim.settle();
    assert_eq!(set(&sim)["template"]["spec"]["containers"][0]["image"], "pgkeel-pooler:2");
}

#[test]
fn a_template_that_yields_no_pod_replaces_none() {
    let mut sim = pooled();
    let before = set(&sim);
    sim.admission = |it| match it {
        DryRun::CreatePod(_) => DryRunResult::Refused("no such PriorityClass".into()),
        _ => DryRunResult::Accepted,
    };
    sim.edit(json!({"pooler": {"pod": {"priorityClassName": "absent"}}}));
    sim.settle();
    assert_eq!(set(&sim), before);
    assert_says(&sim, "Ready", "False PodRefused: The API server would not accept shop-pooler-0");
}

#[test]
fn it_hibernates_and_wakes_with_its_cluster_and_goes_with_its_field() {
    let mut sim = pooled();
    for (replicas, poolers) in [(0, 0), (3, 2)] {
        sim.edit(json!({"replicas": replicas}));
        sim.converge();
        assert_eq!(set(&sim)["replicas"], poolers);
    }
    sim.edit(json!({"pooler": null}));
    assert!(sim.settle().contains(&format!("delete StatefulSet {NAME}")));
    sim.converge();
    assert_says(&sim, "Ready", "False PoolerUpdating: shop-pooler-0 is letting its clients finish");
    sim.snapshot.topology.poolers.clear();
    assert_eq!((sim.snapshot.secret("shop-app", "pooler-uri"), sim.status().pooler), (None, None));
    assert_eq!(sim.snapshot.config().unwrap().poolers, None);
}

#[test]
fn a_strangers_object_under_its_name_is_granted_to_nobody() {
    let mut sim = Sim::healthy(json!({}));
    sim.tamper(Kind::Secret, NAME, json!({}));
    sim.edit(json!({"pooler": {"mode": "Session"}}));
    sim.settle();
    assert!(sim.snapshot.object(Kind::RoleBinding, NAME).is_none() && set(&sim)["replicas"] == 0);
    assert_says(&sim, "Stalled", "True NameTaken: Secret shop-pooler exists");
}

#[test]
fn status_names_a_pod_that_is_out_of_the_service_and_why() {
    let mut sim = pooled();
    assert_says(&sim, "Ready", "True Ready");
    sim.snapshot.topology.poolers.get_mut(&Ordinal(1)).unwrap().has_role = false;
    assert_says(&sim, "Ready", "False PoolerCutOff: shop-pooler-1: the primary does not hear it");
    let status = sim.status();
    assert_eq!((status.phase.as_deref(), status.pooler.unwrap().ready_replicas), (Some("Degraded"), 1));
    assert_says(&sim, "Available", "True");

    let report = sim.snapshot.topology.poolers.get_mut(&Ordinal(1)).unwrap().report.as_mut().unwrap();
    report.problem =
        Some(Problem { reason: Reason::PoolerFailing, message: "PgBouncer does not answer".into() });
    assert_says(&sim, "Ready", "False PoolerFailing: shop-pooler-1: PgBouncer does not answer");
}

#[test]
fn a_hard_rule_that_keeps_the_clusters_pods_apart_leaves_poolers_out() {
    let apart =
        json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"pgkeel.dev/cluster": "shop"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    let mut sim = Sim::healthy(json!({"pod": {"affinity": affinity}}));
    let rule = |sim: &Sim| {
        let set = &sim.snapshot.object(Kind::StatefulSet, "shop").unwrap().data;
        set["spec"]["template"]["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0].clone()
    };
    assert_eq!(rule(&sim), apart);
    sim.edit(json!({"pooler": {"mode": "Session"}}));
    sim.converge();
    let exemption = json!([{"key": "pgkeel.dev/component", "operator": "NotIn", "values": ["pooler"]}]);
    assert_eq!(rule(&sim)["labelSelector"]["matchExpressions"], exemption);
}
