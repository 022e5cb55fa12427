//! What must fit: WAL on the volume, and the spec in Kubernetes' objects. And what must not be hidden or locked out.

use pgkeel_admission::validate::Rule;
use serde_json::{Value, json};

use crate::rules::{accepts, refuses, validate};

fn sized(size: &str, parameters: &str) -> String {
    format!("{{storage: {{size: {size}}}, parameters: {{{parameters}}}}}")
}

#[test]
fn wal_settings_are_judged_together_with_the_size() {
    for name in ["max_wal_size", "min_wal_size", "Max_WAL_Size"] {
        let (spec, field) = (sized("256Mi", &format!("{name}: 4096")), format!("spec.parameters.{name}"));
        refuses(&format!("spec: {spec}"), &field, "4GB does not fit on a volume of 256Mi");
    }
    refuses(&format!("spec: {}", sized("1Gi", "max_wal_size: 1GB")), "spec.parameters.max_wal_size", "595MB");
    accepts(&format!("spec: {}", sized("1Gi", "max_wal_size: 595MB")));
    refuses("spec: {storage: {size: 64Mi}}", "spec.storage.size", "at least 128Mi");
    accepts("spec: {storage: {size: 128Mi}}");
}

#[test]
fn a_stored_spec_whose_wal_does_not_fit_takes_other_edits_and_its_cure_in_steps() {
    let old = format!("pvcs: [[standard, 64Mi, 64Mi]], old: {}", sized("64Mi", "max_wal_size: 4GB"));
    for (size, parameters) in [
        ("64Mi", "max_wal_size: 4GB, work_mem: 8MB"),
        ("100Mi", "max_wal_size: 4GB"),
        ("64Mi", "max_wal_size: 1GB"),
    ] {
        accepts(&format!("{old}, spec: {}", sized(size, parameters)));
    }
    let worse = format!("{old}, spec: {}", sized("64Mi", "max_wal_size: 5GB"));
    refuses(&worse, "spec.parameters.max_wal_size", "does not fit");
    // Created again over its volume, which cannot grow.
    accepts("spec: {storage: {size: 64Mi}}, pvcs: [[fixed, 64Mi, 64Mi]]");
}

#[test]
fn a_setting_that_hides_a_lost_commit_or_stops_replication_is_refused() {
    for (name, value, reason) in [
        ("client_min_messages", "ERROR", "cancelled commit"),
        ("log_min_messages", "panic", "why PostgreSQL stops"),
        ("pre_auth_delay", "10s", "stops replication"),
        ("post_auth_delay", "10", "stops replication"),
    ] {
        refuses(
            &format!("spec: {{parameters: {{{name}: {value}}}}}"),
            &format!("spec.parameters.{name}"),
            reason,
        );
    }
    accepts("spec: {parameters: {client_min_messages: warning, log_min_messages: fatal, pre_auth_delay: 0}}");
}

fn long_parameters(count: usize) -> Value {
    (0..count).map(|number| (format!("app.p{number}"), json!("x".repeat(5500)))).collect()
}

#[test]
fn the_sum_of_all_fields_is_bounded_and_the_longest_is_blamed() {
    let long = "x".repeat(4000);
    let groups: Vec<_> = (0..10).map(|number| format!("{number:063}")).collect();
    let roles: Vec<_> = (0..400).map(|at| json!({"name": format!("r{at}"), "memberOf": groups})).collect();
    for (spec, field) in [
        (json!({"parameters": long_parameters(200)}), "spec.parameters"),
        (json!({"parameters": long_parameters(15), "hba": vec![format!("# {long}"); 30]}), "spec.hba"),
        (json!({"roles": roles}), "spec.roles"),
        (json!({"pod": {"env": [{"name": "A", "value": long.repeat(50)}]}}), "spec.pod"),
    ] {
        refuses(&format!("spec: {spec}"), field, "The limit is 192 KiB");
    }
    accepts(&format!("spec: {{parameters: {}}}", long_parameters(30)));
}

#[test]
fn a_stored_spec_that_is_too_long_takes_other_edits_and_may_only_get_shorter() {
    let [shorter, stored, longer] = [39, 40, 41].map(long_parameters);
    let old = format!("old: {{parameters: {stored}}}");
    accepts(&format!("{old}, spec: {{parameters: {stored}, image: 'postgres:17.10', paused: true}}"));
    accepts(&format!("{old}, spec: {{parameters: {shorter}}}"));
    refuses(&format!("{old}, spec: {{parameters: {longer}}}"), "spec.parameters", "192 KiB");
}

#[test]
fn a_major_upgrade_needs_room_for_both_specs() {
    let parameters = format!("parameters: {}", long_parameters(30));
    let upgrade = "image: 'postgres:18', upgrade: {toVersion: 18}";
    let example = format!("old: {{{parameters}}}, spec: {{{parameters}, {upgrade}}}");
    refuses(&example, "spec.parameters", "Shorten it before the upgrade");
}

#[test]
fn rules_that_lock_out_app_are_warned_of() {
    for (rules, warns) in [
        (vec![], true),
        (vec!["hostssl all report all scram-sha-256", "local all all scram-sha-256"], true),
        (vec!["host other app all scram-sha-256", "host replication all all md5"], true),
        (vec!["host all all 127.0.0.1/32 scram-sha-256"], true),
        (vec!["host all app 0.0.0.0/0 reject", "host all all all scram-sha-256"], true),
        (vec!["host all all 10.1.0.0/16 reject", "host all all all scram-sha-256"], false),
        (vec!["hostnossl all all all reject", "host sameuser all all scram-sha-256"], false),
        (vec!["hostssl sales app 10.0.0.0/8 scram-sha-256", "host all all all reject"], false),
        (vec!["hostssl all +staff all scram-sha-256"], false),
    ] {
        let verdict = validate(&format!("spec: {}", json!({"hba": rules, "databases": [{"name": "sales"}]})));
        let found: Vec<_> =
            verdict.errors.iter().chain(&verdict.warnings).map(|it| (it.rule, &*it.field)).collect();
        assert_eq!(found, Vec::from_iter(warns.then_some((Rule::HbaLocksOut, "spec.hba"))), "{rules:?}");
    }
}
