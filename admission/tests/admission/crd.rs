use std::fs;

use pgkeel_common::crd;
use serde_json::Value;

use crate::project;

/// Every schema in the definitions, with its path.
fn schemas() -> Vec<(String, Value)> {
    fn walk(path: String, schema: &Value, all: &mut Vec<(String, Value)>) {
        for (name, child) in schema["properties"].as_object().into_iter().flatten() {
            walk(format!("{path}.{name}"), child, all);
        }
        for child in ["items", "additionalProperties"].iter().filter_map(|key| schema.get(key)) {
            walk(format!("{path}.*"), child, all);
        }
        all.push((path, schema.clone()));
    }
    let mut all = Vec::new();
    for crd in crd::all().unwrap() {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap().to_owned();
        walk(kind, &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &mut all);
    }
    all
}

#[test]
fn the_charts_definitions_are_current_and_fit_a_client_side_apply() {
    for crd in crd::all().unwrap() {
        let file = project(&format!(
            "charts/pgkeel/files/crds/{}.yaml",
            crd["spec"]["names"]["plural"].as_str().unwrap()
        ));
        let committed: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
        assert!(committed == crd, "{} is stale: run `make generate`", file.display());
        assert!(crd.to_string().len() < 256 << 10);
    }
}

#[test]
fn no_quantity_is_missing_from_the_places_that_are_normalised() {
    // A quantity that is not listed keeps the int-or-string schema, which otherwise only ports have.
    let left: Vec<_> =
        schemas().into_iter().filter(|(_, schema)| schema["x-kubernetes-int-or-string"] == true).collect();
    assert!(!left.is_empty());
    for (path, _) in left {
        assert!(path.ends_with(".port"), "{path} is not in quantity::PLACES");
    }
}

#[test]
fn replicas_is_the_only_default_in_a_spec() {
    let defaulted = schemas()
        .into_iter()
        .filter(|(path, schema)| path.contains(".spec") && schema.get("default").is_some());
    assert_eq!(defaulted.map(|(path, _)| path).collect::<Vec<_>>(), ["PgCluster.spec.replicas"]);
}

#[test]
fn kubectl_explain_has_text_for_every_field_of_ours() {
    for (path, schema) in schemas() {
        let is_kubernetes_own = [".pod.", ".networkPolicy."]
            .iter()
            .any(|field| path.split_once(field).is_some_and(|(_, below)| below.contains('.')));
        if !is_kubernetes_own && !path.ends_with('*') {
            assert!(schema["description"].is_string(), "{path} has no description");
        }
    }
}

#[test]
fn the_api_reference_is_current() {
    let page = pgkeel_common::reference::page(&crd::all().unwrap());
    assert!(page.contains("| `storage.size` | scalar, required | The size of each volume"));
    assert!(page.contains("| `replicas` | integer, 0 to 15 |") && page.contains("| `roles[].name` |"));
    assert!(fs::read_to_string(project("docs/api.md")).unwrap() == page, "it is stale: run `make generate`");
}
