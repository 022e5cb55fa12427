//! One object's way through the API server, with the webhook's own code in the webhook's place. No I/O.

use anyhow::Result;
use pgkeel_admission::mutate::mutate;
use pgkeel_admission::related::RelatedObjects;
use pgkeel_admission::review::Request;
use pgkeel_admission::target::AdmissionTarget;
use serde_json::{Value, json};

use super::metadata;
use super::report::Diagnostic;
use super::schema::{Schemas, UNKNOWN_FIELD};

/// An object that has been through mutation, and waits for its related objects.
pub struct Review {
    pub target: AdmissionTarget,
    /// As it would be stored.
    pub object: Value,
    /// The API server's own.
    faults: Vec<Diagnostic>,
    rewrites: Vec<Diagnostic>,
}

pub struct Reviewed {
    pub object: Value,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl Review {
    /// `old` is the stored object, in an update.
    pub fn new(schemas: &Schemas, kind: &str, mut object: Value, old: Option<&Value>) -> Result<Self> {
        let mut faults = schemas.decode(kind, &mut object);
        let mut request: Request = serde_json::from_value(json!({
            "uid": "",
            "kind": {"group": "pgkeel.dev", "kind": kind},
            "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
            "object": object,
            "oldObject": old,
        }))?;
        let mutation = mutate(&request);
        json_patch::patch(&mut request.object, &mutation.patch)?;
        let rewrite = |warning: &String| {
            let (field, message) = warning.split_once(": ").unwrap_or(("", warning.as_str()));
            Diagnostic::new("Rewritten", field, message)
        };
        let rewrites = mutation.warnings.iter().map(rewrite).collect();

        let mut object = request.object.clone();
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
        if let Some(Value::Object(metadata)) = request.object.get_mut("metadata")
            && let Some(name) = metadata.get("generateName").and_then(Value::as_str).map(generated)
        {
            metadata.entry("name").or_insert(name);
        }
        faults.extend(metadata::faults(&request.object["metadata"]));
        if let Some(message) = schemas.frozen(kind).filter(|_| old.is_some() && !request.keeps_spec()) {
            faults.push(Diagnostic::new("Schema", "spec", message));
        }
        Ok(Self { target: AdmissionTarget::of(&request), object, faults, rewrites })
    }

    /// The API server stops at the first stage that refuses. This reports them all, and each field once.
    pub fn conclude(self, related: &RelatedObjects) -> Reviewed {
        let Self { target, object, mut faults, rewrites: mut warnings } = self;
        let mut verdict = target.validate(related);
        let explains = |fault: &Diagnostic| fault.rule != UNKNOWN_FIELD && fault.field.starts_with("spec");
        if matches!(target, AdmissionTarget::Unreadable(_)) && faults.iter().any(explains) {
            verdict.errors.clear();
        }
        faults.retain(|fault| {
            let item = format!("{}.", fault.field);
            let covers =
                |field: &str| field == fault.field || fault.field.ends_with(']') && field.starts_with(&item);
            !verdict.errors.iter().any(|error| covers(&error.field))
        });
        faults.extend(verdict.errors.into_iter().map(Diagnostic::from));
        warnings.extend(verdict.warnings.into_iter().map(Diagnostic::from));
        Reviewed { object, errors: faults, warnings }
    }
}

/// A name like the one that the API server would choose.
fn generated(prefix: &str) -> Value {
    format!("{prefix:.58}xxxxx").into()
}
