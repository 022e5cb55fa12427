//! Which PVCs may hold data. Admission, the operator and the agent must agree on that.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pvc_that_asks_for_existing_data_has_a_volume_before_it_is_bound() {
        let of = |spec| has_volume(&serde_json::from_value(json!({"spec": spec})).unwrap());
        let source = json!({"kind": "VolumeSnapshot", "name": "a"});
        assert!(of(json!({"volumeName": "a"})) && of(json!({"selector": {}})));
        assert!(of(json!({"dataSource": source})) && of(json!({"dataSourceRef": source})));
        assert!(!of(json!({})) && !of(json!({"volumeName": ""})));
    }
}
