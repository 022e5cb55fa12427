//! The CustomResourceDefinitions: the schemas that the types derive, and the rules that CEL can say.

use itertools::Itertools;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::api::{
    ARCHIVE_TIMEOUT_SECONDS, Action, FAILOVER_TIMEOUT_SECONDS, HOLD_SECONDS, MAX_REPLICAS, Major,
    OPERATION_RANGES, PARALLELISM, POOLER_REPLICAS, PgBackup, PgCluster, PgOperation,
};
use crate::names::{MAX_NAME_LENGTH, RESERVED_SUFFIXES};
use crate::quantity::QUANTITY_PATHS;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot turn a definition into JSON: {0}")]
    Encode(#[from] serde_json::Error),
    #[error("the schema has nothing at {0}")]
    Locate(String),
}

/// The status that the API server gives an object until the operator writes one.
/// No generation is -1, so nobody who waits for the object can succeed early.
pub fn default_status() -> Value {
    json!({"observedGeneration": -1})
}

/// Every definition, as it is installed.
pub fn all() -> Result<Vec<Value>, Error> {
    Ok(vec![finish::<PgCluster>(cluster)?, finish::<PgOperation>(operation)?, finish::<PgBackup>(backup)?])
}

fn finish<K: CustomResourceExt>(refine: fn(&mut Value) -> Result<(), Error>) -> Result<Value, Error> {
    let mut crd = serde_json::to_value(K::crd())?;
    crd["metadata"]["annotations"] = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
    });
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    tidy(schema);
    at(schema, "status")?["default"] = default_status();
    at(schema, "status.observedGeneration")?["default"] = json!(-1);
    refine(schema)?;
    Ok(crd)
}

fn cluster(schema: &mut Value) -> Result<(), Error> {
    // Kubernetes documents its own types, and their text would take most of the 256 KiB that a CRD may have.
    for field in ["spec.pod", "spec.pooler.pod", "spec.networkPolicy"] {
        children(at(schema, field)?).flat_map(children).for_each(drop_descriptions);
    }

    // int-or-string refuses an unquoted 0.5, which must work without the webhook too.
    for place in QUANTITY_PATHS {
        let quantity = at(schema, &format!("spec.{place}"))?;
        let description = quantity.get("description").filter(|_| !place.ends_with('*')).cloned();
        *quantity = json!({"x-kubernetes-preserve-unknown-fields": true});
        if let Some(description) = description {
            quantity["description"] = description;
        }
    }

    // `/scale` runs the schema's rules, whatever webhooks there are.
    bound(at(schema, "spec.replicas")?, 0, MAX_REPLICAS.into());
    bound(at(schema, "spec.postgresVersion")?, Major::OLDEST.get().into(), Major::NEWEST.get().into());
    for (field, range) in [
        ("spec.failover.timeoutSeconds", FAILOVER_TIMEOUT_SECONDS),
        ("spec.backup.archiveTimeoutSeconds", ARCHIVE_TIMEOUT_SECONDS),
        ("spec.backup.parallelism", PARALLELISM),
        ("spec.pooler.replicas", POOLER_REPLICAS),
        ("spec.pooler.holdSeconds", HOLD_SECONDS),
    ] {
        bound(at(schema, field)?, (*range.start()).into(), (*range.end()).into());
    }
    at(schema, "spec.image")?["minLength"] = json!(1);

    let role = at(schema, "spec.roles.[].name")?;
    role["maxLength"] = json!(63);
    role["x-kubernetes-validations"] = json!([{
        "rule": "self != 'postgres' && !self.startsWith('pg_') && !self.startsWith('pgkeel_')",
        "message": "this role is reserved. Choose another name.",
    }]);
    at(schema, "spec.roles")?["maxItems"] = json!(crate::api::MAX_ROLES);

    for field in ["encoding", "locale"] {
        at(schema, &format!("spec.bootstrap.initdb.{field}"))?["maxLength"] = json!(64);
    }
    at(schema, "spec")?["x-kubernetes-validations"] = json!([
        {
            "rule": "self.replicas != 1 || !has(self.durability) || self.durability != 'Required'",
            "fieldPath": ".durability",
            "message": "Required needs a standby, so with 1 instance no commit would ever return. \
                        Run 2 or more, or use Preferred.",
        },
    ]);

    schema["x-kubernetes-validations"] = json!([
        {
            "rule": format!(
                "self.metadata.name.size() <= {MAX_NAME_LENGTH} \
                 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')"
            ),
            "message": format!(
                "metadata.name must have at most {MAX_NAME_LENGTH} lower-case letters, digits and hyphens, \
                 and start with a letter"
            ),
        },
        {
            "rule": RESERVED_SUFFIXES.map(|end| format!("!self.metadata.name.endsWith('{end}')")).join(" && "),
            "message": format!("metadata.name must end in none of {}", RESERVED_SUFFIXES.join(", ")),
        },
    ]);
    Ok(())
}

