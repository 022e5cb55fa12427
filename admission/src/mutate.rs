//! The only rewrites: quantities become canonical, a new object loses its status, and a promotion is noted.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use pgkeel_common::annotations::PROMOTED;
use pgkeel_common::{crd, quantity};
use serde_json::json;

use crate::review::{Operation, Request};

#[derive(Debug, Default)]
pub struct Mutation {
    pub patch: Patch,
    /// One for each change of what was sent.
    pub warnings: Vec<String>,
}

pub fn mutate(request: &Request) -> Mutation {
    // Respelling an untouched spec would raise its generation.
    if !request.is_ours() || request.keeps_spec() {
        return Mutation::default();
    }
    let (mut patch, mut warnings) = (Vec::new(), Vec::new());

    // The API server has put the schema's default into every new object already.
    let status = &request.object["status"];
    if request.operation == Operation::Create && !status.is_null() && *status != crd::default_status() {
        let path = PointerBuf::from_tokens(["status"]);
        patch.push(PatchOperation::Remove(RemoveOperation { path }));
        warnings.push("status: dropped, because a new object has none. pgkeel writes its own.".to_owned());
    }

    if request.kind.kind == "PgCluster" {
        patch.extend(note_promotion(request));
        for rewrite in quantity::rewrites(&request.object["spec"]) {
            let Ok(path) = PointerBuf::parse(format!("/spec{}", rewrite.place.pointer())) else { continue };
            let warning =
                format!("{}: {} is stored as \"{}\".", rewrite.place.field(), rewrite.old, rewrite.new);
            // The API server drops a warning that has a control character.
            warnings.push(warning.replace(char::is_control, "?"));
            patch.push(PatchOperation::Replace(ReplaceOperation { path, value: rewrite.new.into() }));
        }
    }
    Mutation { patch: Patch(patch), warnings }
}

/// Notes the removal of `spec.standby`. The operator may never have seen the field, and would run `initdb`.
fn note_promotion(Request { object, old_object, .. }: &Request) -> Option<PatchOperation> {
    if old_object["spec"]["standby"].is_null() || !object["spec"]["standby"].is_null() {
        return None;
    }
    let uid = old_object["metadata"]["uid"].as_str()?;
    let mut path = PointerBuf::from_tokens(["metadata", "annotations"]);
    let mut value = json!({PROMOTED.key: uid});
    if !object["metadata"]["annotations"].is_null() {
        path.push_back(PROMOTED.key);
        value = json!(uid);
    }
    Some(PatchOperation::Add(AddOperation { path, value }))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn annotations_after(old: Value, new: Value, annotations: &Value) -> Value {
        let cluster = |standby| json!({"metadata": {"name": "shop", "uid": "u1", "annotations": annotations}, "spec": {"standby": standby}});
        let mut object = cluster(new);
        let review = json!({"request": {"uid": "r", "kind": {"group": "pgkeel.dev", "kind": "PgCluster"},
            "operation": "UPDATE", "object": object, "oldObject": cluster(old)}});
        let mutation = mutate(&Request::parse(review.to_string().as_bytes()).unwrap());
        json_patch::patch(&mut object, &mutation.patch).unwrap();
        object["metadata"]["annotations"].take()
    }

    #[test]
    fn only_the_removal_of_the_field_is_noted_and_other_annotations_stay() {
        let (standby, none) = (|host: &str| json!({"host": host}), Value::Null);
        assert_eq!(annotations_after(standby("a"), Value::Null, &none), json!({"pgkeel.dev/promoted": "u1"}));
        assert_eq!(
            annotations_after(standby("a"), Value::Null, &json!({"team": "x"})),
            json!({"pgkeel.dev/promoted": "u1", "team": "x"})
        );
        assert_eq!(annotations_after(standby("a"), standby("b"), &none), none);
    }
}
