//! The fields in which two stored objects differ.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::Value;

use crate::manifest::apply::LAST_APPLIED;

/// Null stands for a field that is not set.
#[derive(Serialize)]
pub struct FieldChange {
    field: String,
    from: Value,
    to: Value,
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Value| if value.is_null() { "(unset)".to_owned() } else { value.to_string() };
        write!(f, "{}: {} -> {}", self.field, show(&self.from), show(&self.to))
    }
}

pub fn between(old: &Value, new: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    for key in ["labels", "annotations", "finalizers", "ownerReferences"] {
        compare(format!("metadata.{key}"), &old["metadata"][key], &new["metadata"][key], &mut changes);
    }
    changes.retain(|change| !change.field.ends_with(LAST_APPLIED));
    compare("spec".to_owned(), &old["spec"], &new["spec"], &mut changes);
    changes
}

fn compare(field: String, old: &Value, new: &Value, changes: &mut Vec<FieldChange>) {
    if old == new {
        return;
    }
    let keys: BTreeSet<_> =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    match (old, new) {
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) if !keys.is_empty() => {
            for key in keys {
                compare(format!("{field}.{key}"), &old[key], &new[key], changes);
            }
        }
        (Value::Array(old), Value::Array(new)) if !old.is_empty() || !new.is_empty() => {
            for index in 0..old.len().max(new.len()) {
                let [old, new] = [old, new].map(|items| items.get(index).unwrap_or(&Value::Null));
                compare(format!("{field}[{index}]"), old, new, changes);
            }
        }
        _ => changes.push(FieldChange { field, from: old.clone(), to: new.clone() }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_changed_value_is_named_and_what_kubernetes_keeps_is_not() {
        let old = json!({
            "metadata": {"generation": 1, "annotations": {LAST_APPLIED: "{}"}},
            "spec": {"replicas": 3, "hba": ["a", "b"], "image": "postgres:17"},
        });
        let new = json!({
            "metadata": {"generation": 2, "labels": {"team": "db"}},
            "spec": {"replicas": 5, "hba": ["a"], "image": "postgres:17"},
        });
        let said: Vec<_> = between(&old, &new).iter().map(FieldChange::to_string).collect();
        let expected = [
            "metadata.labels.team: (unset) -> \"db\"",
            "spec.hba[1]: \"b\" -> (unset)",
            "spec.replicas: 3 -> 5",
        ];
        assert_eq!(said, expected);
    }
}
