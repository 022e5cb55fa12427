//! `deletionProtection` guards a cluster and its PVCs.

use pgkeel_common::api::PgCluster;
use pgkeel_common::names::Names;

use super::{Rule, Verdict};

const FIELD: &str = "spec.deletionProtection";

/// The cluster that a PVC named like `data-shop-0` belongs to.
pub fn cluster_of_pvc(pvc: &str) -> Option<&str> {
    let instance = pvc.strip_prefix("data-")?;
    let (cluster, _) = instance.rsplit_once('-')?;
    Names(cluster).ordinal(instance).map(|_| cluster)
}

/// Takes only the flag, so that a cluster whose spec does not parse is guarded too.
pub fn cluster_deletion(name: &str, protected: bool) -> Verdict {
    let mut verdict = Verdict::default();
    if protected {
        let message = format!("is true, so cluster {name} cannot be deleted. Set it to false first.");
        verdict.add(Rule::ClusterProtected, FIELD, message);
    }
    verdict
}

pub fn pvc_deletion(pvc: &str, cluster: &PgCluster) -> Verdict {
    let mut verdict = Verdict::default();
    if let Some(name) = cluster.metadata.name.as_deref()
        && cluster_of_pvc(pvc) == Some(name)
        && cluster.spec.deletion_protection
    {
        let message =
            format!("is true on cluster {name}, so its PVC {pvc} cannot be deleted. Set it to false first.");
        verdict.add(Rule::ClaimProtected, FIELD, message);
    }
    verdict
}
