//! Events. Each has a name derived from what happened, so that no restart records it twice.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use pgkeel_planner::event::Event;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::render::{Object, digest};
use serde_json::json;

use super::write::{Mode, Writer};
use super::{Error, Result};

impl Writer<'_> {
    /// Nothing depends on an Event, so a failure is only logged.
    pub async fn record(self, kind: Kind, about: &ObjectMeta, event: &Event) {
        if let Err(error) = self.record_once(kind, about, event).await {
            tracing::warn!(%error, event.reason, "cannot record an Event");
        }
    }

    async fn record_once(self, kind: Kind, about: &ObjectMeta, event: &Event) -> Result<()> {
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
        self.create(&Object::new(Kind::Event, &name, body), Mode::Real).await
    }
}
