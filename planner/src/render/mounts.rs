//! The PVCs of repositories that are volumes, in a pod.

use k8s_openapi::api::core::v1::Pod;
use pgkeel_common::agent::pod::{REPOSITORY_DIR, RESTORE_DIR};
use serde_json::{Value, json};

const REPOSITORY: &str = "pgkeel-repository";
const RESTORE: &str = "pgkeel-restore";

/// Each is a PVC's name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mounts {
    pub repository: Option<String>,
    /// It may be another cluster's, so it is read-only.
    pub restore: Option<String>,
}

impl Mounts {
    pub fn of(pod: &Pod) -> Self {
        let pvc = |name: &str| {
            let volume = pod.spec.as_ref()?.volumes.as_ref()?.iter().find(|volume| volume.name == name)?;
            Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone())
        };
        Self { repository: pvc(REPOSITORY), restore: pvc(RESTORE) }
    }

    /// Where the pod has this PVC.
    pub fn directory(&self, pvc: &str) -> Option<&'static str> {
        self.each().find(|(_, _, mounted)| *mounted == pvc).map(|(_, directory, _)| directory)
    }

    pub fn volumes(&self) -> Vec<Value> {
        let volume = |(name, _, pvc)| json!({"name": name, "persistentVolumeClaim": {"claimName": pvc, "readOnly": name == RESTORE}});
        self.each().map(volume).collect()
    }

    pub fn volume_mounts(&self) -> Vec<Value> {
        let mount =
            |(name, directory, _)| json!({"name": name, "mountPath": directory, "readOnly": name == RESTORE});
        self.each().map(mount).collect()
    }

    /// A pod's template, without the repository's PVC.
    pub fn without_repository(template: &Value) -> Value {
        let mut template = template.clone();
        for list in ["/spec/volumes", "/spec/containers/0/volumeMounts"] {
            if let Some(list) = template.pointer_mut(list).and_then(Value::as_array_mut) {
                list.retain(|it| it["name"] != REPOSITORY);
            }
        }
        template
    }

    /// The volume's name, its directory, and its PVC.
    fn each(&self) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
        [(REPOSITORY, REPOSITORY_DIR, &self.repository), (RESTORE, RESTORE_DIR, &self.restore)]
            .into_iter()
            .filter_map(|(name, directory, pvc)| Some((name, directory, pvc.as_deref()?)))
    }
}
