//! The edges of the rules for backups and restores.

use std::fs;

use pgkeel_admission::validate::{self, Rule, ValidationContext, Verdict};
use pgkeel_common::api::PgCluster;

use crate::project;
use crate::rules::{accepts, refuses, validate};

const REPOSITORY: &str = "repository: {s3: {bucket: b}}";

fn s3(fields: &str) -> String {
    format!("spec: {{backup: {{repository: {{s3: {{{fields}}}}}}}}}")
}

fn restore(fields: &str) -> String {
    format!("spec: {{bootstrap: {{restore: {{{fields}}}}}}}")
}

fn warnings(example: &str) -> Vec<Rule> {
    accepts(example);
    validate(example).warnings.iter().map(|result| result.rule).collect()
}

#[test]
fn the_examples_are_accepted_without_a_warning() {
    for name in ["shop", "backups", "restore"] {
        let text = fs::read_to_string(project(&format!("examples/{name}.yaml"))).unwrap();
        let cluster: PgCluster = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(validate::cluster(&cluster, &ValidationContext::default()), Verdict::default(), "{name}");
    }
}

#[test]
fn increments_need_a_readable_schedule_and_full_backups_beside_them() {
    let with = |fields: &str| format!("spec: {{backup: {{{REPOSITORY}, {fields}}}}}");
    refuses(&with("incrementalSchedule: '0 */4 * *'"), "spec.backup.incrementalSchedule", "five fields");
    assert_eq!(warnings(&with("incrementalSchedule: '0 */4 * * *'")), [Rule::NoFullSchedule]);
    assert_eq!(warnings(&with("incrementalSchedule: '0 */4 * * *', schedule: '0 0 * * 0'")), []);
    accepts(&with("parallelism: 64"));
    refuses(&with("parallelism: 65"), "spec.backup.parallelism", "Use 1 to 64");
}

#[test]
fn a_bucket_is_named_in_parts_and_no_part_leads_elsewhere() {
    for endpoint in
        ["https://s3.example.com/", "http://127.0.0.1:9000", "https://[::1]", "https://[::1]:9/a/s3"]
    {
        accepts(&s3(&format!("bucket: b, endpoint: '{endpoint}'")));
    }
    for prefix in ["", "a", "/a/b/", "a..b/c d"] {
        accepts(&s3(&format!("bucket: b, prefix: '{prefix}'")));
    }
    let field = |part| format!("spec.backup.repository.s3.{part}");
    refuses(&s3("bucket: 's3://b/shop'"), &field("bucket"), "only the bucket's name");
    refuses(&s3("bucket: '..'"), &field("bucket"), "cannot be a bucket's name");
    for (part, value, reason) in [
        ("prefix", "a/../b", "not a plain folder"),
        ("prefix", "s3://b/a", "not a plain folder"),
        ("region", "example.com/", "not a region"),
        ("endpoint", "s3://b", "names a bucket"),
        ("endpoint", "s3.example.com", "not a server's URL"),
        ("endpoint", "https://", "not a server's URL"),
        ("endpoint", "https://example.com:99999", "not a server's URL"),
        ("endpoint", "https://example.com/..", "not a server's URL"),
    ] {
        refuses(&s3(&format!("bucket: b, {part}: '{value}'")), &field(part), reason);
    }
}

#[test]
fn a_key_in_a_url_is_refused_and_not_repeated() {
    for url in ["https://id:hush@example.com", "https://example.com?key=hush", "https://id:hush?@example.com"]
    {
        let refusal = validate(&s3(&format!("bucket: b, endpoint: '{url}'"))).refusal().unwrap();
        assert!(refusal.contains("credentialsSecretRef") && !refusal.contains("hush"), "{refusal}");
    }
}

#[test]
fn a_repositorys_secrets_are_checked_like_any_other() {
    assert_eq!(warnings(&s3("bucket: b, credentialsSecretRef: {name: absent}")), [Rule::SecretMissing]);
    let authority = "repository: {s3: {bucket: b, caSecretRef: {name: absent}}}";
    assert_eq!(warnings(&restore(authority)), [Rule::SecretMissing]);
    refuses(
        &s3("bucket: b, credentialsSecretRef: {name: keys, accessKeyIdKey: a/b}"),
        "spec.backup.repository.s3.credentialsSecretRef.accessKeyIdKey",
        "cannot be a key",
    );
}

