//! Notes the removal of `spec.standby`. The operator may never have seen the field, and would run `initdb`.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use pgkeel_common::annotations::PROMOTED;
use serde_json::json;

use crate::review::Request;

pub fn annotate(Request { object, old_object, .. }: &Request) -> Option<PatchOperation> {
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
        let mutation = crate::mutate::mutate(&Request::parse(review.to_string().as_bytes()).unwrap());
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
