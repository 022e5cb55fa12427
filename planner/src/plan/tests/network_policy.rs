//! What the NetworkPolicies allow, and whose they are.

use serde_json::{Value, json};

use crate::fixture::Sim;
use crate::kind::Kind;
use crate::preview::simulation::{self, Simulated};

fn rules(sim: &Sim, name: &str, direction: &str) -> Vec<Value> {
    let policy = sim.snapshot.object(Kind::NetworkPolicy, name).unwrap();
    policy.data["spec"][direction].as_array().unwrap().clone()
}

fn ports(rule: &Value) -> Vec<u64> {
    rule["ports"].as_array().unwrap().iter().filter_map(|it| it["port"].as_u64()).collect()
}

#[test]
fn an_empty_list_admits_nobody_and_only_the_metrics_are_open_by_default() {
    let open = |policy: Value| {
        let all = rules(&Sim::healthy(json!({"networkPolicy": policy})), "shop", "ingress");
        all.iter()
            .filter(|rule| rule["from"].as_array().is_none_or(Vec::is_empty))
            .flat_map(ports)
            .collect::<Vec<_>>()
    };
    assert_eq!(open(json!({"clients": []})), [8008]);
    assert_eq!(open(json!({"monitoring": []})), [0; 0]);
    assert_eq!(open(json!({"clients": [{"podSelector": {}}], "monitoring": [{"podSelector": {}}]})), [0; 0]);
}

#[test]
fn egress_follows_the_repository_and_the_source() {
    let key = json!({"name": "key"});
    let bucket = |endpoint: &str| json!({"backup": {"repository": {"s3": {"bucket": "backups", "endpoint": endpoint, "credentialsSecretRef": key}}}});
    let source = |host: &str| json!({"standby": {"host": host, "port": 6000, "credentialsSecretRef": key}});
    let in_namespace =
        |name: &str| json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}]);
    let identity = json!([{"ipBlock": {"cidr": "169.254.0.0/16"}}, {"ipBlock": {"cidr": "fd00:ec2::/32"}}]);
    for (mut spec, anywhere, more) in [
        (json!({}), vec![7443], Value::Null),
        (bucket("https://s3.example.com:9000"), vec![443, 7443, 9000], Value::Null),
        (bucket("http://[fd00::1]:9000"), vec![443, 7443, 9000], Value::Null),
        (bucket("http://minio.store.svc.cluster.local"), vec![80, 443, 7443], in_namespace("store")),
        (json!({"backup": {"repository": {"gcs": {"bucket": "backups"}}}}), vec![443, 7443], identity),
        (source("10.0.0.1"), vec![6000, 7443], Value::Null),
        (source("main"), vec![6000, 7443], in_namespace("ns")),
        (source("main-0.main-pods.Other.svc"), vec![6000, 7443], in_namespace("other")),
    ] {
        spec["networkPolicy"] = json!({});
        let mut sim = Sim::new(spec.clone());
        sim.settings.api_server_ports = vec![7443];
        sim.settle();
        let egress = rules(&sim, "shop", "egress");
        assert_eq!(ports(&egress[2]), anywhere, "{spec}");
        assert_eq!(json!(egress)[3]["to"], more, "{spec}");
        assert_eq!(rules(&sim, "shop.tasks", "egress"), egress);
    }
}

#[test]
fn the_policies_come_and_go_with_the_field_and_replace_no_pod() {
    let mut sim = Sim::healthy(json!({}));
    let said = |sim: &Sim| match simulation::run(&sim.snapshot, &sim.settings, sim.now).unwrap() {
        Simulated::Done(preview) => preview.effects.into_iter().map(|it| it.message).collect::<Vec<_>>(),
        Simulated::NeedsDryRun(dry_run) => panic!("{dry_run}"),
    };
    sim.edit(json!({"networkPolicy": {}}));
    assert_eq!(said(&sim), ["The cluster's NetworkPolicy admits no client."]);
    assert_eq!(sim.converge(), [""; 0]);
    assert!(sim.snapshot.object(Kind::NetworkPolicy, "shop.tasks").is_some());

    sim.edit(json!({"networkPolicy": null}));
    assert_eq!(said(&sim), ["NetworkPolicy shop is removed.", "NetworkPolicy shop.tasks is removed."]);
    assert_eq!(sim.converge(), [""; 0]);
    assert!(sim.snapshot.objects.keys().all(|(kind, _)| *kind != Kind::NetworkPolicy));
}

#[test]
fn a_users_policy_with_the_clusters_name_and_label_is_not_removed() {
    let mut sim = Sim::healthy(json!({}));
    sim.tamper(Kind::NetworkPolicy, "shop", json!({"metadata": {"labels": {"pgkeel.dev/cluster": "shop"}}}));
    assert_eq!(sim.planned(), [""; 0]);
}
