//! The edges of the rules for Azure, GCS, addressing and encryption.

use pgkeel_admission::validate::Rule;

use crate::rules::{accepts, refuses, validate};

const PUBLIC: &str = "age17rcfq46yhdt3yyhhxh4e48zsyvsfxdnenmvc5uhgsc34nruwtvxsk65k56";

fn repository(fields: &str) -> String {
    format!("spec: {{backup: {{repository: {{{fields}}}}}}}")
}

fn encryption(name: &str, recipients: &str) -> String {
    format!("s3: {{bucket: b}}, encryption: {{keySecretRef: {{name: '{name}'}}, recipients: [{recipients}]}}")
}

#[test]
fn each_store_is_named_in_its_own_parts() {
    for fields in [
        "azure: {account: a, container: c, prefix: shop, endpoint: '', credentialsSecretRef: {name: azure}}",
        "azure: {account: account1, container: my-backups, endpoint: 'http://10.0.0.1:10000/account1'}",
        "gcs: {bucket: b, prefix: shop, credentialsSecretRef: {name: gcs}}",
        "s3: {bucket: b, addressing: VirtualHosted, endpoint: 'https://s3.example.com'}",
        "s3: {bucket: b, addressing: Path, endpoint: 'http://10.0.0.1:9000'}",
    ] {
        accepts(&repository(fields));
    }
    for (fields, field, reason) in [
        ("s3: {bucket: b}, gcs: {bucket: b}", "", "has s3 and gcs"),
        ("encryption: {keySecretRef: {name: key}}", "", "has no store"),
        ("azure: {account: a.blob.core.windows.net, container: c}", ".azure.account", "Give only that"),
        ("azure: {account: a, container: c/shop}", ".azure.container", "as prefix"),
        ("azure: {account: a, container: c, prefix: ../x}", ".azure.prefix", "not a plain folder"),
        ("gcs: {bucket: 'gs://b'}", ".gcs.bucket", "only the bucket's name"),
        ("gcs: {bucket: b, endpoint: example.com}", ".gcs.endpoint", "not a server's URL"),
        (
            "gcs: {bucket: b, credentialsSecretRef: {name: a, key: a/b}}",
            ".gcs.credentialsSecretRef.key",
            "a key",
        ),
        (
            "s3: {bucket: b, addressing: VirtualHosted, endpoint: 'http://10.0.0.1:9'}",
            ".s3.endpoint",
            "DNS name",
        ),
        ("s3: {bucket: b, addressing: VirtualHosted, endpoint: 'http://[::1]'}", ".s3.endpoint", "DNS name"),
    ] {
        refuses(&repository(fields), &format!("spec.backup.repository{field}"), reason);
    }
}

#[test]
fn recipients_are_public_keys_also_in_a_restore() {
    accepts(&repository(&encryption("key", PUBLIC)));
    let field = "spec.backup.repository.encryption.recipients";
    let cut = format!("{PUBLIC}, {}", &PUBLIC[..61]);
    refuses(&repository(&encryption("key", &cut)), &format!("{field}[1]"), "not an age public key");
    refuses(&repository(&encryption("key", &[PUBLIC; 33].join(","))), field, "over 32");
    let restore = format!("spec: {{bootstrap: {{restore: {{repository: {{{}}}}}}}}}", encryption("key", "x"));
    refuses(&restore, "spec.bootstrap.restore.repository.encryption.recipients[0]", "not an age public key");
}

#[test]
fn a_secret_in_the_spec_is_refused_and_not_repeated() {
    for fields in [
        encryption("AGE-SECRET-KEY-1HUSH", ""),
        encryption("key", "AGE-SECRET-KEY-1HUSH"),
        "azure: {account: a, container: c, endpoint: 'https://example.com?sig=HUSH'}".to_owned(),
        "azure: {account: 'AccountName=a;AccountKey=HUSH', container: c}".to_owned(),
    ] {
        let refusal = validate(&repository(&fields)).refusal().unwrap();
        assert!(!refusal.contains("HUSH"), "{refusal}");
    }
}

#[test]
fn a_missing_secret_is_warned_of() {
    for fields in [
        &encryption("absent", ""),
        "azure: {account: a, container: c, credentialsSecretRef: {name: absent}}",
        "gcs: {bucket: b, credentialsSecretRef: {name: absent}}",
    ] {
        let rules: Vec<_> = validate(&repository(fields)).warnings.iter().map(|it| it.rule).collect();
        assert_eq!(rules, [Rule::SecretMissing], "{fields}");
    }
}
