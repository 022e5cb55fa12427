//! Storage grows on the PVCs, whether or not PostgreSQL runs.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::budget;
use pgkeel_common::quantity::Quantity;
use serde_json::json;

use super::{Action, Plan, Wait, objects};
use crate::kind::Kind;
use crate::render::Object;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::pvc::{BoundPvc, PvcRequest};
use crate::snapshot::topology::Instance;

/// Where a driver grows a mounted file system, the kubelet begins that within a minute and a half.
const ONLINE_GROWTH_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

pub fn decide(snapshot: &ClusterSnapshot, spec: &PgClusterSpec, now: Timestamp, plan: &mut Plan) {
    let Ok(floor) = spec.storage.size() else { return };
    // A PVC that a scale-down left behind grows when it returns.
    let count = plan.count;
    let volumes: Vec<_> = BoundPvc::all(snapshot).filter(|it| it.ordinal.0 < count || count == 0).collect();
    let size = automatic(snapshot, spec).map_or(floor, |size| size.max(floor));
    for volume in volumes {
        let needs_mount = volume.file_system_pending_since().is_some();
        let BoundPvc { pvc, name, ordinal, requested, capacity } = volume;
        let is_pending = plan.maintenance.holds_restarts
            && snapshot.topology.instances.get(&ordinal).is_some_and(|instance| {
                awaits_remount(snapshot, instance, now).is_some_and(|it| !it.is_nearly_full(snapshot))
            });
        if capacity >= size || pvc.metadata.deletion_timestamp.is_some() {
            continue;
        }
        if requested < size {
            let fields = json!({"spec": {"resources": {"requests": {"storage": size.to_string()}}}});
            let grown = Object::unowned(snapshot, Kind::PersistentVolumeClaim, &name, fields);
            let why = if size > floor { ", as spec.storage.autoGrow allows" } else { "" };
            let message = format!("Growing PVC {name} from {capacity} to {size}{why}.");
            let event = objects::note(snapshot, "GrowingVolume", message);
            plan.push(Action::Apply(grown.at_version(pvc.metadata.resource_version.as_deref())), event);
        } else if count > 0 && !is_pending {
            // A file system grows only while it is mounted, so a hibernated cluster does not wait for that.
            let conditions = pvc.status.iter().flat_map(|status| &status.conditions).flatten();
            let detail = conditions.filter_map(|condition| condition.message.clone()).next_back();
            let advice = offline_advice(snapshot, &snapshot.names().pod(ordinal), needs_mount);
            plan.waits.push(Wait::VolumeGrowth { pvc: name, size: size.to_string(), detail, advice });
        }
    }
}

fn offline_advice(snapshot: &ClusterSnapshot, pod: &str, needs_mount: bool) -> String {
    let (namespace, cluster) = (snapshot.namespace(), snapshot.name());
    if needs_mount {
        return format!(
            "If its file system grows only when it is mounted again, run `kubectl delete pod -n {namespace} {pod}`."
        );
    }
    format!(
        "If its driver grows only volumes that are not in use, run `kubectl pgkeel hibernate -n {namespace} {cluster}`, \
         wait until the PersistentVolume has grown, and run `kubectl pgkeel wake -n {namespace} {cluster}`."
    )
}

/// The volume of a pod that is to be replaced so that its file system grows. That is tried once, and never with the
/// only instance, since growth is not expected to stop the database.
pub fn awaits_remount<'a>(
    snapshot: &'a ClusterSnapshot,
    instance: &Instance,
    now: Timestamp,
) -> Option<BoundPvc<'a>> {
    let volume = BoundPvc::all(snapshot).find(|volume| volume.ordinal == instance.ordinal)?;
    let since = volume.file_system_pending_since().filter(|_| snapshot.count() > 1)?;
    (instance.created <= since && now.duration_since(since) >= ONLINE_GROWTH_TIMEOUT).then_some(volume)
}

/// A nearly full volume cannot wait for a maintenance window.
pub fn must_remount_now(snapshot: &ClusterSnapshot, instance: &Instance, now: Timestamp) -> bool {
    awaits_remount(snapshot, instance, now).is_some_and(|volume| volume.is_nearly_full(snapshot))
}

/// All volumes hold the same data, so all get the largest size that any needs. Nothing is stored but the PVCs.
fn automatic(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<Quantity> {
    let limit = spec.storage.auto_grow.as_ref()?.limit().ok()?;
    let needed = BoundPvc::all(snapshot).map(|volume| match volume.is_nearly_full(snapshot) {
        true => Quantity::from_bytes(budget::grown(volume.capacity.bytes())),
        false => volume.held(),
    });
    Some(needed.max()?.min(limit))
}

/// The size of each instance's PVC, for its agent. One that is not bound yet is expected to get what it asks for.
pub fn sizes(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> BTreeMap<u16, u64> {
    let count = u16::try_from(spec.replicas).unwrap_or_default();
    let new = PvcRequest::wanted(snapshot, spec)
        .into_iter()
        .flat_map(|new| (0..count).map(move |at| (at, new.size)));
    let bound = BoundPvc::all(snapshot).map(|volume| (volume.ordinal.0, volume.capacity));
    new.chain(bound).map(|(ordinal, size)| (ordinal, size.bytes())).collect()
}
