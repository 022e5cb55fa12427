//! Additions to the pods. The API server would find most of these faults only when the StatefulSet makes a
//! pod, which is after the one before it has been stopped.

mod containers;
mod metadata;
mod scheduling;
mod security;
mod volumes;

pub(super) use containers::{env, sidecars};
pub(super) use metadata::{annotations, metadata, own_labels};
pub(super) use scheduling::{scheduling, selector};
pub(super) use security::security;
pub(super) use volumes::{mounts, volumes};

/// The fields that are set in a struct whose fields are alternatives.
fn set_fields(value: &impl serde::Serialize) -> Vec<String> {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}
