//! Where a PgCluster's spec holds quantities. It works on raw JSON, so unknown fields are left alone.

use std::{borrow::Cow, sync::LazyLock};

use serde_json::Value;

use super::Quantity;

/// Every path below `spec` that holds a quantity. `*` is each entry of a map, and `[]` each item of a list.
/// The CRD's schema is built from this list, and a test finds any quantity that is missing from it.
pub const QUANTITY_PATHS: [&str; 15] = [
    "storage.size",
    "storage.autoGrow.limit",
    "resources.requests.*",
    "resources.limits.*",
    "pooler.resources.requests.*",
    "pooler.resources.limits.*",
    "pod.env.[].valueFrom.resourceFieldRef.divisor",
    "pod.sidecars.[].resources.requests.*",
    "pod.sidecars.[].resources.limits.*",
    "pod.sidecars.[].env.[].valueFrom.resourceFieldRef.divisor",
    "pod.volumes.[].emptyDir.sizeLimit",
    "pod.volumes.[].ephemeral.volumeClaimTemplate.spec.resources.requests.*",
    "pod.volumes.[].ephemeral.volumeClaimTemplate.spec.resources.limits.*",
    "pod.volumes.[].downwardAPI.items.[].resourceFieldRef.divisor",
    "pod.volumes.[].projected.sources.[].downwardAPI.items.[].resourceFieldRef.divisor",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(Cow<'static, str>),
    Index(usize),
}

/// The path from `spec` to one quantity.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantityPath(pub Vec<Step>);

impl QuantityPath {
    /// The path for people: `spec.pod.sidecars[0].resources.limits.cpu`.
    pub fn field(&self) -> String {
        self.0.iter().fold("spec".to_owned(), |path, step| match step {
            Step::Key(key) => format!("{path}.{key}"),
            Step::Index(index) => format!("{path}[{index}]"),
        })
    }

    /// The JSON pointer from `spec`.
    pub fn pointer(&self) -> String {
        self.0.iter().fold(String::new(), |path, step| match step {
            Step::Key(key) => format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")),
            Step::Index(index) => format!("{path}/{index}"),
        })
    }

    /// The last key: the name of a resource, `size`, `limit`, `sizeLimit` or `divisor`.
    pub fn name(&self) -> &str {
        match self.0.last() {
            Some(Step::Key(key)) => key,
            _ => "",
        }
    }
}

/// Each value in `spec` that should be a quantity.
pub fn find(spec: &Value) -> Vec<(QuantityPath, &Value)> {
    static PATTERNS: LazyLock<[Vec<&str>; QUANTITY_PATHS.len()]> =
        LazyLock::new(|| QUANTITY_PATHS.map(|place| place.split('.').collect()));
    let (mut path, mut found) = (Vec::new(), Vec::new());
    for pattern in PATTERNS.iter() {
        descend(spec, pattern, &mut path, &mut found);
    }
    found
}

fn descend<'a>(
    value: &'a Value,
    pattern: &[&'static str],
    path: &mut Vec<Step>,
    found: &mut Vec<(QuantityPath, &'a Value)>,
) {
    let Some((&next, rest)) = pattern.split_first() else {
        return found.push((QuantityPath(path.clone()), value));
    };
    let mut visit = |step, child| {
        path.push(step);
        descend(child, rest, path, found);
        path.pop();
    };
    match (next, value) {
        ("[]", Value::Array(items)) => {
            items.iter().enumerate().for_each(|(i, item)| visit(Step::Index(i), item))
        }
        ("*", Value::Object(map)) => {
            map.iter().for_each(|(key, entry)| visit(Step::Key(key.clone().into()), entry))
        }
        ("[]", _) => {}
        (key, _) => value.get(key).into_iter().for_each(|child| visit(Step::Key(key.into()), child)),
    }
}

/// A quantity that was not in canonical form.
#[derive(Clone, Debug, PartialEq)]
pub struct Rewrite {
    pub place: QuantityPath,
    pub old: Value,
    pub new: String,
}

/// What [`normalize`] would change.
pub fn rewrites(spec: &Value) -> Vec<Rewrite> {
    let rewrite = |(place, old): (QuantityPath, &Value)| {
        let new = Quantity::try_from(old).ok()?.to_string();
        (*old != new).then(|| Rewrite { place, old: old.clone(), new })
    };
    find(spec).into_iter().filter_map(rewrite).collect()
}

/// Puts every valid quantity in `spec` into canonical form. The rest is left for validation to refuse.
pub fn normalize(spec: &mut Value) -> Vec<Rewrite> {
    let rewrites = rewrites(spec);
    for rewrite in &rewrites {
        if let Some(value) = spec.pointer_mut(&rewrite.place.pointer()) {
            *value = rewrite.new.as_str().into();
        }
    }
    rewrites
}
