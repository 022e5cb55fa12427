//! Adapts an instance's pod to run one command of the agent, such as a verification or an upgrade.

use k8s_openapi::api::core::v1::Volume;
use k8s_openapi::apimachinery::pkg::api::resource;
use pgkeel_common::api::{PgClusterSpec, PodSettings, Resources};
use pgkeel_common::names::TASK_LABEL;
use pgkeel_common::quantity::Quantity;
use serde_json::{Value, json};

use super::Object;
use super::pod::over;
use crate::plan::QUOTA_REFUSAL;

/// The most CPU and memory to request, from the first choice on. No node need have room for a second instance.
const MAX_REQUESTED: [[&str; 2]; 3] = [["100m", "512Mi"], ["400m", "2Gi"], ["1600m", "8Gi"]];
/// Without it, Azure gives the pod no cloud identity.
const AZURE_IDENTITY_LABEL: &str = "azure.workload.identity/use";
/// Nothing sets this condition, so no Service leads to the pod.
const NEVER_READY: &str = "pgkeel.dev/serves";

/// A cluster's settings, as far as they suit such a pod.
pub fn task_pod_spec(mut spec: PgClusterSpec) -> PgClusterSpec {
    spec.resources = shrunk(&without_huge_pages(&spec.resources), MAX_REQUESTED[0]);
    let pod = &mut spec.pod;
    pod.sidecars.clear();
    pod.volumes.retain(|volume| holds_no_data(volume) && !is_huge_pages(volume));
    pod.volume_mounts.retain(|mount| pod.volumes.iter().any(|volume| volume.name == mount.name));
    spec
}

/// The task's `own` labels, and not the instances', which Services and rules of affinity may select.
pub fn labels(cluster: &str, spec: &PgClusterSpec, own: Value) -> Value {
    over(own, json!({TASK_LABEL: cluster, AZURE_IDENTITY_LABEL: spec.pod.labels.get(AZURE_IDENTITY_LABEL)}))
}

/// `pod`, and then forms of it that are more like an instance of `spec`. The first that the API server accepts is
/// created, so a LimitRange or a policy that admits an instance admits one of them. The last is the most like an
/// instance, and its refusal is the one to report.
pub fn forms(pod: &Value, spec: &PgClusterSpec) -> Vec<Value> {
    let whole = without_huge_pages(&spec.resources);
    let mut sizes: Vec<_> =
        MAX_REQUESTED.iter().map(|most| shrunk(&whole, *most)).chain([whole.clone()]).collect();
    sizes.dedup();
    let alike = like_an_instance(pod.clone(), &spec.pod);
    // A limit for the whole pod may leave two containers only what an instance's one has.
    let is_pair = pod["spec"]["containers"].get(1).is_some();
    let halves: Vec<_> = sizes.iter().filter(|_| is_pair).map(halved).collect();

    let mut forms = Vec::new();
    for sizes in [&sizes, &halves] {
        for form in [pod, &alike] {
            forms.extend(sizes.iter().map(|size| sized(form.clone(), size)));
        }
    }
    forms.extend(is_pair.then(|| sized(alike, &whole)));
    forms
}

/// The same, for a pod that has a name.
pub fn forms_of(pod: &Object, spec: &PgClusterSpec) -> Vec<Object> {
    let named = |body| Object { kind: pod.kind, name: pod.name.clone(), body };
    forms(&pod.body, spec).into_iter().map(named).collect()
}

/// A quota is the API server's last check, so that form has passed all others, and the next would need more of it.
pub fn ends_the_search(refusal: &str) -> bool {
    refusal.contains(QUOTA_REFUSAL)
}

/// Kubernetes would expand `$(NAME)`.
pub fn escape_dollars(argument: &str) -> String {
    argument.replace('$', "$$")
}

/// With what policies commonly ask of every pod: labels, a priority class and probes.
fn like_an_instance(mut pod: Value, settings: &PodSettings) -> Value {
    pod["metadata"]["labels"] = over(json!(settings.labels), pod["metadata"]["labels"].take());
    let fields = json!({"priorityClassName": settings.priority_class_name, "readinessGates": [{"conditionType": NEVER_READY}]});
    json_patch::merge(&mut pod["spec"], &fields);
    let probe = |command: Value| json!({"exec": {"command": command}, "periodSeconds": 60, "failureThreshold": i32::MAX});
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        // Some policies also refuse two equal probes.
        container["readinessProbe"] = probe(json!(["true", "ready"]));
        container["livenessProbe"] = probe(json!(["true", "live"]));
    }
    pod
}

fn sized(mut pod: Value, size: &Resources) -> Value {
    for list in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            container["resources"] = json!(size);
        }
    }
    pod
}

/// Such a volume may hold a credential, and cannot be an instance's alone.
fn holds_no_data(volume: &Volume) -> bool {
    let Volume { config_map, csi, downward_api, empty_dir, image, projected, secret, .. } = volume;
    let given = config_map.is_some() || downward_api.is_some() || projected.is_some() || secret.is_some();
    given || csi.is_some() || empty_dir.is_some() || image.is_some()
}

fn is_huge_pages(volume: &Volume) -> bool {
    let medium = volume.empty_dir.as_ref().and_then(|source| source.medium.as_ref());
    medium.is_some_and(|medium| medium.starts_with("HugePages"))
}

/// A node has few, and its instance has taken them.
fn without_huge_pages(resources: &Resources) -> Resources {
    let mut resources = resources.clone();
    for amounts in [&mut resources.requests, &mut resources.limits] {
        amounts.retain(|name, _| !name.starts_with("hugepages-"));
    }
    resources
}

/// The limits stay, since a quota may demand them.
fn shrunk(resources: &Resources, [cpu, memory]: [&str; 2]) -> Resources {
    let mut resources = resources.clone();
    for (name, most) in [("cpu", cpu), ("memory", memory)] {
        if resources.request(name).or(resources.limit(name)) > most.parse().ok() {
            resources.requests.insert(name.to_owned(), resource::Quantity(most.to_owned()));
        }
    }
    resources
}

fn halved(resources: &Resources) -> Resources {
    let mut resources = resources.clone();
    for (name, amount) in resources.requests.iter_mut().chain(&mut resources.limits) {
        amount.0 = match (name.as_str(), Quantity::try_from(&*amount)) {
            ("cpu", Ok(whole)) => format!("{}m", whole.millis() / 2),
            ("memory" | "ephemeral-storage", Ok(whole)) => {
                Quantity::from_bytes(whole.bytes() / 2).to_string()
            }
            _ => continue,
        };
    }
    resources
}
