//! The parts of an object that a rule reads. Most of a review is `managedFields` and status, which are skipped
//! without being built.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<'a> {
    metadata: Option<Metadata>,
    spec: Value,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Value,
    uid: Option<String>,
    /// Only whether there are any.
    annotations: Option<serde::de::IgnoredAny>,
}

impl Object<'_> {
    pub fn into_json(self, with_status: bool) -> serde_json::Result<Value> {
        let Metadata { name, uid, annotations } = self.metadata.unwrap_or_default();
        let metadata =
            serde_json::json!({"name": name, "uid": uid, "annotations": annotations.map(|_| Map::new())});
        let mut object = Map::from_iter([("metadata".to_owned(), metadata), ("spec".to_owned(), self.spec)]);
        if let Some(status) = self.status.filter(|_| with_status) {
            object.insert("status".to_owned(), serde_json::from_str(status.get())?);
        }
        Ok(Value::Object(object))
    }
}
