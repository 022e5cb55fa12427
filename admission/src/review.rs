//! AdmissionReview on the wire. Objects stay raw JSON, so that a patch touches only what it names.

use json_patch::Patch;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::Error;
use serde_json::{Value, json};

use crate::object::Object;
use crate::validate::{Verdict, Violation};

/// More than anyone reads. It keeps the answer small whatever the request.
const MAX_LISTED: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Debug, Deserialize)]
pub struct Kind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<O = Value> {
    pub uid: String,
    pub kind: Kind,
    pub operation: Operation,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub object: O,
    #[serde(default)]
    pub old_object: O,
}

impl Request {
    /// Keeps only the name and the spec of each object, and the status of a new one.
    ///
    /// serde_json refuses nesting beyond 128 levels, so no input overflows the stack.
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Review<'a> {
            #[serde(borrow)]
            request: Request<Option<Object<'a>>>,
        }
        // One check of the whole is faster than one for each string.
        let text = str::from_utf8(body).map_err(serde_json::Error::custom)?;
        let Request { uid, kind, operation, namespace, sub_resource, object, old_object } =
            serde_json::from_str::<Review>(text)?.request;
        let is_new = operation == Operation::Create;
        let object = object.map_or(Ok(Value::Null), |object| object.into_json(is_new))?;
        let old_object = old_object.map_or(Ok(Value::Null), |object| object.into_json(false))?;
        Ok(Self { uid, kind, operation, namespace, sub_resource, object, old_object })
    }

    /// From the object, because the request has no name when a whole collection is deleted.
    pub fn name(&self) -> &str {
        let object = if self.operation == Operation::Delete { &self.old_object } else { &self.object };
        object["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// The name of the cluster that it is about.
    pub fn cluster(&self) -> Option<&str> {
        if self.kind.kind == "PgCluster" {
            return Some(self.name());
        }
        self.object["spec"]["cluster"].as_str().or_else(|| self.old_object["spec"]["cluster"].as_str())
    }

    pub fn is_ours(&self) -> bool {
        self.kind.group == "pgkeel.dev" && self.sub_resource.is_empty()
    }

    pub fn keeps_spec(&self) -> bool {
        self.operation == Operation::Update && self.object["spec"] == self.old_object["spec"]
    }

    fn answer(&self, mut response: Value, warnings: impl Iterator<Item = String>) -> Value {
        response["uid"] = self.uid.as_str().into();
        let warnings: Vec<_> = warnings.take(MAX_LISTED).collect();
        if !warnings.is_empty() {
            response["warnings"] = warnings.into();
        }
        let mut review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"});
        // Inside `json!` it would be copied whole.
        review["response"] = response;
        review
    }

    pub fn patched(&self, patch: &Patch, warnings: &[String]) -> Value {
        let mut response = json!({"allowed": true});
        if !patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
        }
        self.answer(response, warnings.iter().cloned())
    }

    /// A refusal is a 422 with a cause for each field, as the API server's own are.
    pub fn respond(&self, verdict: &Verdict) -> Value {
        let mut response = json!({"allowed": verdict.is_accepted()});
        if let Some(message) = verdict.refusal() {
            let cause = |result: &Violation| json!({"reason": "FieldValueInvalid", "field": result.field, "message": result.message});
            let causes: Vec<_> = verdict.errors.iter().take(MAX_LISTED).map(cause).collect();
            response["status"] = json!({
                "status": "Failure",
                "code": 422,
                "reason": "Invalid",
                "message": message,
                "details": {"group": self.kind.group, "kind": self.kind.kind, "name": self.name(), "causes": causes},
            });
        }
        self.answer(response, verdict.warnings.iter().map(Violation::to_string))
    }

    /// Fails closed, with a code that tells clients to try again.
    pub fn undecided(&self, cause: &dyn std::error::Error) -> Value {
        let message = format!("{cause}, so the change cannot be judged. Try again.");
        let status =
            json!({"status": "Failure", "code": 503, "reason": "ServiceUnavailable", "message": message});
        self.answer(json!({"allowed": false, "status": status}), std::iter::empty())
    }
}
