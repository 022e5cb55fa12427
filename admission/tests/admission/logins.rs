//! `spec.secrets`, `app` among the roles, and readers.

use pgkeel_common::login::Template;
use proptest::prelude::*;

use crate::rules::{accepts, refuses};

#[test]
fn a_key_needs_a_free_name_and_a_template_that_can_be_filled() {
    let spec = |key: &str, template: &str| format!("spec: {{secrets: {{keys: {{'{key}': '{template}'}}}}}}");
    for (key, template, reason) in [
        ("a/b", "", "cannot be a key"),
        ("..data", "", "cannot be a key"),
        ("password", "", "pgkeel writes"),
        ("pooler-uri", "", "pgkeel writes"),
        ("ca.crt", "", "pgkeel writes"),
        ("url", "{user}", "\"{user}\" is no placeholder. Use one of {username}, {password},"),
        ("url", "{host:json}", "is no placeholder"),
        ("url", "{host", "lone {"),
        ("url", "host}", "lone }"),
        ("url", "{pooler-port:raw}", "Set spec.pooler"),
        ("url", &"x".repeat(2049), "the limit is 2048"),
    ] {
        refuses(&spec(key, template), &format!("spec.secrets.keys.{key}"), reason);
    }
    accepts(&spec(".pgpass", "{{{host}}}:{password:raw}"));
    accepts("spec: {pooler: {mode: Session}, secrets: {keys: {url: '{pooler-host}'}}}");
    let many: String = (0..65).map(|at| format!("k{at}: a, ")).collect();
    refuses(&format!("spec: {{secrets: {{keys: {{{many}}}}}}}"), "spec.secrets.keys", "the limit is 64");
}

#[test]
fn a_secrets_metadata_must_be_valid_and_the_users_own() {
    for (map, key, value, reason) in [
        ("labels", "pgkeel.dev/cluster", "other", "reserved"),
        ("annotations", "pgkeel.dev/from-spec", "x", "reserved"),
        ("labels", "team", "a b", "label's value"),
    ] {
        let spec = format!("spec: {{secrets: {{{map}: {{{key}: {value}}}}}}}");
        refuses(&spec, &format!("spec.secrets.{map}.{key}"), reason);
    }
}

#[test]
fn app_may_be_listed_if_it_can_log_in_and_its_secret_is_not_its_own_source() {
    accepts("spec: {roles: [{name: app, createdb: true, passwordSecretRef: {name: mine}}]}");
    refuses("spec: {roles: [{name: app, login: false}]}", "spec.roles[0].login", "must be able to log in");
    let circular = "name: shop, spec: {roles: [{name: app, passwordSecretRef: {name: shop-app, key: uri}}]}";
    refuses(circular, "spec.roles[0].passwordSecretRef.name", "pgkeel writes");
}

#[test]
fn a_reader_is_a_role_that_can_be_a_member() {
    let spec = |readers: &str| format!("spec: {{databases: [{{name: sales, readers: [{readers}]}}]}}");
    accepts(&spec("app, pgkeel_monitor, 'O\"Neil'"));
    for reader in ["public", "pg_monitor", "pgkeel_replication", "pgkeel_readers_app"] {
        refuses(&spec(reader), "spec.databases[0].readers[0]", "cannot be a reader");
    }
    refuses(&spec("''"), "spec.databases[0].readers[0]", "1 to 63 bytes");
    refuses(&spec(&"app, ".repeat(101)), "spec.databases[0].readers", "the limit is 100");
}

proptest! {
    #[test]
    fn no_template_panics_and_doubled_braces_give_any_text(text in r"(\{|\}|host|password|:raw|\PC){0,12}") {
        if let Ok(template) = Template::parse(&text) {
            prop_assert!(template.fill(|_| Some("é".into())).is_some());
        }
        let doubled = text.replace('{', "{{").replace('}', "}}");
        prop_assert_eq!(Template::parse(&doubled).unwrap().fill(|_| None), Some(text));
    }
}
