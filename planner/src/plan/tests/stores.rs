//! The repository's Secrets: encryption, Azure and GCS.

use base64::prelude::{BASE64_STANDARD, Engine};
use pgkeel_common::agent::backup::{ArchiveReport, AzureCredential, Location};
use pgkeel_common::api::Method;
use pgkeel_common::conditions::{self, ARCHIVING, READY};
use pgkeel_common::encryption::Encryption;
use serde_json::{Value, json};

use super::archiving::{give_keys, s3};
use super::{assert_says, condition};
use crate::backup::BackupLocation;
use crate::backup::fixture::complete;
use crate::fixture::Sim;
use crate::kind::Kind;
use crate::repository::later_keys;

/// Identities and their public keys, made for this file.
const OLD: [&str; 2] = [
    "AGE-SECRET-KEY-1835R340L0YECESZ2635WE7YZF667WDSNN99L0XNUWG24REZGVD3Q8HL4RJ",
    "age17rcfq46yhdt3yyhhxh4e48zsyvsfxdnenmvc5uhgsc34nruwtvxsk65k56",
];
const NEW: [&str; 2] = [
    "AGE-SECRET-KEY-1V6T299AMALEJ6ZPWJ7RUGKXPHWHZ7GT2YMCM33S7JGRNG96GTM5QSQSCTL",
    "age194z97jtyxcvpcfltzctc4whz2htf9myqgle9vqyss26pltmf2s5sp5lwhc",
];

fn put(sim: &mut Sim, secret: &str, key: &str, value: impl AsRef<[u8]>) {
    sim.tamper(Kind::Secret, secret, json!({"data": {key: BASE64_STANDARD.encode(value)}}));
}

fn encrypted(secret: &str) -> Value {
    let mut repository = s3("b");
    repository["encryption"] = json!({"keySecretRef": {"name": secret}});
    repository
}

fn backing_up_to(repository: Value) -> Sim {
    let mut sim = Sim::healthy(json!({}));
    give_keys(&mut sim);
    sim.edit(json!({"backup": {"repository": repository}}));
    sim
}

fn told(sim: &mut Sim) -> Location {
    assert_eq!(sim.converge(), [""; 0]);
    sim.snapshot.config().unwrap().archiving.unwrap().location
}

fn keys(sim: &mut Sim) -> Encryption {
    told(sim).keys().unwrap().clone()
}

#[test]
fn without_a_usable_key_nothing_is_archived_and_the_cause_is_named() {
    let mut sim = backing_up_to(encrypted("age"));
    let holds_wal = |sim: &mut Sim, cause: &str| {
        assert!(matches!(told(sim), Location::Unavailable(_)));
        assert_says(sim, READY, "True");
        let said = condition(sim, ARCHIVING);
        assert!(said.starts_with("False SecretMissing") && said.contains(cause), "{said}");
        assert!(!said.contains(&OLD[0][20..40]), "{said}");
    };
    holds_wal(&mut sim, "Secret age does not exist");
    put(&mut sim, "age", "retired", OLD[0]);
    holds_wal(&mut sim, "no text in the key identity");
    put(&mut sim, "age", "identity", &OLD[0][..60]);
    holds_wal(&mut sim, "The key identity of Secret age has in line 1 an identity that is cut short");
    put(&mut sim, "age", "identity", NEW[0]);
    put(&mut sim, "age", "retired", OLD[1]);
    holds_wal(&mut sim, "The key retired of Secret age has in line 1 a public key");
}

#[test]
fn each_step_of_a_rotation_reaches_the_agents_with_no_restart() {
    let mut sim = backing_up_to(encrypted("age"));
    let utf16 =
        format!("\u{feff}{}\r\n", OLD[0]).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    put(&mut sim, "age", "identity", utf16);
    let first = told(&mut sim);
    assert_eq!(first.keys().unwrap().recipients, [OLD[1]]);

    put(&mut sim, "age", "identity", NEW[0]);
    put(&mut sim, "age", "retired", OLD[0]);
    let rotated = keys(&mut sim);
    assert_eq!((rotated.identities.len(), rotated.recipients), (2, vec![NEW[1].to_owned()]));
    assert_ne!(told(&mut sim).fingerprint(), first.fingerprint());

    put(&mut sim, "age", "retired", "");
    sim.edit(json!({"backup": {"repository": {"encryption": {"recipients": [OLD[1]]}}}}));
    let shared = keys(&mut sim);
    assert_eq!((shared.recipients.len(), shared.identities), (2, vec![NEW[0].to_owned()]));
}

