//! Services, and what a spec takes from its user's own Secrets and ConfigMaps.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::InitScripts;
use pgkeel_pki::{Identity, Leaf, Usage};
use serde_json::json;

use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::Action;

const DAY: Duration = Duration::from_secs(86_400);

#[test]
fn the_primary_service_is_created_without_what_could_never_be_removed() {
    let primary = json!({"type": "LoadBalancer", "port": 6432, "annotations": {"internal": "true"}});
    let mut sim = Sim::new(json!({"services": {"primary": primary}}));
    let mut created = sim.plan().actions.into_iter().filter_map(|step| match step.action {
        Action::Create(object) if object.kind == Kind::Service => Some(object.body),
        _ => None,
    });
    let created = created.next().unwrap();
    assert!(created["spec"]["type"].is_null() && created["metadata"]["annotations"]["internal"].is_null());

    sim.converge();
    let service = json!(sim.snapshot.object(Kind::Service, "shop"));
    assert_eq!(service["spec"]["type"], "LoadBalancer");
    assert_eq!(service["metadata"]["annotations"]["internal"], "true");
    assert!(sim.snapshot.secret("shop-app", "uri").unwrap().contains("@shop.ns.svc:6432/app?"));
}

#[test]
fn a_port_is_renumbered_in_place() {
    let mut sim = Sim::healthy(json!({}));
    let ports = |number| json!([{"name": "theirs", "port": 80}, {"name": "postgres", "port": number, "nodePort": 30001}]);
    sim.tamper(Kind::Service, "shop-replica", json!({"spec": {"ports": ports(5432)}}));
    sim.edit(json!({"services": {"replica": {"port": 6432}}}));
    let plan = sim.plan();
    let patched = plan.actions.iter().find_map(|step| match &step.action {
        Action::Patch(object) if object.kind == Kind::Service => Some(&object.body["spec"]),
        _ => None,
    });
    assert_eq!(patched, Some(&json!({"ports": ports(6432)})));
}

#[test]
fn a_group_gets_no_secret_and_an_owner_gets_one_for_its_database() {
    let roles = json!([{"name": "staff", "login": false}, {"name": "report"}]);
    let sim = Sim::healthy(json!({"roles": roles, "databases": [{"name": "a/b c", "owner": "report"}]}));
    assert!(sim.snapshot.object(Kind::Secret, "shop-role-staff").is_none());
    assert!(sim.snapshot.secret("shop-role-report", "uri").unwrap().contains(":5432/a%2Fb%20c?"));
}

#[test]
fn a_faulty_certificate_leaves_the_last_good_one_in_force_until_that_expires() {
    let mut sim = Sim::healthy(json!({"tls": {"serverSecretRef": {"name": "mine"}}}));
    let shown = |sim: &Sim| sim.snapshot.config().unwrap().server_certificate.map(|it| it.chain);
    let waits = |sim: &Sim| sim.plan().waits.iter().map(ToString::to_string).collect::<String>();
    assert!(waits(&sim).contains("Secret mine does not exist") && shown(&sim).is_none());

    let root = Identity::new_ca("theirs", sim.now.into(), 90 * DAY).unwrap();
    let leaf =
        Leaf { common_name: "db".into(), dns_names: Vec::new(), usage: Usage::Server, lifetime: 9 * DAY };
    let server = root.issue(&leaf, sim.now.into()).unwrap();
    let put = |sim: &mut Sim, key: &str, pem: &str| {
        sim.tamper(Kind::Secret, "mine", json!({"data": {key: BASE64_STANDARD.encode(pem)}}));
        sim.settle();
    };
    put(&mut sim, "tls.crt", &server.certificate);
    put(&mut sim, "tls.key", &server.key);
    assert!(waits(&sim).contains("\"CN=theirs\" that signed it is not given. Add it to the key ca.crt"));
    put(&mut sim, "ca.crt", &root.certificate);
    assert_eq!((waits(&sim), shown(&sim)), (String::new(), Some(server.certificate.clone())));
    assert!(sim.snapshot.secret("shop-app", "ca.crt").unwrap().contains(&root.certificate));
    let for_clients_of_the_server = sim.snapshot.secret("shop-agent", "ca.crt").unwrap();
    assert!(!for_clients_of_the_server.contains(&root.certificate));

    put(&mut sim, "tls.key", &root.key);
    assert!(waits(&sim).contains("key does not belong") && waits(&sim).contains("the last good certificate"));
    assert_eq!(shown(&sim), Some(server.certificate));
    sim.now += SignedDuration::from_hours(24 * 10);
    sim.settle();
    assert!(waits(&sim).contains("the cluster's own certificate") && shown(&sim).is_none());
}

#[test]
fn the_first_sql_reaches_the_agents_only_while_there_is_no_data() {
    let reference =
        |key| json!({"bootstrap": {"initdb": {"sqlConfigMapRef": {"name": "first", "key": key}}}});
    let mut sim = Sim::new(reference(None));
    let sql = |sim: &mut Sim| {
        sim.settle();
        match sim.snapshot.config().unwrap().initdb.sql.unwrap() {
            InitScripts::Scripts(scripts) => scripts.into_values().collect(),
            InitScripts::Unavailable(why) => why,
        }
    };
    assert!(sql(&mut sim).ends_with("ConfigMap first does not exist. Create it"));
    sim.tamper(Kind::ConfigMap, "first", json!({"data": {"b": "two;", "a": "one;"}}));
    assert_eq!(sql(&mut sim), "one;two;");
    sim.edit(reference(Some("c")));
    assert!(sql(&mut sim).contains("has no key c in its data"));
    sim.tamper(Kind::ConfigMap, "first", json!({"data": {"c": "x".repeat(800 << 10)}}));
    assert!(sql(&mut sim).contains("holds over 768 KiB"));
    sim.edit(reference(Some("b")));
    assert_eq!(sql(&mut sim), "two;");
    sim.converge();
    assert!(sql(&mut sim).contains("has not been read"));
}
