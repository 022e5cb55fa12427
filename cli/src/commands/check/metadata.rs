//! What the API server asks of every object, whatever its schema.

use pgkeel_admission::validate::syntax;
use serde_json::{Value, json};

use super::report::Diagnostic;
use crate::manifest::{API_VERSION, Document, KINDS};

const RULE: &str = "Metadata";
/// Fields that an exported object has.
const UNCHECKED_FIELDS: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub fn schema() -> Value {
    let text = json!({"type": "string"});
    let map = json!({"type": "object", "additionalProperties": text});
    let mut fields = json!({
        "name": text,
        "generateName": text,
        "namespace": text,
        "labels": map,
        "annotations": map,
        "finalizers": {"type": "array", "items": text},
    });
    for name in UNCHECKED_FIELDS {
        fields[name] = json!({});
    }
    json!({"type": "object", "properties": fields})
}

/// Why the API server has no resource for a document that is meant for pgkeel.
pub fn type_fault(document: &Document) -> Option<Diagnostic> {
    if document.value["apiVersion"] != API_VERSION {
        return Some(Diagnostic::new(
            RULE,
            "apiVersion",
            format!("is not one of pgkeel's. Use {API_VERSION}."),
        ));
    }
    let message = format!("{:?} is not one of pgkeel's. Use one of {}.", document.kind(), KINDS.join(", "));
    (!KINDS.contains(&document.kind())).then(|| Diagnostic::new(RULE, "kind", message))
}

pub fn faults(metadata: &Value) -> Vec<Diagnostic> {
    const WORD: &str = "at most 63 letters, digits and inner -, _ and .";
    let mut faults = Vec::new();
    let mut add = |field: &str, message: String| {
        faults.push(Diagnostic::new(RULE, &format!("metadata.{field}"), message));
    };
    if metadata["name"].is_null() {
        add("name", "is required. Add it.".to_owned());
    }
    if let Some(name) = metadata["name"].as_str().filter(|name| !syntax::is_dns_subdomain(name)) {
        add(
            "name",
            format!("{name:?} cannot be a name. Use lower-case letters, digits and inner - and dots."),
        );
    }
    if let Some(name) =
        metadata["namespace"].as_str().filter(|it| !it.is_empty() && !syntax::is_dns_label(it))
    {
        add("namespace", format!("{name:?} cannot be a namespace's name. {}", syntax::DNS_LABEL));
    }
    for (map, is_label) in [("labels", true), ("annotations", false)] {
        for (key, value) in metadata[map].as_object().into_iter().flatten() {
            let field = format!("{map}.{key}");
            if !syntax::is_qualified_name(&if is_label { key.clone() } else { key.to_lowercase() }) {
                add(&field, format!("cannot be a key. Use {WORD}, after an optional domain and a slash."));
            } else if is_label && value.as_str().is_some_and(|text| !syntax::is_label_value(text)) {
                add(&field, format!("{value} cannot be a label's value. Use {WORD}, or an annotation."));
            }
        }
    }
    faults
}
