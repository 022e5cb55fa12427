use kube::api::DynamicObject;
use kube::runtime::watcher::Event::{self, Apply, Delete, Init, InitApply, InitDone};
use pgkeel_common::names::{CLUSTER_LABEL, ROLE_LABEL};
use pgkeel_planner::kind::Kind;
use serde_json::{Value, json};

use super::compressed::Compressed;
use super::store::Store;
use super::{ClusterChange, Key};
use crate::cache::Priority::{self, Background, Normal, Urgent};

fn object(name: &str, cluster: &str, version: u32, fields: Value) -> DynamicObject {
    let mut body = json!({"metadata": {
        "namespace": "ns", "name": name, "resourceVersion": version.to_string(), "labels": {CLUSTER_LABEL: cluster},
    }});
    json_patch::merge(&mut body, &fields);
    serde_json::from_value(body).unwrap()
}

fn cluster(generation: i64, observed: i64, spec: Value) -> DynamicObject {
    let fields = json!({"metadata": {"generation": generation}, "spec": spec, "status": {"observedGeneration": observed}});
    object("shop", "", 1, fields)
}

fn key(name: &str) -> Key {
    Key::new("ns", name)
}

fn change(cluster: &str, priority: Priority) -> ClusterChange {
    ClusterChange { cluster: key(cluster), priority }
}

fn play<const N: usize>(store: &mut Store, events: [Event<DynamicObject>; N]) -> Vec<ClusterChange> {
    events.iter().flat_map(|event| store.apply(event)).collect()
}

#[test]
fn an_object_opens_as_it_was_and_a_damaged_one_is_an_error() {
    let pod =
        object("shop-0", "shop", 1, json!({"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "n1"}}));
    assert_eq!(json!(Compressed::new(&pod).open::<DynamicObject>("shop-0").unwrap()), json!(pod));
    let error = Compressed::default().open::<DynamicObject>("shop-0").unwrap_err();
    assert!(error.to_string().contains("shop-0"), "{error}");
}

#[test]
fn a_cluster_has_only_its_own_objects_and_one_that_moves_wakes_both() {
    let mut store = Store::new(Kind::Pod);
    let elsewhere = json!({"metadata": {"namespace": "other"}});
    store.apply(&Apply(object("a", "shop", 1, json!({}))));
    store.apply(&Apply(object("b", "shop2", 1, json!({}))));
    store.apply(&Apply(object("c", "shop", 1, elsewhere)));
    assert_eq!(store.members(&key("shop")), [key("a")]);

    let moved = store.apply(&Apply(object("a", "shop2", 2, json!({}))));
    assert_eq!(moved, [change("shop", Normal), change("shop2", Normal)]);
    assert!(store.members(&key("shop")).is_empty());
    assert_eq!(store.members(&key("shop2")), [key("a"), key("b")]);
}

#[test]
fn a_relist_wakes_only_what_changed_or_vanished_meanwhile() {
    let mut store = Store::new(Kind::Service);
    let listed = |name: &str, version| InitApply(object(name, name, version, json!({})));
    play(&mut store, [Init, listed("same", 1), listed("changed", 1), listed("gone", 1), InitDone]);

    // A list that breaks off deletes nothing, and vouches for nothing in the next.
    assert!(play(&mut store, [Init, listed("gone", 1), Init]).is_empty());
    assert!(store.get(&key("same")).is_some());
    let changes = play(&mut store, [listed("same", 1), listed("changed", 2), listed("new", 1), InitDone]);
    assert_eq!(changes, [change("changed", Normal), change("new", Background), change("gone", Normal)]);
    assert!(store.get(&key("gone")).is_none() && store.members(&key("gone")).is_empty());
}

#[test]
fn an_edit_is_urgent_even_if_it_was_made_before_the_start() {
    let mut store = Store::new(Kind::PgCluster);
    assert_eq!(store.apply(&Apply(cluster(1, -1, json!({})))), [change("shop", Background)]);
    assert_eq!(store.apply(&Apply(cluster(1, 1, json!({})))), [change("shop", Normal)]);
    assert_eq!(store.apply(&Apply(cluster(2, 1, json!({"replicas": 2})))), [change("shop", Urgent)]);

    let found = |observed| Store::new(Kind::PgCluster).apply(&InitApply(cluster(2, observed, json!({}))));
    assert_eq!(found(1), [change("shop", Urgent)]);
    assert_eq!(found(2), [change("shop", Background)]);
}

#[test]
fn a_clusters_annotations_wake_nothing() {
    let (mut store, mut shop) = (Store::new(Kind::PgCluster), cluster(1, 1, json!({})));
    store.apply(&Apply(shop.clone()));
    shop.metadata.annotations = Some([("note".to_owned(), "new".to_owned())].into());
    shop.metadata.resource_version = Some("2".to_owned());
    assert!(store.apply(&Apply(shop)).is_empty());
}

#[test]
fn a_change_of_role_or_leader_is_urgent_and_the_first_is_not() {
    let priorities = |changes: Vec<ClusterChange>| changes.iter().map(|it| it.priority).collect::<Vec<_>>();
    let pod = |version, role: Option<&str>| {
        object("shop-0", "shop", version, json!({"metadata": {"labels": {ROLE_LABEL: role}}}))
    };
    let (replica, primary) = (Some("replica"), Some("primary"));
    let life = [
        Apply(pod(1, None)),
        Apply(pod(2, replica)),
        Apply(pod(3, replica)),
        Apply(pod(4, primary)),
        Delete(pod(5, primary)),
    ];
    assert_eq!(priorities(play(&mut Store::new(Kind::Pod), life)), [Normal, Normal, Normal, Urgent, Urgent]);

    let record = |serial: u32, term: u32| {
        let text = json!({"serial": serial, "term": term}).to_string();
        Apply(object("shop-leader", "shop", serial, json!({"data": {"record": text}})))
    };
    let life = [record(1, 1), record(2, 1), record(3, 2)];
    assert_eq!(priorities(play(&mut Store::new(Kind::ConfigMap), life)), [Normal, Normal, Urgent]);
}

#[test]
fn every_secret_that_a_spec_names_leads_to_its_cluster_until_the_spec_changes() {
    let server = |a: &str, b: &str| json!({"bucket": "b", "host": "h", "credentialsSecretRef": {"name": a}, "caSecretRef": {"name": b}});
    let spec = json!({
        "image": "postgres:17",
        "storage": {"size": "1Gi"},
        "roles": [{"name": "generated"}, {"name": "report", "passwordSecretRef": {"name": "a"}}],
        "tls": {"serverSecretRef": {"name": "b"}, "caSecretRef": {"name": "c"}},
        "backup": {"repository": {"s3": server("d", "e")}},
        "bootstrap": {"restore": {"repository": {"s3": server("f", "g")}}},
        "standby": server("h", "i"),
    });
    let mut store = Store::new(Kind::PgCluster);
    store.apply(&Apply(cluster(1, 1, spec)));
    for secret in 'a'..='i' {
        assert_eq!(store.naming(&key(&secret.to_string())), [key("shop")], "{secret}");
    }
    assert!(store.naming(&Key::new("other", "a")).is_empty());
    assert_eq!(store.naming_any_secret(), [key("shop")]);

    store.apply(&Apply(cluster(2, 1, json!({"roles": "not a list"}))));
    assert!(store.naming(&key("a")).is_empty() && store.naming_any_secret().is_empty());
}
