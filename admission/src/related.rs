//! What a request is validated against. The caller reads it.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use pgkeel_common::api::PgCluster;

#[derive(Debug, Default)]
pub struct RelatedObjects {
    /// The cluster that a scale, an operation, a backup or a PVC refers to.
    pub stored: Option<PgCluster>,
    pub stateful_set: Option<StatefulSet>,
    pub pvcs: Vec<PersistentVolumeClaim>,
    pub has_every_pvc: bool,
    pub storage_classes: Option<Vec<StorageClass>>,
    pub missing_secrets: Vec<String>,
}
