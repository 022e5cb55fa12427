use pgkeel_admission::validate::{self, Rule, ValidationContext, Verdict};
use pgkeel_common::api::{PgCluster, PgClusterSpec};
use serde_json::{Value, json};

fn spec(fields: Value) -> PgClusterSpec {
    let mut spec =
        json!({"image": "postgres:17", "storage": {"size": "2Gi"}, "pooler": {"mode": "Transaction"}});
    json_patch::merge(&mut spec, &fields);
    serde_json::from_value(spec).unwrap()
}

fn verdict(fields: Value) -> Verdict {
    validate::cluster(&PgCluster::new("shop", spec(fields)), &ValidationContext::default())
}

#[track_caller]
fn refuses(fields: Value, rule: Rule, field: &str, words: &str) {
    let errors = verdict(fields).errors;
    let is_it =
        matches!(&errors[..], [it] if it.rule == rule && it.field == field && it.message.contains(words));
    assert!(is_it, "{errors:#?}");
}

#[test]
fn a_setting_that_is_ours_unknown_or_invalid_is_refused_with_the_way_out() {
    for (name, value, rule, words) in [
        ("pool_mode", json!("session"), Rule::ParameterOwned, "spec.pooler.mode"),
        ("query_wait_timeout", json!(5), Rule::ParameterOwned, "spec.pooler.holdSeconds"),
        ("auth_type", json!("trust"), Rule::ParameterOwned, "spec.hba"),
        ("default_poolsize", json!(5), Rule::ParameterUnknown, "Did you mean default_pool_size?"),
        ("%include", json!("/etc/passwd"), Rule::ParameterUnknown, "no setting"),
        ("default_pool_size", json!(0), Rule::ParameterValue, "from 1 to"),
        ("tcp_keepcnt", json!(200), Rule::ParameterValue, "to 127"),
        ("server_lifetime", json!("10min"), Rule::ParameterValue, "with no unit"),
        ("server_lifetime", json!("NaN"), Rule::ParameterValue, "seconds"),
        ("log_stats", json!("loud"), Rule::ParameterValue, "1 or 0"),
        ("server_reset_query", json!("RESET ALL\nauth_type = any"), Rule::ParameterValue, "one line"),
    ] {
        let field = format!("spec.pooler.parameters.{name}");
        refuses(json!({"pooler": {"parameters": {name: value}}}), rule, &field, words);
    }
}

#[test]
fn the_poolers_pods_are_held_to_the_rules_of_database_pods() {
    for (pooler, rule, field, words) in [
        (
            json!({"pod": {"securityContext": {"runAsUser": 0}}}),
            Rule::NotRestricted,
            "pod.securityContext.runAsUser",
            "root",
        ),
        (
            json!({"pod": {"labels": {"pgkeel.dev/role": "a"}}}),
            Rule::MetadataReserved,
            "pod.labels.pgkeel.dev/role",
            "reserved",
        ),
        (
            json!({"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}),
            Rule::RequestAboveLimit,
            "resources.requests.cpu",
            "limit",
        ),
        (
            json!({"resources": {"limits": {"memory": "512m"}}}),
            Rule::QuantityUnit,
            "resources.limits.memory",
            "512Mi",
        ),
        (
            json!({"resources": {"limits": {"memory": "8Mi"}}}),
            Rule::MemoryTooSmall,
            "resources.limits.memory",
            "64Mi",
        ),
        (json!({"image": "not an image"}), Rule::ImageMalformed, "image", "reference"),
        (json!({"holdSeconds": 0}), Rule::PoolerRange, "holdSeconds", "1 to 3600"),
    ] {
        refuses(json!({"pooler": pooler}), rule, &format!("spec.pooler.{field}"), words);
    }
    assert_eq!(verdict(json!({"pooler": {"image": ""}})), Verdict::default());
}

#[test]
fn a_rule_that_pgbouncer_would_skip_is_refused_only_with_a_pooler() {
    for (rule, words) in [
        ("host all +readers all reject", "membership of a role"),
        ("host samerole all all scram-sha-256", "membership of a role"),
        ("host all /^app all reject", "regular expression"),
        ("host all all .example.com reject", "the name \".example.com\""),
        ("host all all samenet scram-sha-256", "the name \"samenet\""),
        ("host all all all password", "the method password"),
        ("hostssl all all all scram-sha-256 clientcert=verify-ca", "client certificate"),
    ] {
        let hba = json!(["hostssl app app all md5", rule, "host all all all scram-sha-256"]);
        refuses(json!({"hba": hba}), Rule::PoolerHba, "spec.hba[1]", words);
        assert!(verdict(json!({"hba": hba, "pooler": null})).is_accepted(), "{rule}");
        assert_eq!(validate::pooler_rules(&spec(json!({"hba": hba}))), [r#"hostssl "app" "app" all md5"#]);
    }
}

#[test]
fn rules_keep_their_meaning_in_pgbouncers_spelling() {
    let hba = [
        "local all all trust",
        "hostssl replication all all cert # never through a pooler",
        "hostgssenc all all all gss",
        r#"hostnogssenc "all",sameuser,replication sameuser,"+a ""b""" 10.1.2.3/16 reject"#,
        "host all all 10.1.2.3 255.0.0.0 md5",
        "hostssl all all fd00::1/8 scram-sha-256",
        "hostnossl all all 0.0.0.0/0 reject",
    ];
    assert!(verdict(json!({"hba": hba})).is_accepted());
    assert_eq!(
        validate::pooler_rules(&spec(json!({"hba": hba}))),
        [
            r#"host "all",sameuser "sameuser","+a ""b""" 10.1.0.0 255.255.0.0 reject"#,
            "host all all 10.0.0.0 255.0.0.0 md5",
            "hostssl all all fd00:: ff00:: scram-sha-256",
            "hostnossl all all 0.0.0.0 0.0.0.0 reject",
        ]
    );
}

#[test]
fn limits_that_defeat_each_other_get_a_warning() {
    for (parameters, name, words) in [
        (
            json!({"default_pool_size": 60, "max_db_connections": 0, "max_user_connections": 0}),
            "default_pool_size",
            "open 120",
        ),
        (json!({"min_pool_size": 500}), "min_pool_size", "size of 20"),
        (json!({"query_timeout": 5}), "query_timeout", "waited 5 s"),
    ] {
        let found = verdict(json!({"pooler": {"parameters": parameters}}));
        let is_it = |it: &validate::Violation| it.field.ends_with(name) && it.message.contains(words);
        assert!(found.is_accepted() && matches!(&found.warnings[..], [it] if is_it(it)), "{found:#?}");
    }
}
