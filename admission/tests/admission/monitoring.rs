use pgkeel_admission::validate::{self, Rule, ValidationContext, Violation};
use pgkeel_common::api::PgCluster;
use serde_json::{Value, json};

fn errors(queries: Value) -> Vec<Violation> {
    let spec =
        json!({"image": "postgres:17", "storage": {"size": "2Gi"}, "monitoring": {"queries": queries}});
    let cluster = PgCluster::new("shop", serde_json::from_value(spec).unwrap());
    validate::cluster(&cluster, &ValidationContext::default()).errors
}

#[test]
fn a_custom_query_that_could_be_no_metric_is_refused() {
    let named = |name: &str| json!({"name": name, "sql": "select 1 as value"});
    let many = |count| Value::from_iter((0..count).map(|number: u32| named(&format!("q{number}"))));
    assert_eq!(errors(many(32)), []);
    for (queries, rule, field, words) in [
        (many(33), Rule::TooMany, "", "the limit is 32"),
        (json!([named("a 1\nb")]), Rule::QueryInvalid, "[0].name", "letters, digits and underscores"),
        (json!([named("")]), Rule::QueryInvalid, "[0].name", "1 to 63"),
        (json!([named("a"), named("a")]), Rule::Duplicate, "[1].name", "twice"),
        (json!([named("a"), named("a_total")]), Rule::QueryInvalid, "[1].name", "one metric"),
        (json!([{"name": "a", "sql": " "}]), Rule::QueryInvalid, "[0].sql", "is empty"),
        (json!([{"name": "a", "sql": "select \0"}]), Rule::QueryInvalid, "[0].sql", "NUL"),
        (
            json!([{"name": "a", "sql": "select", "database": ""}]),
            Rule::DatabaseName,
            "[0].database",
            "1 to 63",
        ),
    ] {
        let (errors, field) = (errors(queries), format!("spec.monitoring.queries{field}"));
        let is_it =
            matches!(&errors[..], [it] if it.rule == rule && it.field == field && it.message.contains(words));
        assert!(is_it, "{errors:#?}");
    }
}
