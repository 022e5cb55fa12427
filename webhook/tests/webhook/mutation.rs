use pgkeel_admission::mutate::{Mutation, mutate};
use pgkeel_admission::review::Request;
use pgkeel_common::quantity;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{ordinary, review};

fn mutated(kind: &str, object: &Value, old: Option<&Value>) -> (Value, Mutation) {
    let operation = if old.is_some() { "UPDATE" } else { "CREATE" };
    let review = review(kind, operation, object, old.unwrap_or(&Value::Null));
    let mutation = mutate(&Request::parse(review.to_string().as_bytes()).unwrap());
    let mut object = object.clone();
    json_patch::patch(&mut object, &mutation.patch).unwrap();
    (object, mutation)
}

#[test]
fn only_quantities_that_are_not_canonical_are_rewritten_and_each_gives_a_warning() {
    let mut cluster = ordinary();
    cluster["spec"]["future"] = json!({"size": 0.5});
    let (_, mutation) = mutated("PgCluster", &cluster, None);
    assert_eq!(
        mutation.warnings,
        [
            r#"spec.storage.size: "1.5Gi" is stored as "1536Mi"."#,
            r#"spec.storage.autoGrow.limit: "0.5Ti" is stored as "512Gi"."#,
            r#"spec.resources.requests.cpu: 0.5 is stored as "500m"."#,
            r#"spec.resources.requests.example.com/card: 1 is stored as "1"."#,
            r#"spec.resources.requests.memory: "1.1Gi" is stored as "1181116006400m"."#,
            r#"spec.resources.limits.cpu: 2 is stored as "2"."#,
            r#"spec.resources.limits.example.com/card: 1 is stored as "1"."#,
            r#"spec.pod.env[1].valueFrom.resourceFieldRef.divisor: "1024Ki" is stored as "1Mi"."#,
            r#"spec.pod.sidecars[0].resources.requests.cpu: 0 is stored as "0"."#,
            r#"spec.pod.sidecars[0].resources.limits.cpu: "0.10" is stored as "100m"."#,
            r#"spec.pod.volumes[0].emptyDir.sizeLimit: "0.5Gi" is stored as "512Mi"."#,
            r#"spec.pod.volumes[2].ephemeral.volumeClaimTemplate.spec.resources.requests.storage: "1024Mi" is stored as "1Gi"."#,
        ]
    );
    assert_eq!(mutation.patch.len(), mutation.warnings.len());
}

#[test]
fn a_status_is_dropped_from_a_new_object_of_any_kind_but_the_default_is_no_news() {
    let dumped = json!({"spec": {}, "status": {"observedGeneration": 4}});
    for kind in ["PgCluster", "PgOperation", "PgBackup", "PgFuture"] {
        let (object, mutation) = mutated(kind, &dumped, None);
        assert_eq!(object, json!({"spec": {}}));
        assert!(mutation.warnings[0].starts_with("status: dropped"));
    }
    let fresh = json!({"spec": {}, "status": {"observedGeneration": -1}});
    assert!(mutated("PgCluster", &fresh, None).1.warnings.is_empty());
    assert_eq!(mutated("PgCluster", &dumped, Some(&json!({"spec": {"replicas": 1}}))).0, dumped);
}

#[test]
fn an_update_that_leaves_the_spec_alone_is_not_rewritten() {
    assert!(mutated("PgCluster", &ordinary(), Some(&ordinary())).1.patch.is_empty());
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        4 => "[+ ]?[0-9]{0,5}(\\.[0-9]{0,7})?([numkMGTPE]|[KMGTPE]i|[eE]-?[0-9]{1,2})?".prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => (0..10_000_000u32).prop_map(|n| Value::from(f64::from(n) / 1000.0)),
        1 => prop::sample::select(vec![json!(true), json!([1]), json!({"a": 1}), json!("banana")]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn mutating_twice_equals_mutating_once(values in prop::collection::vec(any_value(), 20), key in "[a-z~/01]{1,6}") {
        let mut cluster = ordinary();
        cluster["spec"]["resources"]["limits"][key] = json!(1);
        cluster["status"] = json!({"phase": "Ready"});
        let places: Vec<_> = quantity::find(&cluster["spec"]).into_iter().map(|(place, _)| place.pointer()).collect();
        for (place, value) in places.iter().zip(values) {
            *cluster["spec"].pointer_mut(place).unwrap() = value;
        }
        let (mut once, _) = mutated("PgCluster", &cluster, None);
        prop_assert!(mutated("PgCluster", &once, None).1.patch.is_empty());

        // Nothing else has changed.
        for place in &places {
            *once["spec"].pointer_mut(place).unwrap() = cluster["spec"].pointer(place).unwrap().clone();
        }
        prop_assert_eq!(&once["spec"], &cluster["spec"]);
    }
}
