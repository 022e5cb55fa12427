//! The PVCs, reduced to what decisions need.

use std::fmt;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pgkeel_common::annotations::Data;
use pgkeel_common::api::PgClusterSpec;
use pgkeel_common::quantity::Quantity;
use pgkeel_protocol::Ordinal;

use crate::world::World;

/// What a PVC or a claim template asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub size: Quantity,
    pub class: Option<String>,
}

impl Request {
    pub fn of_claim(claim: &PersistentVolumeClaim) -> Option<Self> {
        let spec = claim.spec.as_ref()?;
        let size = spec.resources.as_ref()?.requests.as_ref()?.get("storage")?.try_into().ok()?;
        Some(Self { size, class: spec.storage_class_name.clone() })
    }

    pub fn of_template(set: &StatefulSet) -> Option<Self> {
        Self::of_claim(set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()?)
    }

    /// What a new PVC should get. It must hold the same data as the others, however they came to grow.
    pub fn wanted(world: &World, spec: &PgClusterSpec) -> Option<Self> {
        let others = Volume::all(world).filter(|_| world.data() != Data::Absent).map(|volume| volume.held());
        let size = others.fold(spec.storage.size().ok()?, Ord::max);
        Some(Self { size, class: spec.storage.storage_class_name.clone() })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            Some(class) => write!(f, "{} of the class {class:?}", self.size),
            None => write!(f, "{} of the default class", self.size),
        }
    }
}

/// A PVC that is bound.
pub struct Volume<'a> {
    pub claim: &'a PersistentVolumeClaim,
    pub name: String,
    pub ordinal: Ordinal,
    pub requested: Quantity,
    pub capacity: Quantity,
}

impl<'a> Volume<'a> {
    pub fn all(world: &'a World) -> impl Iterator<Item = Self> {
        let mut all: Vec<_> = world.claims.iter().filter_map(|claim| Self::of(world, claim)).collect();
        all.sort_by_key(|volume| volume.ordinal);
        all.into_iter()
    }

    fn of(world: &World, claim: &'a PersistentVolumeClaim) -> Option<Self> {
        let name = claim.name_any();
        let ordinal = world.ordinal_of(claim)?;
        let capacity = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
        Some(Self {
            claim,
            name,
            ordinal,
            requested: Request::of_claim(claim)?.size,
            capacity: capacity.try_into().ok()?,
        })
    }

    /// More than was requested is the provisioner's rounding, and less is a growth that has not happened.
    pub fn held(&self) -> Quantity {
        self.requested.min(self.capacity)
    }

    /// The agent's word counts only for a file system of about the claim's size. A smaller one is from before
    /// the last growth, and a larger one is a disk that others share.
    pub fn is_nearly_full(&self, world: &World) -> bool {
        let report = world.fleet.instances.get(&self.ordinal).and_then(|instance| instance.report.as_ref());
        let fifth = self.capacity.bytes() / 5;
        report
            .and_then(|report| report.low_disk)
            .is_some_and(|total| total.abs_diff(self.capacity.bytes()) <= fifth)
    }
}
