//! The files for Argo CD.

use std::process::Command;

use pgkeel_common::quantity::QUANTITY_PATHS;
use serde_json::Value;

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

/// Runs the script on an object of generation 2, with no library but `ipairs`.
fn health(kind: &str, spec: &str, observed: i32, conditions: &[(&str, &str)]) -> String {
    let condition = |(name, status): &(&str, &str)| {
        format!("{{type='{name}', status='{status}', message='from {name}'}},")
    };
    let conditions: String = conditions.iter().map(condition).collect();
    let object = format!(
        "{{kind='{kind}', metadata={{generation=2}}, spec={{{spec}}}, \
           status={{observedGeneration={observed}, conditions={{{conditions}}}}}}}"
    );
    let script = format!(
        "local health = setfenv(assert(loadfile('health.lua')), {{obj={object}, ipairs=ipairs}})()
         io.write(health.status, ': ', health.message)"
    );
    let lua = stdout(Command::new(project("tests/lab/lab")).args(["which", "lua"]));
    stdout(Command::new(lua.trim()).args(["-e", &script]).current_dir(project("gitops/argocd")))
}

#[test]
fn argo_cd_calls_a_cluster_healthy_only_when_this_generation_is_ready() {
    let (ready, not_ready) = (("Ready", "True"), ("Ready", "False"));
    assert_eq!(health("PgCluster", "", 2, &[ready, ("Stalled", "False")]), "Healthy: from Ready");
    assert_eq!(health("PgCluster", "", 2, &[not_ready]), "Progressing: from Ready");
    assert_eq!(health("PgCluster", "", 2, &[not_ready, ("Stalled", "True")]), "Degraded: from Stalled");
    assert!(health("PgCluster", "", 1, &[ready]).starts_with("Progressing: The operator has not seen"));
    assert!(health("PgCluster", "", -1, &[]).starts_with("Progressing: The operator has not seen"));
    assert!(health("PgCluster", "paused=true", 2, &[ready]).starts_with("Suspended"));
}

#[test]
fn argo_cd_follows_an_operation_or_a_backup_to_its_end() {
    for kind in ["PgOperation", "PgBackup"] {
        assert_eq!(health(kind, "", 2, &[]), "Progressing: ");
        assert_eq!(health(kind, "", 2, &[("Complete", "True")]), "Healthy: from Complete");
        assert_eq!(health(kind, "", 2, &[("Failed", "True")]), "Degraded: from Failed");
    }
}
