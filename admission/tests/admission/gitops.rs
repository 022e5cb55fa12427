//! The files for Argo CD.

use std::fs;
use std::process::Command;

use pgkeel_common::quantity::QUANTITY_PATHS;
use serde_json::{Value, json};

use crate::{project, stdout};

#[test]
fn argo_cds_known_types_cover_every_quantity() {
    let known: Vec<Value> =
        serde_saphyr::from_str(include_str!("../../../gitops/argocd/known-types.yaml")).unwrap();
    for place in QUANTITY_PATHS {
        let covers = |entry: &Value| {
            format!("spec.{place}.").starts_with(&format!("{}.", entry["field"].as_str().unwrap()))
        };
        assert!(known.iter().any(covers), "{place}");
    }
}

/// What Argo CD itself says of an object of generation 2.
fn health(kind: &str, spec: Value, observed: i32, conditions: &[(&str, &str)]) -> String {
    let condition = |(name, status): &(&str, &str)| json!({"type": name, "status": status, "message": format!("from {name}")});
    let conditions: Option<Value> =
        (!conditions.is_empty()).then(|| conditions.iter().map(condition).collect());
    let object = json!({"apiVersion": "pgkeel.dev/v1", "kind": kind, "metadata": {"name": "shop", "generation": 2},
        "spec": spec, "status": {"observedGeneration": observed, "conditions": conditions}});
    let (key, script) = (
        format!("resource.customizations.health.pgkeel.dev_{kind}"),
        include_str!("../../../gitops/argocd/health.lua"),
    );
    assert!(include_str!("../../../gitops/argocd/kustomization.yaml").contains(&format!("{key}=health.lua")));
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": {key: script}});

    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("object.json"), object.to_string()).unwrap();
    fs::write(dir.path().join("settings.json"), settings.to_string()).unwrap();
    let argocd = stdout(Command::new(project("tests/lab/lab")).args(["which", "argocd"]));
    let args = [
        "admin",
        "settings",
        "resource-overrides",
        "health",
        "object.json",
        "--argocd-cm-path=settings.json",
    ];
    let said =
        stdout(Command::new(argocd.trim()).args(args).env("KUBECONFIG", "/dev/null").current_dir(dir.path()));
    let field =
        |name| said.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_else(|| panic!("{said}"));
    format!("{}:{}", field("STATUS: "), field("MESSAGE:"))
}

#[test]
fn argo_cd_calls_a_cluster_healthy_only_when_this_generation_is_ready() {
    let (ready, not_ready) = (("Ready", "True"), ("Ready", "False"));
    assert_eq!(health("PgCluster", json!({}), 2, &[ready, ("Stalled", "False")]), "Healthy: from Ready");
    let waiting = health("PgCluster", json!({}), 2, &[ready, ("ChangesPending", "True")]);
    assert_eq!(waiting, "Healthy: from ChangesPending");
    assert_eq!(health("PgCluster", json!({}), 2, &[not_ready]), "Progressing: from Ready");
    assert_eq!(
        health("PgCluster", json!({}), 2, &[not_ready, ("Stalled", "True")]),
        "Degraded: from Stalled"
    );
    assert!(
        health("PgCluster", json!({}), 1, &[ready]).starts_with("Progressing: The operator has not seen")
    );
    assert!(health("PgCluster", json!({}), -1, &[]).starts_with("Progressing: The operator has not seen"));
    assert!(health("PgCluster", json!({"paused": true}), 2, &[ready]).starts_with("Suspended"));
}

#[test]
fn argo_cd_follows_an_operation_or_a_backup_to_its_end() {
    for kind in ["PgOperation", "PgBackup"] {
        assert_eq!(health(kind, json!({}), 2, &[]), "Progressing: ");
        assert_eq!(health(kind, json!({}), 2, &[("Complete", "True")]), "Healthy: from Complete");
        assert_eq!(health(kind, json!({}), 2, &[("Failed", "True")]), "Degraded: from Failed");
    }
}
