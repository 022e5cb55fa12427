//! The edges of the rules. Each request is an [`Example`] in YAML.

use pgkeel_admission::validate::Verdict;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::parameters;
use serde_json::json;

use crate::examples::Example;

pub fn validate(example: &str) -> Verdict {
    serde_saphyr::from_str::<Example>(&format!("{{{example}}}")).unwrap().validate()
}

#[track_caller]
pub fn accepts(example: &str) {
    assert_eq!(validate(example).errors, [], "{example}");
}

/// The only error is on `field`, and says `reason`.
#[track_caller]
pub fn refuses(example: &str, field: &str, reason: &str) {
    let errors = validate(example).errors;
    assert!(
        matches!(&errors[..], [e] if e.field == field && e.message.contains(reason)),
        "{example}: {errors:#?}"
    );
}

#[test]
fn a_spec_that_uses_every_field_is_accepted_without_a_warning() {
    let example: Example = serde_saphyr::from_str(include_str!("ordinary.yaml")).unwrap();
    assert_eq!(example.validate(), Verdict::default());
}

#[test]
fn a_time_out_for_idle_slots_is_warned_of() {
    let warnings = |value: &str| {
        validate(&format!(
            "spec: {{image: 'postgres:18', parameters: {{idle_replication_slot_timeout: {value}}}}}"
        ))
        .warnings
    };
    assert!(
        matches!(&warnings("1h")[..], [w] if w.field.ends_with("slot_timeout") && w.message.contains("hole"))
    );
    assert_eq!(warnings("0"), []);
}

#[test]
fn all_faults_are_reported_at_once_with_one_for_each_field() {
    let verdict = validate(
        "name: 1-replica, spec: {replicas: -1, image: 'Postgres', storage: {size: 0}, parameters: {fsync: 'off', a: 1},
         resources: {requests: {cpu: true, memory: -1}}}",
    );
    let mut fields: Vec<_> = verdict.errors.iter().map(|result| result.field.as_str()).collect();
    fields.sort();
    let expected = "metadata.name spec.image spec.parameters.a spec.parameters.fsync spec.replicas \
                    spec.resources.requests.cpu spec.resources.requests.memory spec.storage.size";
    assert_eq!(fields.join(" "), expected);
}

#[test]
fn an_update_is_refused_only_for_what_it_changes() {
    let old = "old: {parameters: {fsync: 'off'}, roles: [{name: postgres}]}";
    accepts(&format!(
        "{old}, spec: {{replicas: 0, parameters: {{fsync: 'no'}}, roles: [{{name: new}}, {{name: postgres}}]}}"
    ));
    let worse = format!(
        "{old}, spec: {{parameters: {{fsync: 'off'}}, roles: [{{name: postgres}}, {{name: public}}]}}"
    );
    refuses(&worse, "spec.roles[1].name", "reserved");
    let senders = "parameters: {max_wal_senders: 4}";
    refuses(
        &format!("old: {{{senders}}}, spec: {{replicas: 4, {senders}}}"),
        "spec.parameters.max_wal_senders",
        "at least 6",
    );
}

#[test]
fn shared_buffers_must_fit_whether_it_is_set_or_not() {
    let small = "resources: {limits: {memory: 128Mi}}";
    refuses(&format!("spec: {{{small}}}"), "spec.resources.limits.memory", "Give it 192Mi");
    accepts(&format!("spec: {{{small}, parameters: {{shared_buffers: 32MB}}}}"));
    let request = "resources: {requests: {memory: 64Mi}}";
    accepts(&format!("spec: {{{request}}}"));
    refuses(
        &format!("spec: {{{request}, parameters: {{shared_buffers: 1GB}}}}"),
        "spec.parameters.shared_buffers",
        "memory request",
    );
}

#[test]
fn a_size_is_judged_by_what_the_claims_hold() {
    let size = "spec.storage.size";
    refuses("old: {}, spec: {storage: {size: 2G}}, pvcs: [[standard, 2Gi, 2Gi]]", size, "from 2Gi to 2G");
    refuses(
        "spec: {}, pvcs: [[standard, 2Gi, 2Gi], [standard, 3Gi, 3Gi]]",
        size,
        "data-shop-1 already holds 3Gi",
    );
    refuses("spec: {}, pvcs: [[null, 1Gi, 1Gi]]", size, "has no StorageClass");
    accepts("spec: {storage: {size: 2048Mi}}, pvcs: [[fixed, 2Gi, 2Gi]]");
    accepts("spec: {storage: {size: 3Gi}}, pvcs: [[standard, 2Gi, 2Gi]]");
    // The provisioner rounded up.
    accepts("spec: {}, pvcs: [[fixed, 2Gi, 8Gi]]");
    accepts("spec: {storage: {size: 8Gi}}, pvcs: [[fixed, 2Gi, 8Gi]]");
    // Another cluster's PVCs.
    accepts("name: sho, pvcs: [[standard, 9Gi, 9Gi]]");
}

