//! The webhook leaves unread only what cannot change its verdict.

use pgkeel_admission::related::{RelatedObjects, RequiredReads};
use pgkeel_admission::target::AdmissionTarget;
use pgkeel_common::api::{PgCluster, PgClusterSpec};
use serde_json::{Value, json};

/// Facts that are at odds with the specs below in every way that a rule looks for.
fn awkward_facts(needs: RequiredReads) -> RelatedObjects {
    let container = json!({"name": "postgres", "image": "postgres:16-trixie"});
    let set = json!({"spec": {"selector": {}, "template": {"spec": {"containers": [container]}}}});
    let pvc = |name| {
        json!({"metadata": {"name": name}, "status": {"capacity": {"storage": "5Gi"}},
            "spec": {"storageClassName": "fixed", "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "5Gi"}}}})
    };
    let pvcs = if needs.pvcs { json!([pvc("data-shop-0"), pvc("dumps")]) } else { json!([]) };
    let classes = json!([{"metadata": {"name": "fixed"}, "provisioner": "example.com/none"}]);
    RelatedObjects {
        stateful_set: needs.stateful_set.then(|| serde_json::from_value(set).unwrap()),
        pvcs: serde_json::from_value(pvcs).unwrap(),
        has_every_pvc: needs.pvcs,
        storage_classes: serde_json::from_value(classes).unwrap(),
        ..RelatedObjects::default()
    }
}

fn spec(edits: &[&Value]) -> PgClusterSpec {
    let mut spec = json!({"image": "postgres:17", "storage": {"size": "2Gi"}});
    edits.iter().for_each(|edit| json_patch::merge(&mut spec, edit));
    serde_json::from_value(spec).unwrap()
}

#[test]
fn errors_and_warnings_are_the_same_without_the_facts_that_an_update_does_not_need() {
    let volume = |name| json!({"volume": {"claimName": name}});
    let edits = [
        json!({}),
        json!({"replicas": 1}),
        json!({"paused": true}),
        json!({"resources": {"limits": {"memory": "1Mi"}}}),
        json!({"hba": ["host all all all trust"]}),
        json!({"roles": [{"name": "report"}], "databases": [{"name": "sales", "owner": "report"}]}),
        json!({"standby": {"host": "old-db", "credentialsSecretRef": {"name": "old-db"}}}),
        json!({"parameters": {"fsync": false}}),
        json!({"image": "postgres:16"}),
        json!({"image": "postgres:16-bookworm"}),
        json!({"image": "postgres:17-alpine"}),
        json!({"image": "postgres:latest", "postgresVersion": 17}),
        json!({"postgresVersion": 16}),
        json!({"storage": {"size": "1Gi"}}),
        json!({"storage": {"size": "9Gi"}}),
        json!({"storage": {"storageClassName": "other"}}),
        json!({"storage": {"autoGrow": {"limit": "20Gi"}}}),
        json!({"backup": {"repository": volume("dumps")}}),
        json!({"bootstrap": {"restore": {"repository": volume("missing")}}}),
        json!({"bootstrap": {"restore": {"backupRef": {"name": "b1"}}}}),
    ];
    for stored in &edits {
        for edit in &edits {
            let (previous, next) = (spec(&[stored]), spec(&[stored, edit]));
            let needs = RequiredReads::of(&next, Some(&previous));
            let cluster = Box::new(PgCluster::new("shop", next));
            let target = AdmissionTarget::Cluster { cluster, previous: Some(Box::new(previous)) };
            let [some, all] = [needs, RequiredReads::ALL].map(|needs| target.validate(&awkward_facts(needs)));
            assert_eq!(some, all, "{edit} on {stored}");
        }
    }
}

#[test]
fn a_new_cluster_needs_every_fact_and_a_changed_parameter_none() {
    let tuned = spec(&[&json!({"parameters": {"work_mem": "8MB"}})]);
    assert_eq!(RequiredReads::of(&tuned, None), RequiredReads::ALL);
    let none = RequiredReads { stateful_set: false, pvcs: false, live_classes: false };
    assert_eq!(RequiredReads::of(&tuned, Some(&spec(&[]))), none);
}