fn operation(schema: &mut Value) -> Result<(), Error> {
    at(schema, "spec")?["x-kubernetes-validations"] = json!([
        {
            "rule": format!("[{}].exists_one(given, given)", Action::FIELDS.map(|it| format!("has(self.{it})")).join(", ")),
            "message": format!("give {}", Action::CHOICE),
        },
        {"rule": "self == oldSelf", "message": "cannot change. Create another PgOperation."},
    ]);
    at(schema, "spec.failover")?["x-kubernetes-validations"] = json!([{
        "rule": "has(self.acceptDataLoss) && self.acceptDataLoss",
        "fieldPath": ".acceptDataLoss",
        "message": "must be true, because a forced failover may lose commits. A switchover loses none.",
    }]);
    at(schema, "spec.restore")?["x-kubernetes-validations"] = json!([{
        "rule": "has(self.acceptDataLoss) && self.acceptDataLoss",
        "fieldPath": ".acceptDataLoss",
        "message": "must be true, because the commits after the target leave the database.",
    }]);
    for (field, range) in OPERATION_RANGES {
        bound(at(schema, &format!("spec.{field}"))?, *range.start(), *range.end());
    }
    for field in ["spec.failover.term", "spec.restore.term"] {
        at(schema, field)?["minimum"] = json!(0);
    }
    at(schema, "spec.cluster")?["maxLength"] = json!(MAX_NAME_LENGTH);
    Ok(())
}

fn backup(schema: &mut Value) -> Result<(), Error> {
    at(schema, "spec")?["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "cannot change. Create another PgBackup."}]);
    at(schema, "spec.cluster")?["maxLength"] = json!(MAX_NAME_LENGTH);
    Ok(())
}

/// The schema at a dotted path, in which `*` is a map's values and `[]` a list's items.
fn at<'a>(schema: &'a mut Value, path: &str) -> Result<&'a mut Value, Error> {
    let step = |schema: &'a mut Value, step| match step {
        "*" => schema.get_mut("additionalProperties"),
        "[]" => schema.get_mut("items"),
        name => schema.get_mut("properties")?.get_mut(name),
    };
    path.split('.').try_fold(schema, step).ok_or_else(|| Error::Locate(path.to_owned()))
}

fn children(schema: &mut Value) -> impl Iterator<Item = &mut Value> {
    schema.as_object_mut().into_iter().flatten().flat_map(|(key, value)| match key.as_str() {
        "properties" => value.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).collect(),
        "items" | "additionalProperties" => vec![value],
        _ => Vec::new(),
    })
}

fn bound(schema: &mut Value, minimum: i64, maximum: i64) {
    schema["minimum"] = minimum.into();
    schema["maximum"] = maximum.into();
}

fn drop_descriptions(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("description");
    }
    children(schema).for_each(drop_descriptions);
}

/// Unwraps descriptions, and has the API server drop a null, so that an unset field is always absent.
fn tidy(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("nullable");
        if let Some(Value::Array(choices)) = fields.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
        if let Some(Value::String(text)) = fields.get_mut("description") {
            *text = text.split_whitespace().join(" ");
        }
    }
    children(schema).for_each(tidy);
}
