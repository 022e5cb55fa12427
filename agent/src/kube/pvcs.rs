//! The cluster's PVCs, which say where data may be when the record cannot.

use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use pgkeel_common::{api::MAX_REPLICAS, pvc::has_volume};
use pgkeel_protocol::{Ordinal, Pvc, PvcId};
use tokio::sync::watch;

use super::{Cluster, call};

const REFRESH: Duration = Duration::from_secs(2);
/// How long an instance's PVC may take to be created and bound. After that, a PVC without a volume
/// holds no data, and one pod that cannot be scheduled does not keep a new cluster from starting.
const BIND_TIMEOUT: Duration = Duration::from_secs(15);

/// FNV-1a, which is part of the stored ids and so can never change.
fn digest(pvc: &PersistentVolumeClaim) -> PvcId {
    let uid = pvc.metadata.uid.as_deref().unwrap_or_default();
    PvcId(uid.bytes().fold(0x811C_9DC5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
}

async fn get(cluster: &Cluster, ordinal: Ordinal) -> anyhow::Result<Option<PersistentVolumeClaim>> {
    call(cluster.api().get_opt(&cluster.me.names().pvc(ordinal))).await
}

pub async fn own(cluster: &Cluster) -> anyhow::Result<PvcId> {
    Ok(digest(&get(cluster, cluster.me.ordinal).await?.context("this pod's PVC does not exist")?))
}

/// Keeps `pvcs` fresh while `wanted` holds the number of instances, and empty otherwise.
pub async fn track(
    cluster: Cluster,
    mut wanted: watch::Receiver<Option<u16>>,
    pvcs: watch::Sender<Option<Vec<Pvc>>>,
) {
    while wanted.wait_for(Option::is_some).await.is_ok() {
        let (since, mut still_wanted) = (Instant::now(), wanted.clone());
        let refresh = async {
            loop {
                let expected = wanted.borrow().filter(|_| since.elapsed() < BIND_TIMEOUT).unwrap_or(0);
                match list(&cluster, Ordinal(expected)).await {
                    Ok(listed) => drop(pvcs.send_replace(Some(listed))),
                    Err(error) => tracing::debug!(error = format!("{error:#}"), "cannot read the PVCs"),
                }
                tokio::time::sleep(REFRESH).await;
            }
        };
        tokio::select! {
            () = refresh => {}
            _ = still_wanted.wait_for(Option::is_none) => {}
        }
        pvcs.send_replace(None);
    }
}

/// Access is by name, so each possible PVC is asked for. Ordinals below `expected` count in any case.
async fn list(cluster: &Cluster, expected: Ordinal) -> anyhow::Result<Vec<Pvc>> {
    let mut pvcs = Vec::new();
    for ordinal in (0..).take(usize::try_from(MAX_REPLICAS)?).map(Ordinal) {
        let pvc = get(cluster, ordinal).await?;
        if pvc.as_ref().is_some_and(has_volume) || ordinal < expected {
            pvcs.push(Pvc { ordinal, id: pvc.as_ref().map(digest).unwrap_or_default() });
        }
    }
    Ok(pvcs)
}
