//! Creation, adoption, drift and credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::{Action, Wait};

const NOTHING: [&str; 0] = [];

fn password(sim: &Sim, role: &str) -> Option<String> {
    sim.snapshot.config()?.roles.into_iter().find(|known| known.name == role).map(|known| known.password)
}

#[test]
fn the_stateful_set_comes_last_and_then_nothing_is_left_to_do() {
    let mut sim = Sim::new(json!({}));
    let done = sim.settle();
    assert_eq!(done[done.len() - 2..], ["create Secret shop-agent", "apply StatefulSet shop"]);
    assert_eq!(sim.snapshot.objects.len(), 13);
    sim.run_pods();
    assert_eq!(sim.settle(), ["apply StatefulSet shop"], "it notes that there is data");
    assert_eq!(sim.plan().waits, []);
}

#[test]
fn any_one_step_of_a_plan_may_be_the_only_one_that_lands() {
    let names = |sim: &Sim| sim.snapshot.objects.keys().cloned().collect::<Vec<_>>();
    let mut sim = Sim::new(json!({}));
    while let Some(step) = sim.plan().actions.pop() {
        sim.take(&step.action);
    }
    assert_eq!(names(&sim), names(&Sim::healthy(json!({}))));
    assert_eq!(password(&sim, "app"), Some(sim.snapshot.secret("shop-app", "password").unwrap()));
}

#[test]
fn a_forged_status_changes_no_plan() {
    let mut sim = Sim::healthy(json!({}));
    sim.edit(json!({"replicas": 2}));
    let honest = sim.plan();
    sim.snapshot.cluster.status =
        serde_json::from_value(json!({"primary": "shop-2", "replicas": 9, "term": 99})).unwrap();
    assert_eq!(sim.plan(), honest);
}

#[test]
fn respelling_a_quantity_or_protecting_the_cluster_writes_nothing() {
    let mut sim = Sim::healthy(json!({"resources": {"requests": {"cpu": "0.5"}}}));
    sim.edit(json!({"resources": {"requests": {"cpu": "500m"}}, "storage": {"size": "1024Mi"}}));
    sim.edit(json!({"deletionProtection": true}));
    assert_eq!(sim.planned(), NOTHING);
}

#[test]
fn an_object_without_an_owner_is_adopted_and_the_selector_is_left_to_the_agents() {
    let mut sim = Sim::healthy(json!({}));
    sim.tamper(Kind::Service, "shop", json!({"metadata": {"ownerReferences": null}}));
    let plan = sim.plan();
    let [step] = plan.actions.as_slice() else { panic!("{plan:#?}") };
    let Action::Apply(service) = &step.action else { panic!("{plan:#?}") };
    assert_eq!(service.body["metadata"]["ownerReferences"][0]["uid"], "uid-1");
    assert_eq!(service.body["spec"].get("selector"), None);
}

#[test]
fn what_others_add_stays_and_what_they_change_is_put_back() {
    let mut sim = Sim::healthy(json!({}));
    sim.tamper(
        Kind::Service,
        "shop-replica",
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"type": "NodePort"}}),
    );
    sim.tamper(Kind::ConfigMap, "shop-leader", json!({"data": {"record": "theirs"}}));
    assert_eq!(sim.planned(), NOTHING);

    let mut rules = sim.snapshot.object(Kind::Role, "shop-agent").unwrap().data["rules"].clone();
    rules.as_array_mut().unwrap().push(json!({"verbs": ["*"]}));
    sim.tamper(Kind::Role, "shop-agent", json!({"rules": rules}));
    sim.tamper(Kind::StatefulSet, "shop", json!({"spec": {"serviceName": "other"}}));
    assert_eq!(sim.settle(), ["apply Role shop-agent", "apply StatefulSet shop"]);
}

#[test]
fn a_new_cluster_makes_nothing_while_one_of_its_names_is_taken() {
    for (kind, name) in [(Kind::Service, "shop"), (Kind::Secret, "shop-app"), (Kind::Secret, "shop-agent")] {
        let mut sim = Sim::new(json!({}));
        sim.tamper(kind, name, json!({}));
        assert_eq!(sim.planned(), NOTHING);
        assert_eq!(sim.plan().waits, [Wait::NameTaken { kind, name: name.into() }]);
    }
}

