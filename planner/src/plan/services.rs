//! The three Services.

use pgkeel_common::api::{PgClusterSpec, ServiceSettings};
use serde_json::json;

use super::{Action, Plan, objects};
use crate::kind::Kind;
use crate::render::Object;
use crate::render::services::{self, PORT_NAME};
use crate::snapshot::ClusterSnapshot;

pub fn decide(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, plan: &mut Plan) {
    let settings = &spec.services;
    if snapshot.object(Kind::Service, snapshot.name()).is_some() {
        update(snapshot, services::primary(snapshot, &settings.primary), plan);
    } else {
        create_primary(snapshot, &settings.primary, plan);
    }
    update(snapshot, services::replica(snapshot, &settings.replica), plan);
    objects::ensure(snapshot, services::pods(snapshot), plan);
}

/// It is created with a selector, and applied without one ever after. The create has its own entry in
/// `managedFields`, so no apply removes what it set. That is why the type and annotations come later.
fn create_primary(snapshot: &ClusterSnapshot, settings: &ServiceSettings, plan: &mut Plan) {
    let bare = ServiceSettings { port: settings.port, ..ServiceSettings::default() };
    if let Some(Action::Apply(mut service)) =
        objects::write(snapshot, services::primary(snapshot, &bare), plan)
    {
        service.body["spec"]["selector"] = services::first_selector(snapshot);
        plan.push(Action::Create(service), None);
    }
}

pub fn update(snapshot: &ClusterSnapshot, wanted: Object, plan: &mut Plan) {
    let renumbering = renumber(snapshot, &wanted);
    if let Some(action) = objects::write(snapshot, wanted, plan) {
        plan.push(renumbering.unwrap_or(action), None);
    }
}

/// Ports are keyed by their number, so an apply would add a second port of the same name, and be refused.
/// This changes the number in place, which also keeps the node port.
fn renumber(snapshot: &ClusterSnapshot, wanted: &Object) -> Option<Action> {
    let (live, number) =
        (snapshot.ours(Kind::Service, &wanted.name)?, &wanted.body["spec"]["ports"][0]["port"]);
    let mut ports = live.data["spec"]["ports"].as_array()?.clone();
    ports.iter_mut().find(|port| port["name"] == PORT_NAME && port["port"] != *number)?["port"] =
        number.clone();
    let body =
        json!({"metadata": {"resourceVersion": live.metadata.resource_version}, "spec": {"ports": ports}});
    Some(Action::Patch(Object { kind: Kind::Service, name: wanted.name.clone(), body }))
}
