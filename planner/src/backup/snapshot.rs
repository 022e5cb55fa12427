//! What a backup is decided on.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use pgkeel_common::agent::backup::{Archiving, Location};
use pgkeel_common::api::{BackupSettings, PgBackup, PgClusterSpec};

use crate::operation;

/// It is empty for a backup that has nothing left to do.
#[derive(Clone, Default)]
pub struct BackupSnapshot {
    /// Absent if it does not exist.
    pub cluster: Option<operation::OperationSnapshot>,
    /// The cluster's applied spec.
    pub spec: Option<PgClusterSpec>,
    /// What the agents were last told.
    pub archiving: Option<Archiving>,
    pub pvcs: Vec<PersistentVolumeClaim>,
    /// All of the cluster's.
    pub backups: Vec<PgBackup>,
    /// That of the operator's release.
    pub agent_image: String,
    /// Whether the platform assigns the ids of the cluster's pods.
    pub omits_ids: bool,
    pub verify_pod: VerifyPod,
}

/// The verification pod that the journal names, and what it needs.
#[derive(Clone, Default)]
pub struct VerifyPod {
    pub pod: Option<Pod>,
    /// Read only while the pod, or its Secret, is still to be created.
    pub location: Option<Location>,
    /// Which form of the pod the API server accepts.
    pub form: usize,
    /// Why the API server would not create the pod.
    pub refusal: Option<String>,
}

impl BackupSnapshot {
    pub fn settings(&self) -> Option<&BackupSettings> {
        self.spec.as_ref()?.backup.as_ref()
    }
}
