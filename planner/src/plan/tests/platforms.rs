//! What other people's platforms ask of pods: their ids, their size, and that their ports are declared.

use serde_json::{Value, json};

use super::assert_says;
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::{DryRun, DryRunResult};

const CHECK: &str = "shop-upgrade-check";

fn template(sim: &Sim, name: &str) -> Value {
    sim.snapshot.object(Kind::StatefulSet, name).unwrap().data["spec"]["template"].clone()
}

fn upgrading(mut sim: Sim) -> Sim {
    sim.edit(json!({"image": "postgres:18", "upgrade": {"toVersion": 18}}));
    sim.settle();
    sim
}

fn check(sim: &Sim) -> Value {
    json!(sim.snapshot.object(Kind::Pod, CHECK).unwrap())
}

/// How many ids the instances, the poolers and the upgrade's pod have.
fn ids(sim: Sim) -> [usize; 3] {
    let sim = upgrading(sim);
    [template(&sim, "shop"), template(&sim, "shop-pooler"), check(&sim)].map(|pod| {
        let context = &pod["spec"]["securityContext"];
        assert_eq!(context["runAsNonRoot"], true);
        ["runAsUser", "runAsGroup", "fsGroup"].iter().filter(|id| context.get(id).is_some()).count()
    })
}

#[test]
fn a_cluster_takes_the_flag_for_ids_until_it_has_run_and_then_keeps_its_own() {
    for omits in [true, false] {
        let mut sim = Sim::new(json!({"pooler": {"mode": "Session"}}));
        sim.settings.omits_ids = !omits;
        sim.settle();
        sim.settings.omits_ids = omits;
        sim.converge();

        sim.settings.omits_ids = !omits;
        assert_eq!(sim.planned(), [""; 0]);
        sim.edit(json!({"image": "postgres:17.6", "pooler": {"mode": "Transaction"}}));
        assert_eq!(sim.converge().len(), 3);
        assert_eq!(ids(sim), [if omits { 0 } else { 3 }; 3]);
    }
}

fn judged(dry_run: &DryRun, refusal: fn(&Value) -> Option<&'static str>) -> DryRunResult {
    let DryRun::CreatePod(pod) = dry_run else { return DryRunResult::Accepted };
    refusal(&pod.body).map_or(DryRunResult::Accepted, |cause| DryRunResult::Refused(cause.into()))
}

fn cpu<'a>(pod: &'a Value, list: &str, side: &str) -> Vec<&'a str> {
    pod["spec"][list]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["resources"][side]["cpu"].as_str().unwrap())
        .collect()
}

fn upgrading_under(admission: fn(&DryRun) -> DryRunResult) -> Sim {
    let spec = json!({"resources": {"requests": {"cpu": "8"}, "limits": {"cpu": "8"}}, "pod": {"labels": {"team": "a"}}});
    let mut sim = Sim::healthy(spec);
    sim.admission = admission;
    upgrading(sim)
}

#[test]
fn a_task_pod_takes_the_smallest_form_that_is_admitted() {
    let pod = check(&upgrading_under(|it| judged(it, |_| None)));
    assert_eq!(
        (cpu(&pod, "containers", "requests"), pod["metadata"]["labels"].get("team")),
        (vec!["100m"; 2], None)
    );

    let pod = check(&upgrading_under(|it| {
        judged(it, |pod| cpu(pod, "initContainers", "requests").contains(&"100m").then_some("minimum"))
    }));
    assert_eq!(
        (cpu(&pod, "containers", "requests"), pod["metadata"]["labels"].get("team")),
        (vec!["400m"; 2], None)
    );

    let pod = check(&upgrading_under(|it| {
        judged(it, |pod| (cpu(pod, "containers", "limits") == ["8"; 2]).then_some("maximum per Pod"))
    }));
    assert_eq!(cpu(&pod, "containers", "limits"), ["4000m"; 2]);

    let pod = check(&upgrading_under(|it| {
        judged(it, |pod| pod["metadata"]["labels"]["team"].is_null().then_some("no team"))
    }));
    assert_eq!(cpu(&pod, "containers", "requests"), ["100m"; 2]);
    assert!(pod["spec"]["readinessGates"].is_array(), "a Service could lead to it");
}

#[test]
fn the_refusal_that_is_reported_is_a_quotas_or_that_of_an_instances_size() {
    let start = "True UpgradeCheckFailed";
    let sim = upgrading_under(|it| {
        judged(it, |pod| {
            Some(if cpu(pod, "containers", "requests") == ["8"; 2] { "bad image" } else { "minimum" })
        })
    });
    assert_says(&sim, "Stalled", start);
    assert!(super::condition(&sim, "Stalled").contains("is refused: bad image"));

    let sim = upgrading_under(|it| {
        judged(it, |pod| {
            Some(if cpu(pod, "containers", "requests")[0] == "400m" { "exceeded quota: q" } else { "other" })
        })
    });
    assert!(super::condition(&sim, "Stalled").contains("is refused: exceeded quota: q"));
}

#[test]
fn a_headless_service_declares_every_port_and_the_clients_services_only_postgres() {
    let sim = Sim::healthy(json!({"pooler": {"mode": "Session"}}));
    let numbers = |ports: &Value, key: &str| {
        ports.as_array().unwrap().iter().map(|it| it[key].clone()).collect::<Vec<_>>()
    };
    let service = |name: &str| sim.snapshot.object(Kind::Service, name).unwrap().data["spec"].clone();
    for name in ["shop", "shop-pooler"] {
        let (pod, headless) = (template(&sim, name), service(&format!("{name}-pods")));
        let declared = numbers(&pod["spec"]["containers"][0]["ports"], "containerPort");
        assert_eq!(numbers(&headless["ports"], "targetPort"), declared);
        assert_eq!(
            (&headless["selector"], &headless["clusterIP"]),
            (&pod["metadata"]["labels"], &json!("None"))
        );
        assert_eq!(numbers(&service(name)["ports"], "targetPort"), [5432]);
    }
}