#[test]
fn a_growth_that_never_happened_can_be_taken_back() {
    accepts("old: {storage: {size: 9Gi}}, pvcs: [[fixed, 2Gi, 2Gi]]");
    accepts("old: {storage: {size: 9Gi}}, pvcs: [[standard, 9Gi, 2Gi]]");
    accepts("old: {paused: true, storage: {size: 9Gi}}");
    refuses("old: {storage: {size: 9Gi}}", "spec.storage.size", "the volume being made");
}

#[test]
fn a_class_may_be_named_or_left_out_as_long_as_it_is_the_same() {
    let class = "spec.storage.storageClassName";
    accepts("old: {}, spec: {storage: {storageClassName: standard}}, pvcs: [[standard, 2Gi, 2Gi]]");
    accepts("old: {storage: {storageClassName: standard}}, pvcs: [[standard, 2Gi, 2Gi]]");
    accepts("old: {}, spec: {replicas: 5}, pvcs: [[fixed, 2Gi, 2Gi]]");
    refuses(
        "old: {storage: {storageClassName: fixed}}, pvcs: [[fixed, 2Gi, 2Gi]]",
        class,
        "from \"fixed\" to \"standard\"",
    );
    refuses("old: {}, spec: {storage: {storageClassName: fixed}}", class, "from \"standard\" to \"fixed\"");
}

#[test]
fn an_image_is_judged_by_what_really_runs() {
    let running = "running: ['postgres:17', 17]";
    accepts(&format!("{running}, old: {{image: 'postgres:18'}}, spec: {{image: 'postgres:17'}}"));
    accepts(&format!("{running}, spec: {{image: 'pgvector/pgvector:pg17'}}"));
    accepts(&format!("{running}, spec: {{image: 'example/db:12.1', postgresVersion: 17}}"));
    refuses(&format!("{running}, spec: {{image: 'postgres:18'}}"), "spec.image", "from 17 to 18");
    refuses(
        &format!("{running}, spec: {{image: 'db:x', postgresVersion: 18}}"),
        "spec.postgresVersion",
        "from 17 to 18",
    );
    refuses(
        &format!("{running}, spec: {{image: 'timescale/timescaledb:2.17.2-pg17'}}"),
        "spec.image",
        "to Alpine",
    );
    refuses("running: ['db:x', 16]", "spec.image", "from 16 to 17");
    accepts("old: {image: 'postgres:13'}");
}

