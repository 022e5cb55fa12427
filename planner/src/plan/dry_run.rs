//! Dry runs that a plan needs. The caller sends each, adds the result to the snapshot, and plans again.

use derive_more::Display;

use super::Plan;
use crate::render::Object;
use crate::snapshot::ClusterSnapshot;
use crate::snapshot::resources::ResourceList;

/// Whether a write would be accepted.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum DryRun {
    #[display("bring the pods up to date")]
    CreatePod(Object),
    #[display("resize Pod {pod}")]
    Resize { pod: String, amounts: ResourceList },
    /// Of the PgCluster.
    #[display("follow the StatefulSet to {_0} instances")]
    Scale(u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DryRunResult {
    Accepted,
    Refused(String),
    /// The API server or a webhook failed.
    Unknown(String),
}

impl Plan {
    /// `None` if it has not been asked yet.
    pub(super) fn dry_run<'a>(
        &mut self,
        snapshot: &'a ClusterSnapshot,
        dry_run: DryRun,
    ) -> Option<&'a DryRunResult> {
        let answer = snapshot.dry_runs.iter().find(|(asked, _)| *asked == dry_run).map(|(_, answer)| answer);
        if answer.is_none() {
            self.dry_run.get_or_insert(dry_run);
        }
        answer
    }
}
