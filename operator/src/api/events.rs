//! Events. Each has a name derived from what happened, so that no restart records it twice.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::json;

use super::write::Writer;
use super::{Error, Kind};
use crate::cluster::render::digest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
    /// Tells apart two occasions with the same words.
    pub occasion: String,
}

impl Event {
    pub fn normal(reason: impl AsRef<str>, message: String, occasion: impl ToString) -> Self {
        Self { warning: false, reason: reason.as_ref().to_owned(), message, occasion: occasion.to_string() }
    }

    pub fn warning(reason: impl AsRef<str>, message: String, occasion: impl ToString) -> Self {
        Self { warning: true, ..Self::normal(reason, message, occasion) }
    }
}

impl Writer<'_> {
    /// Nothing depends on an Event, so a failure is only logged.
    pub async fn record(self, kind: Kind, about: &ObjectMeta, event: &Event) {
        if let Err(error) = self.record_once(kind, about, event).await {
            tracing::warn!(%error, event.reason, "cannot record an Event");
        }
    }

    async fn record_once(self, kind: Kind, about: &ObjectMeta, event: &Event) -> Result<(), Error> {
        let identity = digest(&json!([about.uid, event.reason, event.message, event.occasion]));
        let stem = about.name.iter().flat_map(|name| name.chars()).take(200).collect::<String>();
        let name = format!("{}.{identity}", stem.trim_end_matches(['-', '.']));
        let found = self.api(Kind::Event).get_opt(&name).await;
        if found.map_err(Error::request("read", Kind::Event, &name))?.is_some() {
            return Ok(());
        }
        tracing::info!(event.reason, event.message, "recording an Event");
        let now = Time(Timestamp::now());
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": kind.resource().api_version,
                "kind": kind.to_string(),
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "pgkeel-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        self.create(Kind::Event, &name, &body).await
    }
}
