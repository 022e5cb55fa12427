//! The length of the whole spec. It is kept in an annotation of the StatefulSet, and most of it travels in the
//! agents' Secret. Kubernetes allows an object 256 KiB of annotations, and a Secret 1 MiB.

use pgkeel_common::api::PgClusterSpec;
use serde::Serialize;

use super::{Rule, Subject, Verdict};

/// Leaves the Secret room for 768 KiB of init scripts, and for passwords and certificates.
const MAX_BYTES: usize = 192 << 10;
/// During a major upgrade the StatefulSet holds the old spec and the new one.
const MAX_BYTES_OF_BOTH: usize = 240 << 10;

fn length(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// The fields that have no small bound of their own.
fn long_fields(spec: &PgClusterSpec) -> [(&'static str, usize); 7] {
    [
        ("spec.parameters", length(&spec.parameters)),
        ("spec.hba", length(&spec.hba)),
        ("spec.roles", length(&spec.roles)),
        ("spec.databases", length(&spec.databases)),
        ("spec.secrets", length(&spec.secrets)),
        ("spec.services", length(&spec.services)),
        ("spec.pod", length(&spec.pod)),
    ]
}

pub(super) fn total(Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let upgraded = context.previous.filter(|old| old.major().is_some() && old.major() < spec.major());
    let bytes = length(spec);
    let (bytes, limit, what) = match upgraded.map(|old| bytes + length(old)) {
        Some(both) if both > MAX_BYTES_OF_BOTH => {
            (both, MAX_BYTES_OF_BOTH, "the two specs of a major upgrade")
        }
        _ if bytes <= MAX_BYTES || context.previous.is_some_and(|old| is_no_longer(spec, old)) => return,
        _ => (bytes, MAX_BYTES, "the spec"),
    };
    let longest = long_fields(spec).into_iter().max_by_key(|(_, length)| *length);
    let (field, own) = longest.filter(|(_, own)| *own >= bytes / 16).unwrap_or(("spec", bytes));
    let message = format!(
        "has {} KiB, which brings {what} to {} KiB. The limit is {} KiB, because the operator stores a copy in \
         Kubernetes objects. Shorten it{}.",
        own.div_ceil(1024),
        bytes.div_ceil(1024),
        limit / 1024,
        if limit == MAX_BYTES { "" } else { " before the upgrade" },
    );
    verdict.add(Rule::SpecTooLarge, field, message);
}

/// A stored spec that is too long still takes edits of its short fields, and may be shortened in steps.
fn is_no_longer(spec: &PgClusterSpec, old: &PgClusterSpec) -> bool {
    const SHORT_EDIT: usize = 1024;
    let long = |spec| long_fields(spec).iter().map(|(_, length)| length).sum::<usize>();
    long(spec) <= long(old) && length(spec) <= length(old) + SHORT_EDIT
}
