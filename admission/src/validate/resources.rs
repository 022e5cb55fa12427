//! Quantities, and what the containers ask for with them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource;
use pgkeel_common::quantity::{self, Error, Quantity, QuantityPath};
use pgkeel_common::sizing::LEAST_SHARED_BUFFERS;
use pgkeel_common::text::{nearest, quoted};
use serde_json::Value;

use super::{Rule, Subject, Verdict, syntax};

const MIB: u64 = 1 << 20;
/// PostgreSQL, the agent, and a clone or a rewind beside them.
const MIN_MEMORY_LIMIT: Quantity = Quantity::from_bytes(128 * MIB);
const MIN_MEMORY_REQUEST: Quantity = Quantity::from_bytes(32 * MIB);
/// What an idle instance needs besides `shared_buffers`.
const OVERHEAD: Quantity = Quantity::from_bytes(64 * MIB);

pub(super) fn quantities(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let spec = serde_json::to_value(spec).unwrap_or_default();
    for (place, value) in quantity::find(&spec) {
        if let Some((rule, message)) = quantity_fault(&place, value) {
            verdict.add(rule, place.field(), message);
        }
    }
}

fn quantity_fault(place: &QuantityPath, value: &Value) -> Option<(Rule, String)> {
    let text = value.as_str().unwrap_or_default();
    let name = place.name();
    let is_bytes = ["memory", "size", "limit", "sizeLimit", "storage", "ephemeral-storage"].contains(&name);
    let amount = match Quantity::try_from(value) {
        Ok(amount) => amount,
        Err(error) => {
            let advice = match quantity::respell(text).filter(|_| error == Error::Malformed) {
                Some(spelling) => format!("Did you mean {spelling}?"),
                None if is_bytes => "Write a size such as 512Mi or 10Gi.".to_owned(),
                None => "Write an amount such as 500m or 2.".to_owned(),
            };
            return Some((Rule::QuantityInvalid, format!("{} {error}. {advice}", quoted(text))));
        }
    };
    if amount.is_zero() {
        // Kubernetes gives a meaning to other zeros, such as a request of no CPU.
        let is_cpu_limit = place.field().ends_with(".limits.cpu");
        let refused = ["memory", "size", "limit", "storage"].contains(&name) || is_cpu_limit;
        return refused.then(|| {
            (Rule::QuantityZero, "is 0, and nothing can run on that. Give a positive amount.".into())
        });
    }
    let number = text.trim_end_matches(char::is_alphabetic);
    let message = if is_bytes && amount.bytes() < 1000 && text.ends_with('m') {
        format!("{text} means {number} thousandths of a byte. Did you mean {number}Mi?")
    } else if is_bytes && number == text && amount.bytes() < 65_536 {
        let unit = if name == "memory" && amount.bytes() > 64 { "Mi" } else { "Gi" };
        format!("{text} has no unit, so it counts bytes. Did you mean {number}{unit}?")
    } else if name == "cpu" && amount.bytes() >= 1_000_000 {
        format!("{text} means {} CPUs. Did you mean {number}m?", amount.bytes())
    } else {
        return None;
    };
    Some((Rule::QuantityUnit, message))
}

type Amounts = BTreeMap<String, resource::Quantity>;

pub(super) fn amounts(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    requirements("spec.resources", &spec.resources.requests, &spec.resources.limits, verdict);
    let none = Amounts::new();
    for (index, sidecar) in spec.pod.sidecars.iter().enumerate() {
        let Some(resources) = &sidecar.resources else { continue };
        let (requests, limits) = (resources.requests.as_ref(), resources.limits.as_ref());
        let field = format!("spec.pod.sidecars[{index}].resources");
        requirements(&field, requests.unwrap_or(&none), limits.unwrap_or(&none), verdict);
    }
}

