//! Whether a cluster has data. An edit is judged against that, and where there is none any correction is accepted.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pgkeel_common::annotations::Data;

use super::{Context, cluster_of_claim};

/// Whether a PVC is bound, or asks for a volume that exists already. Any other cannot hold data.
pub fn has_volume(claim: &PersistentVolumeClaim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.capacity.is_some())
        || claim.spec.as_ref().is_some_and(|spec| {
            spec.volume_name.as_ref().is_some_and(|name| !name.is_empty())
                || spec.data_source.is_some()
                || spec.data_source_ref.is_some()
                || spec.selector.is_some()
        })
}

impl<'a> Context<'a> {
    pub(super) fn claims_of(&self, cluster: &str) -> impl Iterator<Item = &'a PersistentVolumeClaim> {
        let is_ours = move |name: &str| cluster_of_claim(name) == Some(cluster);
        self.claims.iter().filter(move |claim| claim.metadata.name.as_deref().is_some_and(is_ours))
    }

    /// With what the PVCs show. The lack of any shows nothing, since a restore of the namespace may bring them.
    pub(super) fn data_of(&self, cluster: &str) -> Data {
        let mut claims = self.claims_of(cluster).peekable();
        let all_unbound = claims.peek().is_some() && !claims.any(has_volume);
        if all_unbound && self.has_every_claim { Data::Absent } else { self.data }
    }
}
