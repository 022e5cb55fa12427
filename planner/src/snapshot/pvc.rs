//! The PVCs, reduced to what decisions need.

use std::fmt;

use itertools::Itertools;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::api::resource;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::annotations::Data;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::quantity::Quantity;
use pgkeel_protocol::Ordinal;

use crate::snapshot::ClusterSnapshot;

pub fn pvc_template(set: &StatefulSet) -> Option<&PersistentVolumeClaim> {
    set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()
}

/// The size that a PVC asks for, as it is spelled there.
pub fn requested(pvc: &PersistentVolumeClaim) -> Option<&resource::Quantity> {
    pvc.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")
}

/// What a PVC or a PVC template asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct PvcRequest {
    pub size: Quantity,
    pub class: Option<String>,
}

impl PvcRequest {
    pub fn of_pvc(pvc: &PersistentVolumeClaim) -> Option<Self> {
        let size = requested(pvc)?.try_into().ok()?;
        Some(Self { size, class: pvc.spec.as_ref()?.storage_class_name.clone() })
    }

    pub fn of_template(set: &StatefulSet) -> Option<Self> {
        Self::of_pvc(pvc_template(set)?)
    }

    /// What a new PVC should get. It must hold the same data as the others, however they came to grow.
    pub fn wanted(snapshot: &ClusterSnapshot, spec: &PgClusterSpec) -> Option<Self> {
        let others =
            BoundPvc::all(snapshot).filter(|_| snapshot.data() != Data::Absent).map(|volume| volume.held());
        let size = others.fold(spec.storage.size().ok()?, Ord::max);
        Some(Self { size, class: spec.storage.storage_class_name.clone() })
    }
}

impl fmt::Display for PvcRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            Some(class) => write!(f, "{} of the class {class:?}", self.size),
            None => write!(f, "{} of the default class", self.size),
        }
    }
}

/// A PVC that is bound.
pub struct BoundPvc<'a> {
    pub pvc: &'a PersistentVolumeClaim,
    pub name: String,
    pub ordinal: Ordinal,
    pub requested: Quantity,
    pub capacity: Quantity,
}

impl<'a> BoundPvc<'a> {
    pub fn all(snapshot: &'a ClusterSnapshot) -> impl Iterator<Item = Self> {
        snapshot.pvcs.iter().filter_map(|pvc| Self::of(snapshot, pvc)).sorted_by_key(|volume| volume.ordinal)
    }

    fn of(snapshot: &ClusterSnapshot, pvc: &'a PersistentVolumeClaim) -> Option<Self> {
        let (ordinal, requested) = (snapshot.ordinal_of(pvc)?, PvcRequest::of_pvc(pvc)?.size);
        let capacity = pvc.status.as_ref()?.capacity.as_ref()?.get("storage")?.try_into().ok()?;
        Some(Self { pvc, name: pvc.name_any(), ordinal, requested, capacity })
    }

    /// More than was requested is the provisioner's rounding, and less is a growth that has not happened.
    pub fn held(&self) -> Quantity {
        self.requested.min(self.capacity)
    }

    /// Since when the volume is larger than its file system, unless the kubelet is growing that.
    pub fn file_system_pending_since(&self) -> Option<Timestamp> {
        let status = self.pvc.status.as_ref().filter(|_| self.capacity < self.requested)?;
        let stage = status.allocated_resource_statuses.as_ref().and_then(|all| all.get("storage"));
        let conditions =
            status.conditions.as_ref().filter(|_| stage.is_none_or(|it| it != "NodeResizeInProgress"))?;
        let pending =
            conditions.iter().find(|it| it.type_ == "FileSystemResizePending" && it.status == "True")?;
        Some(pending.last_transition_time.as_ref()?.0)
    }

    /// The agent's report counts only for a file system of about the PVC's size. A smaller one is from before
    /// the last growth, and a larger one is a disk that others share.
    pub fn is_nearly_full(&self, snapshot: &ClusterSnapshot) -> bool {
        let report =
            snapshot.topology.instances.get(&self.ordinal).and_then(|instance| instance.report.as_ref());
        let fifth = self.capacity.bytes() / 5;
        report
            .and_then(|report| report.low_disk)
            .is_some_and(|total| total.abs_diff(self.capacity.bytes()) <= fifth)
    }
}
