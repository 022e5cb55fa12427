//! Whether a cluster has data. An edit is validated against that, and where there is none any correction is accepted.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pgkeel_common::annotations::Data;

use super::{ValidationContext, cluster_of_pvc};

/// Whether a PVC is bound, or asks for a volume that exists already. Any other cannot hold data.
pub fn has_volume(pvc: &PersistentVolumeClaim) -> bool {
    pvc.status.as_ref().is_some_and(|status| status.capacity.is_some())
        || pvc.spec.as_ref().is_some_and(|spec| {
            spec.volume_name.as_ref().is_some_and(|name| !name.is_empty())
                || spec.data_source.is_some()
                || spec.data_source_ref.is_some()
                || spec.selector.is_some()
        })
}

impl<'a> ValidationContext<'a> {
    pub(super) fn pvcs_of(&self, cluster: &str) -> impl Iterator<Item = &'a PersistentVolumeClaim> {
        let is_ours = move |name: &str| cluster_of_pvc(name) == Some(cluster);
        self.pvcs.iter().filter(move |pvc| pvc.metadata.name.as_deref().is_some_and(is_ours))
    }

    /// Also `Absent` if every PVC is unbound. Having no PVC proves nothing: a restore of the namespace may bring them.
    pub(super) fn data_of(&self, cluster: &str) -> Data {
        let mut pvcs = self.pvcs_of(cluster).peekable();
        let all_unbound = pvcs.peek().is_some() && !pvcs.any(has_volume);
        if all_unbound && self.has_every_pvc { Data::Absent } else { self.data }
    }
}