fn requirements(field: &str, requests: &Amounts, limits: &Amounts, verdict: &mut Verdict) {
    const STANDARD: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
    let is_not_overcommittable = |name: &str| {
        let page = name.strip_prefix("hugepages-");
        page.is_some_and(|size| size.parse::<Quantity>().is_ok())
            || (name.contains('/') && syntax::is_qualified_name(name))
    };
    for (side, amounts) in [("requests", requests), ("limits", limits)] {
        for name in
            amounts.keys().filter(|name| !STANDARD.contains(&name.as_str()) && !is_not_overcommittable(name))
        {
            let advice = match nearest(name, STANDARD) {
                Some(known) => format!("Did you mean {known}?"),
                None => {
                    "Use cpu, memory, ephemeral-storage, hugepages-SIZE, or a name with a domain.".to_owned()
                }
            };
            let message = format!("{} is not a container's resource. {advice}", quoted(name));
            verdict.add(Rule::ResourceName, format!("{field}.{side}.{name}"), message);
        }
    }
    for (name, request) in requests {
        let Ok(request) = Quantity::try_from(request) else { continue };
        let field = format!("{field}.requests.{name}");
        match limits.get(name).map(Quantity::try_from).transpose() {
            Ok(Some(limit)) if request > limit && !limit.is_zero() => {
                let message = format!(
                    "{request} is above the limit of {limit}. Lower the request, or raise the limit."
                );
                verdict.add(Rule::RequestAboveLimit, field, message);
            }
            Ok(limit) if limit != Some(request) && is_not_overcommittable(name) => {
                let message = format!(
                    "{request} needs an equal limit: this resource cannot be overcommitted. Set both."
                );
                verdict.add(Rule::RequestNotLimit, field, message);
            }
            _ => {}
        }
    }
}

pub(super) fn memory(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    if let Some(limit) = spec.resources.limit("memory").filter(|limit| *limit < MIN_MEMORY_LIMIT) {
        let message =
            format!("{limit} is too little to start PostgreSQL. Give it at least {MIN_MEMORY_LIMIT}.");
        verdict.add(Rule::MemoryTooSmall, "spec.resources.limits.memory", message);
    }
    if let Some(request) = spec.resources.request("memory").filter(|request| *request < MIN_MEMORY_REQUEST) {
        let message =
            format!("{request} is less than an idle PostgreSQL uses. Request at least {MIN_MEMORY_REQUEST}.");
        verdict.add(Rule::MemoryTooSmall, "spec.resources.requests.memory", message);
    }
}

pub(super) fn shared_buffers(Subject { spec, settings, .. }: &Subject, verdict: &mut Verdict) {
    // Huge pages hold the buffers outside the container's memory.
    if spec.resources.limits.keys().any(|name| name.starts_with("hugepages-")) {
        return;
    }
    let Some(buffers) = settings.get("shared_buffers") else {
        let needed = Quantity::from_bytes(LEAST_SHARED_BUFFERS + OVERHEAD.bytes());
        if let Some(limit) = spec.resources.limit("memory").filter(|limit| *limit < needed) {
            let message = format!(
                "{limit} has no room for the default shared_buffers of 128MB. Give it {needed}, or set a smaller shared_buffers."
            );
            verdict.add(Rule::SharedBuffersTooLarge, "spec.resources.limits.memory", message);
        }
        return;
    };
    let (field, value, bytes) = (buffers.field(), &buffers.value, buffers.value.bytes().unwrap_or_default());
    let (request, limit) = (spec.resources.request("memory"), spec.resources.limit("memory"));
    let room = limit.map(|limit| ("limit", limit)).or(request.map(|request| ("request", request)));
    if let Some((side, memory)) = room.filter(|(_, memory)| bytes + OVERHEAD.bytes() > memory.bytes()) {
        let message = format!(
            "{value} does not fit in the memory {side} of {memory}, of which PostgreSQL needs {OVERHEAD} for other things. \
             Use about a quarter of the memory, or raise the {side}."
        );
        verdict.add(Rule::SharedBuffersTooLarge, field, message);
    } else if let Some(request) = request.filter(|request| bytes > request.bytes()) {
        let message = format!(
            "{value} is above the memory request of {request}, so a full node may evict the pod. Raise the request."
        );
        verdict.add(Rule::SharedBuffersAboveRequest, field, message);
    }
}
