//! Adapts an instance's pod to run one command of the agent, for a verification or an upgrade.

use k8s_openapi::api::core::v1::Volume;
use k8s_openapi::apimachinery::pkg::api::resource;
use pgkeel_common::api::{PgClusterSpec, Resources};
use pgkeel_common::quantity::Quantity;

/// No node need have room for a second instance.
const MAX_REQUESTED: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "512Mi")];

/// A cluster's settings, as far as they suit such a pod.
pub fn task_pod_spec(mut spec: PgClusterSpec) -> PgClusterSpec {
    shrink(&mut spec.resources);
    let pod = &mut spec.pod;
    pod.sidecars.clear();
    pod.volumes.retain(holds_no_data);
    pod.volume_mounts.retain(|mount| pod.volumes.iter().any(|volume| volume.name == mount.name));
    spec
}

/// Kubernetes would expand `$(NAME)`.
pub fn escape_dollars(argument: &str) -> String {
    argument.replace('$', "$$")
}

/// Such a volume may hold a credential, and cannot be an instance's alone.
fn holds_no_data(volume: &Volume) -> bool {
    let Volume { config_map, csi, downward_api, empty_dir, image, projected, secret, .. } = volume;
    let given = config_map.is_some() || downward_api.is_some() || projected.is_some() || secret.is_some();
    given || csi.is_some() || empty_dir.is_some() || image.is_some()
}

/// The limits stay, since a quota may demand them.
fn shrink(resources: &mut Resources) {
    for (name, most) in MAX_REQUESTED {
        let asked = resources.requests.get(name).or(resources.limits.get(name));
        if asked.and_then(|asked| Quantity::try_from(asked).ok()) > most.parse().ok() {
            resources.requests.insert(name.to_owned(), resource::Quantity(most.to_owned()));
        }
    }
}
