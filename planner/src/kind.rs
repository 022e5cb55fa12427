//! The kinds of object, and how to give an untyped one its type.

use derive_more::Display;
use k8s_openapi::api::{apps, core, networking, policy, rbac, storage};
use kube::api::{ApiResource, DynamicObject};
use pgkeel_common::api::{PgBackup, PgCluster, PgOperation};
use serde::de::DeserializeOwned;

/// The kinds that the operator reads or writes. Each variant is spelled as the kind is.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    ControllerRevision,
    Event,
    NetworkPolicy,
    PersistentVolumeClaim,
    PgBackup,
    PgCluster,
    PgOperation,
    Pod,
    PodDisruptionBudget,
    ResourceQuota,
    Role,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    StatefulSet,
    StorageClass,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<core::v1::ConfigMap>(&()),
            Self::ControllerRevision => ApiResource::erase::<apps::v1::ControllerRevision>(&()),
            Self::Event => ApiResource::erase::<core::v1::Event>(&()),
            Self::NetworkPolicy => ApiResource::erase::<networking::v1::NetworkPolicy>(&()),
            Self::PersistentVolumeClaim => ApiResource::erase::<core::v1::PersistentVolumeClaim>(&()),
            Self::PgBackup => ApiResource::erase::<PgBackup>(&()),
            Self::PgCluster => ApiResource::erase::<PgCluster>(&()),
            Self::PgOperation => ApiResource::erase::<PgOperation>(&()),
            Self::Pod => ApiResource::erase::<core::v1::Pod>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<policy::v1::PodDisruptionBudget>(&()),
            Self::ResourceQuota => ApiResource::erase::<core::v1::ResourceQuota>(&()),
            Self::Role => ApiResource::erase::<rbac::v1::Role>(&()),
            Self::RoleBinding => ApiResource::erase::<rbac::v1::RoleBinding>(&()),
            Self::Secret => ApiResource::erase::<core::v1::Secret>(&()),
            Self::Service => ApiResource::erase::<core::v1::Service>(&()),
            Self::ServiceAccount => ApiResource::erase::<core::v1::ServiceAccount>(&()),
            Self::StatefulSet => ApiResource::erase::<apps::v1::StatefulSet>(&()),
            Self::StorageClass => ApiResource::erase::<storage::v1::StorageClass>(&()),
        }
    }
}

pub fn parse<T: DeserializeOwned>(object: &DynamicObject) -> serde_json::Result<T> {
    serde_json::to_value(object).and_then(serde_json::from_value)
}