#[test]
fn a_parameter_is_judged_by_its_own_major_and_in_any_spelling() {
    accepts("spec: {image: 'postgres:18', parameters: {io_method: worker}}");
    refuses("spec: {parameters: {io_method: worker}}", "spec.parameters.io_method", "came with 18");
    refuses(
        "spec: {parameters: {force_parallel_mode: true}}",
        "spec.parameters.force_parallel_mode",
        "was 15",
    );
    for off in ["'OFF'", "'of'", "f", "0", "'n'"] {
        refuses(&format!("spec: {{parameters: {{FSync: {off}}}}}"), "spec.parameters.FSync", "unsafe");
    }
    for weak in ["local", "Remote_Write", "false"] {
        refuses(
            &format!("spec: {{parameters: {{synchronous_commit: {weak}}}}}"),
            "spec.parameters.synchronous_commit",
            "unsafe",
        );
    }
    refuses("spec: {parameters: {wal_level: minimal}}", "spec.parameters.wal_level", "replica or logical");
    refuses("spec: {parameters: {Port: 1}}", "spec.parameters.Port", "managed by pgkeel");
    refuses(r#"spec: {parameters: {a.b: "x\nfsync = off"}}"#, "spec.parameters.a.b", "line break");
    refuses("spec: {parameters: {search_path: [a, b]}}", "spec.parameters.search_path", "one string");
    refuses("spec: {parameters: {lock_timeout: 5m}}", "spec.parameters.lock_timeout", "Did you mean 5min?");
}

#[test]
fn parameters_that_are_valid_alone_but_stop_postgres_together_are_refused() {
    for (parameters, name, reason) in [
        ("superuser_reserved_connections: 100", "superuser_reserved_connections", "100 of 100 are reserved"),
        ("max_connections: 262143", "max_connections", "processes in all"),
        ("max_wal_size: 16MB", "max_wal_size", "two WAL segments"),
        ("log_statement_stats: true, log_parser_stats: true", "log_statement_stats", "log_parser_stats"),
        ("huge_pages: true", "huge_pages", "the pod has none"),
        ("ssl_max_protocol_version: TLSv1.1", "ssl_max_protocol_version", "below ssl_min_protocol_version"),
    ] {
        refuses(
            &format!("spec: {{parameters: {{{parameters}}}}}"),
            &format!("spec.parameters.{name}"),
            reason,
        );
    }
}

#[test]
fn respelling_a_parameter_changes_nothing() {
    let canonical = |parameters| {
        let spec = json!({"image": "postgres:17", "storage": {"size": 1}, "parameters": parameters});
        parameters::canonical(&serde_json::from_value::<PgClusterSpec>(spec).unwrap())
    };
    let plain = canonical(
        json!({"shared_buffers": "1GB", "jit": "off", "max_connections": "200", "huge_pages": "off"}),
    );
    assert_eq!(
        canonical(json!({"Shared_Buffers": 131072, "jit": false, "max_connections": 2e2, "huge_pages": 0})),
        plain
    );
    assert_eq!(plain["shared_buffers"], "1GB");
    let verdict = validate(
        "old: {parameters: {shared_buffers: 1GB}}, spec: {parameters: {shared_buffers: 1024MB, work_mem: 8MB}}",
    );
    assert_eq!(verdict, Verdict::default());
}

#[test]
fn an_hba_message_never_repeats_a_secret() {
    for line in [
        "host all all all ldap ldapserver=s ldapbasedn=b ldapbindpassword=hunter2",
        "host all all all ldapbindpasswd=hunter2",
        "host all all ldapbindpasswd=hunter2 ldap",
        "host all all all radius radiussecrets=a hunter2",
    ] {
        let refusal = validate(&format!("spec: {{hba: ['{line}']}}")).refusal().unwrap();
        assert!(refusal.starts_with("spec.hba[0]: ") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_mount_may_not_cover_or_enter_one_of_ours_however_it_is_spelt() {
    let mount = |path| {
        format!("spec: {{pod: {{volumes: [{{name: v}}], volumeMounts: [{{name: v, mountPath: '{path}'}}]}}}}")
    };
    for path in ["/", "/var/run", "//pgdata/", "/./pgkeel/x", "/run/postgresql", "/dev/shm"] {
        refuses(&mount(path), "spec.pod.volumeMounts[0].mountPath", "overlaps");
    }
    refuses(&mount("/etc/../pgdata"), "spec.pod.volumeMounts[0].mountPath", "plain absolute path");
    accepts(&mount("/pgdata2"));
}

#[test]
fn protection_covers_only_the_clusters_own_claims() {
    accepts("spec: {deletionProtection: false}, delete: data-shop-0");
    for other in ["data-shop-a-0", "data-shop-01", "backup-shop-0"] {
        accepts(&format!("spec: {{deletionProtection: true}}, delete: {other}"));
    }
}

#[test]
fn with_auto_grow_the_size_is_a_floor() {
    let (grows, grown) = ("storage: {autoGrow: {limit: 9Gi}}", "pvcs: [[standard, 3Gi, 3Gi]]");
    accepts(&format!("spec: {{{grows}}}, {grown}"));
    accepts(&format!("old: {{{grows}}}, spec: {{}}, {grown}"));
    let lowered = format!("old: {{{grows}}}, spec: {{storage: {{size: 1Gi}}}}, {grown}");
    refuses(&lowered, "spec.storage.size", "already holds 3Gi");
    let fixed = "spec: {storage: {storageClassName: fixed, autoGrow: {limit: 9Gi}}}";
    refuses(fixed, "spec.storage.autoGrow", "StorageClass fixed of the new volumes does not allow expansion");
    refuses("spec: {storage: {autoGrow: {limit: 50}}}", "spec.storage.autoGrow.limit", "Did you mean 50Gi?");
}

#[test]
fn a_name_in_postgresql_is_any_63_bytes() {
    let everywhere = |name: &str| {
        let name = json!(name);
        format!(
            "spec: {{roles: [{{name: {name}}}, {{name: b, memberOf: [{name}]}}], \
             databases: [{{name: {name}, owner: {name}, extensions: [{{name: {name}, schema: {name}}}]}}]}}"
        )
    };
    for name in ["A b:\\'\"\t\n;--", "current_user", &"日".repeat(21)] {
        accepts(&everywhere(name));
    }
    for name in ["é".repeat(32).as_str(), "a\0b"] {
        let errors = validate(&everywhere(name)).errors;
        assert!(
            errors.len() == 6 && errors.iter().all(|e| e.message.contains("1 to 63 bytes")),
            "{errors:#?}"
        );
    }
}

#[test]
fn the_database_postgres_takes_extensions_but_no_other_owner() {
    accepts("spec: {databases: [{name: postgres, extensions: [{name: amcheck}]}]}");
    refuses(
        "spec: {databases: [{name: postgres, owner: app}]}",
        "spec.databases[0].owner",
        "cannot be given away",
    );
}

#[test]
fn services_and_references_are_held_to_kubernetes_rules() {
    let annotations = "spec: {services: {replica: {annotations: {pgkeel.dev/term: '1'}}}}";
    refuses(annotations, "spec.services.replica.annotations.pgkeel.dev/term", "reserved");
    refuses(
        "spec: {tls: {serverSecretRef: {name: A}}}",
        "spec.tls.serverSecretRef.name",
        "cannot be the name",
    );
    let sql = "spec: {bootstrap: {initdb: {sqlConfigMapRef: {name: a, key: ../b}}}}";
    refuses(sql, "spec.bootstrap.initdb.sqlConfigMapRef.key", "cannot be a key");
}