#[test]
fn a_primary_with_the_first_releases_agent_is_named() {
    let mut sim = backing_up_to(s3("b"));
    (0..2).for_each(|ordinal| sim.report(ordinal).encrypts = false);
    sim.settle();
    assert_says(&sim, ARCHIVING, "False Starting");
    put(&mut sim, "age", "identity", OLD[0]);
    sim.edit(json!({"backup": {"repository": encrypted("age")}}));
    sim.settle();
    assert_says(
        &sim,
        ARCHIVING,
        "False RepositoryNeedsAgent: spec.backup.repository: the agent in shop-0, shop-1 is",
    );
    sim.report(0).encrypts = true;
    assert_says(&sim, ARCHIVING, "False Starting");
}

#[test]
fn a_key_that_kept_backups_need_is_named_and_is_a_fault_until_another_backup_can_be_read() {
    let mut sim = backing_up_to(s3("b"));
    sim.converge();
    let report =
        json!({"keys": {"missing": "backup b1 is encrypted to age1x"}, "contents": {"archive": "a"}});
    let mut report: ArchiveReport = serde_json::from_value(report).unwrap();
    sim.report(0).archive = Some(report.clone());
    assert_says(
        &sim,
        ARCHIVING,
        "False KeyMissing: No base backup can be read: backup b1 is encrypted to age1x",
    );
    report.contents.as_mut().unwrap().earliest_restore_time = Some(conditions::time(sim.now));
    sim.report(0).archive = Some(report);
    let said = condition(&sim, ARCHIVING);
    assert!(said.starts_with("True") && said.contains("another key: backup b1"), "{said}");
}

#[test]
fn a_backup_from_before_encryption_or_another_secret_is_restored_with_the_later_keys() {
    let backup = |repository: Value| {
        let (repository, archive) = (serde_json::from_value(repository).unwrap(), "ns.gone.1".into());
        complete("b1", BackupLocation { repository, archive, id: "first".into(), method: Method::Physical })
    };
    let cluster = serde_json::from_value(json!({"image": "postgres:17", "storage": {"size": "1Gi"},
        "backup": {"repository": encrypted("new")}}));
    let names = later_keys(Some(&cluster.unwrap()), &[backup(s3("b")), backup(encrypted("old"))]);
    assert_eq!(names, ["new", "old"]);

    for taken_to in [s3("b"), encrypted("deleted")] {
        let mut sim = Sim::new(json!({"bootstrap": {"restore": {"backupRef": {"name": "b1"}}}}));
        give_keys(&mut sim);
        put(&mut sim, "old", "identity", OLD[0]);
        put(&mut sim, "new", "identity", NEW[0]);
        sim.snapshot.sources.insert("b1".into(), backup(taken_to));
        sim.snapshot.source_keys = names.clone();
        sim.settle();
        let location = sim.snapshot.config().unwrap().restore.unwrap().location;
        assert_eq!(location.keys().unwrap().identities.len(), 2);
    }
}

#[test]
fn azure_takes_a_key_or_a_token_under_the_names_that_its_tools_use() {
    let azure =
        json!({"account": "a", "container": "c", "endpoint": "", "credentialsSecretRef": {"name": "keys"}});
    let mut sim = backing_up_to(json!({"azure": azure}));
    sim.settle();
    assert!(condition(&sim, ARCHIVING).contains("Secret keys has none of the keys AZURE_STORAGE_KEY, "));
    for (key, credential) in [
        ("AZURE_STORAGE_SAS_TOKEN", AzureCredential::SasToken("hush".to_owned().into())),
        ("AZURE_STORAGE_KEY", AzureCredential::AccountKey("hush".to_owned().into())),
    ] {
        put(&mut sim, "keys", key, "hush\r\n");
        let Location::Azure(container) = told(&mut sim) else { panic!("{key}") };
        assert_eq!((container.credential, container.endpoint), (Some(credential), None));
    }
}

#[test]
fn gcs_takes_a_secrets_only_key_or_the_one_that_is_named() {
    let mut sim = backing_up_to(json!({"gcs": {"bucket": "b", "credentialsSecretRef": {"name": "gcs"}}}));
    let key = |sim: &mut Sim| match told(sim) {
        Location::Gcs(bucket) => bucket.key.unwrap().0,
        other => format!("{other:?}"),
    };
    put(&mut sim, "gcs", "one.json", "\u{feff}{}");
    assert_eq!(key(&mut sim), "{}");
    put(&mut sim, "gcs", "two.json", "[]");
    assert!(key(&mut sim).contains("has 2 keys. Name the one"));
    sim.edit(json!({"backup": {"repository": {"gcs": {"credentialsSecretRef": {"key": "two.json"}}}}}));
    assert_eq!(key(&mut sim), "[]");
}