#[test]
fn agents_lose_their_access_to_an_object_that_has_become_someone_elses() {
    let mut sim = Sim::healthy(json!({}));
    sim.tamper(Kind::Service, "shop", json!({"metadata": {"ownerReferences": null, "labels": null}}));
    assert_eq!(sim.settle(), ["apply Role shop-agent"]);
    let rules = sim.snapshot.object(Kind::Role, "shop-agent").unwrap().data["rules"].to_string();
    assert!(rules.contains("pods") && !rules.contains("services"), "{rules}");
}

#[test]
fn a_password_follows_its_secret_and_survives_that_secrets_deletion() {
    let mut sim = Sim::healthy(json!({}));
    sim.tamper(Kind::Secret, "shop-app", json!({"data": {"password": BASE64_STANDARD.encode("a@b/é")}}));
    assert_eq!(sim.settle(), ["apply Secret shop-app", "apply Secret shop-agent"]);
    assert_eq!(password(&sim, "app").unwrap(), "a@b/é");

    sim.snapshot.objects.remove(&(Kind::Secret, "shop-app".into()));
    assert_eq!(sim.settle(), ["create Secret shop-app"]);
    let uri = sim.snapshot.secret("shop-app", "uri").unwrap();
    assert!(uri.starts_with("postgresql://app:a%40b%2F%C3%A9@shop.ns.svc:5432/app?"), "{uri}");
}

#[test]
fn a_role_that_waits_for_its_secret_holds_up_no_other() {
    let roles =
        json!([{"name": "late", "passwordSecretRef": {"name": "mine", "key": "word"}}, {"name": "report"}]);
    let mut sim = Sim::healthy(json!({"roles": roles}));
    assert_eq!(
        sim.plan().waits,
        [Wait::Password { role: "late".into(), secret: "mine".into(), key: "word".into() }]
    );
    assert_eq!(password(&sim, "late").unwrap(), "");
    assert_eq!(password(&sim, "report"), Some(sim.snapshot.secret("shop-role-report", "password").unwrap()));

    sim.tamper(Kind::Secret, "mine", json!({"data": {"word": BASE64_STANDARD.encode("sesame")}}));
    assert_eq!(sim.settle(), ["apply Secret shop-agent"]);
    assert_eq!(password(&sim, "late").unwrap(), "sesame");
}

#[test]
fn certificates_are_renewed_before_they_expire_and_no_pod_restarts() {
    let mut sim = Sim::healthy(json!({}));
    let before = sim.snapshot.secret("shop-agent", "server.crt");
    sim.now += SignedDuration::from_hours(24 * 500);
    assert_eq!(sim.settle(), ["issue certificates into Secret shop-authority", "apply Secret shop-agent"]);
    assert_ne!(sim.snapshot.secret("shop-agent", "server.crt"), before);
}

#[test]
fn the_authoritys_key_is_in_its_own_secret_only() {
    let sim = Sim::healthy(json!({}));
    let key = BASE64_STANDARD.encode(sim.snapshot.secret("shop-authority", "ca.key").unwrap());
    let holders = sim.snapshot.objects.iter().filter(|(_, object)| object.data.to_string().contains(&key));
    assert_eq!(holders.map(|((_, name), _)| name).collect::<Vec<_>>(), ["shop-authority"]);
}

#[test]
fn a_refused_spec_is_not_acted_on_and_the_last_good_one_is_kept_up() {
    let mut sim = Sim::healthy(json!({}));
    sim.edit(json!({"replicas": 5, "parameters": {"fsync": "off"}}));
    assert_eq!(sim.planned(), NOTHING);
    let waits = sim.plan().waits;
    assert!(
        matches!(&waits[..], [Wait::SpecRefused { message }] if message.starts_with("spec.parameters.fsync: "))
    );

    sim.snapshot.objects.remove(&(Kind::Service, "shop-replica".into()));
    assert_eq!(sim.settle(), ["apply Service shop-replica"]);
}

#[test]
fn a_paused_cluster_is_left_alone() {
    let mut sim = Sim::healthy(json!({}));
    sim.edit(json!({"paused": true}));
    assert_eq!(sim.plan().waits, []);
    sim.edit(json!({"replicas": 4}));
    assert_eq!(sim.planned(), NOTHING);
    sim.edit(json!({"paused": false}));
    sim.converge();
    assert_eq!(sim.snapshot.count(), 4);
}