#[test]
fn a_repositorys_claim_is_its_own_and_is_shared_by_every_instance() {
    let on = |pvc: &str, more: &str| {
        format!("spec: {{backup: {{repository: {{volume: {{claimName: {pvc}}}}}}}, {more}}}")
    };
    let field = "spec.backup.repository.volume.claimName";
    assert_eq!(warnings(&on("shared", "replicas: 3")), []);
    assert_eq!(warnings(&on("local", "replicas: 1")), []);
    assert_eq!(warnings(&on("local", "replicas: 2")), [Rule::ClaimNotShared]);
    refuses(&on("data-shop-1", "replicas: 3"), field, "an instance's data");
    let twice = "pod: {volumes: [{name: extra, persistentVolumeClaim: {claimName: shared}}]}";
    refuses(&on("shared", twice), field, "spec.pod.volumes too");
    for path in ["/pgrepository", "/pgrestore/x"] {
        let pod = format!("pod: {{volumes: [{{name: x}}], volumeMounts: [{{name: x, mountPath: {path}}}]}}");
        refuses(&on("shared", &pod), "spec.pod.volumeMounts[0].mountPath", "pgkeel mounts");
    }
}

#[test]
fn parameters_leave_room_for_backups_and_do_not_compete_with_them() {
    for (name, value, reason) in [
        ("archive_timeout", 60, "archiveTimeoutSeconds"),
        ("max_replication_slots", 3, "at least 4"),
        ("max_wal_senders", 4, "at least 5"),
    ] {
        let parameters = format!("parameters: {{{name}: {value}}}");
        accepts(&format!("spec: {{{parameters}}}"));
        let both = format!("spec: {{{parameters}, backup: {{{REPOSITORY}}}}}");
        refuses(&both, &format!("spec.parameters.{name}"), reason);
    }
    refuses("spec: {parameters: {archive_command: x}}", "spec.parameters.archive_command", "Use spec.backup");
}

#[test]
fn a_restore_has_one_source_and_at_most_one_target() {
    for fields in
        ["targetLsn: 0/16B3748", "targetName: \"it's\"", "archive: prod.shop, backup: b1", "dumpFile: a/b.gz"]
    {
        accepts(&restore(&format!("{REPOSITORY}, {fields}")));
    }
    let field = |part| format!("spec.bootstrap.restore.{part}");
    refuses(&restore(""), "spec.bootstrap.restore", "neither");
    refuses(
        &restore("backupRef: {name: b1}, archive: prod.shop"),
        &field("archive"),
        "cannot go with backupRef",
    );
    refuses(&restore("backupRef: {name: B_1}"), &field("backupRef.name"), "cannot be the name");
    for (fields, part, reason) in [
        ("targetLsn: 0/1, targetName: x", "targetName", "cannot go with targetLsn"),
        ("dumpFile: a.gz, targetLsn: 0/1", "targetLsn", "cannot go with dumpFile"),
        ("dumpFile: a.gz, backup: b1", "backup", "cannot go with dumpFile"),
        ("targetLsn: 16B3748", "targetLsn", "not a place in the WAL"),
        ("targetName: \"a\\nb\"", "targetName", "no control character"),
        ("targetTime: '2026-01-02 03:04:05 CST'", "targetTime", "ambiguous"),
        ("dumpFile: /var/lib/backup/a.gz", "dumpFile", "not a plain path"),
        ("archive: '..'", "archive", "cannot be an archive's name"),
        ("backup: a/b", "backup", "cannot be a backup's id"),
    ] {
        refuses(&restore(&format!("{REPOSITORY}, {fields}")), &field(part), reason);
    }
}

#[test]
fn a_restore_can_be_corrected_or_removed_and_its_author_is_told_when_that_counts() {
    let asked = restore(&format!("{REPOSITORY}, targetName: first"));
    let old = asked.replacen("spec", "old", 1);
    assert_eq!(warnings(&asked), []);
    assert_eq!(warnings(&format!("{old}, {asked}")), []);
    for new in [restore(&format!("{REPOSITORY}, targetName: second")), "spec: {}".to_owned()] {
        assert_eq!(warnings(&format!("{old}, {new}")), [Rule::BootstrapIgnored], "{new}");
    }
    assert_eq!(warnings(&format!("{asked}, pvcs: [[standard, 2Gi, 2Gi]]")), [Rule::BootstrapIgnored]);
}
