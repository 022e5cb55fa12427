//! The login Secrets, the role `app` in the spec, and readers.

use base64::prelude::{BASE64_STANDARD, Engine};
use pgkeel_common::agent::Role;
use serde_json::json;

use crate::fixture::Sim;
use crate::kind::Kind;
use crate::plan::Wait;

fn key(sim: &Sim, secret: &str, key: &str) -> String {
    sim.snapshot.secret(secret, key).unwrap()
}

fn set_password(sim: &mut Sim, secret: &str, password: &str) {
    sim.tamper(Kind::Secret, secret, json!({"data": {"password": BASE64_STANDARD.encode(password)}}));
    sim.converge();
}

fn app(sim: &Sim) -> Role {
    let mut roles = sim.snapshot.config().unwrap().roles;
    roles.retain(|role| role.name == "app");
    let [app] = roles.try_into().unwrap();
    app
}

#[test]
fn every_key_follows_the_password_which_is_never_read_as_a_template() {
    let keys = json!({"url": "x://{username}:{password}@{replica-host}:{replica-port}", "raw": "{{{password:raw}}}"});
    let mut sim = Sim::healthy(json!({"secrets": {"keys": keys}, "services": {"replica": {"port": 6432}}}));
    set_password(&mut sim, "shop-app", "{host} &+");
    let escaped = "%7Bhost%7D%20%26%2B";
    assert_eq!(key(&sim, "shop-app", "raw"), "{{host} &+}");
    assert_eq!(key(&sim, "shop-app", "url"), format!("x://app:{escaped}@shop-replica.ns.svc:6432"));
    assert_eq!(
        key(&sim, "shop-app", "uri"),
        format!(
            "postgresql://app:{escaped}@shop.ns.svc:5432/app?sslmode=require&connect_timeout=2&target_session_attrs=read-write"
        )
    );
    assert!(
        key(&sim, "shop-app", "jdbc-uri").contains(&format!("?user=app&password={escaped}&sslmode=require"))
    );
    assert!(key(&sim, "shop-superuser", "url").starts_with("x://postgres:"));
}

#[test]
fn reads_go_to_the_primary_of_a_cluster_of_one_and_until_its_first_standby_serves() {
    let mut sim = Sim::healthy(json!({"replicas": 1, "services": {"replica": {"port": 6432}}}));
    let leads_to =
        |sim: &Sim, address: &str| key(sim, "shop-app", "replica-uri").contains(&format!("@{address}/"));
    assert!(leads_to(&sim, "shop.ns.svc:5432"));
    sim.edit(json!({"replicas": 2}));
    sim.settle();
    assert!(leads_to(&sim, "shop.ns.svc:5432"));
    sim.converge();
    assert!(leads_to(&sim, "shop-replica.ns.svc:6432"));
    sim.instance(1).ready = false;
    sim.settle();
    assert!(leads_to(&sim, "shop-replica.ns.svc:6432"));
    sim.edit(json!({"replicas": 1}));
    sim.settle();
    assert_eq!(key(&sim, "shop-app", "replica-host"), "shop.ns.svc");
}

#[test]
fn app_takes_the_users_password_keeps_it_when_unlisted_and_has_one_secret() {
    let mut sim = Sim::healthy(json!({}));
    let generated = app(&sim).password;
    sim.edit(json!({"roles": [{"name": "app", "createdb": true, "passwordSecretRef": {"name": "mine"}}]}));
    sim.converge();
    assert!(matches!(&sim.plan().waits[..], [Wait::Password { role, .. }] if role == "app"));
    assert!(app(&sim).password == generated && app(&sim).privileges.unwrap().createdb);

    set_password(&mut sim, "mine", "own");
    set_password(&mut sim, "shop-app", "overruled");
    assert!(app(&sim).password == "own" && key(&sim, "shop-app", "uri").contains("app:own@"));

    sim.edit(json!({"roles": [{"name": "app"}]}));
    sim.converge();
    assert!(sim.snapshot.object(Kind::Secret, "shop-role-app").is_none());
    sim.edit(json!({"roles": null}));
    sim.converge();
    assert_eq!(app(&sim), Role { name: "app".into(), password: "own".into(), privileges: None });
    assert_eq!(sim.snapshot.config().unwrap().removed_roles[0].name, "app");
}

#[test]
fn a_readers_secret_names_its_database_and_an_agent_that_ignores_readers_is_reported() {
    let databases =
        json!([{"name": "sales", "readers": ["report", "both"]}, {"name": "app", "readers": ["both"]}]);
    let mut sim =
        Sim::healthy(json!({"roles": [{"name": "report"}, {"name": "both"}], "databases": databases}));
    assert_eq!(
        ["report", "both"].map(|role| key(&sim, &format!("shop-role-{role}"), "dbname")),
        ["sales", "app"]
    );

    let provisioned =
        |sim: &Sim| sim.status().conditions.into_iter().find(|it| it.type_ == "Provisioned").unwrap();
    assert_eq!(provisioned(&sim).status, "True");
    sim.report(0).grants_readers = false;
    let found = provisioned(&sim);
    assert!(found.status == "False" && found.message.contains("shop-0 is too old for readers"), "{found:?}");

    sim.edit(
        json!({"databases": [], "monitoring": {"queries": [{"name": "one", "sql": "select 1 as value"}]}}),
    );
    sim.converge();
    sim.report(0).grants_readers = false;
    assert!(provisioned(&sim).message.contains("shop-0 is too old for spec.monitoring.queries."));
}
