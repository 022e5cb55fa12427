//! Labels and annotations.

use std::collections::BTreeMap;

use pgkeel_common::agent::pod::POD_NAME_LABEL;
use pgkeel_common::text::quoted;

use crate::validate::{Rule, Subject, Verdict, syntax};

const CONTROLLER_LABELS: [&str; 3] =
    [POD_NAME_LABEL, "controller-revision-hash", "apps.kubernetes.io/pod-index"];

/// The API server allows 256 KiB, and pgkeel needs some of it.
const MAX_ANNOTATION_BYTES: usize = 200 << 10;

pub fn metadata(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let pod = &spec.pod;
    own_labels("spec.pod.labels", &pod.labels, verdict);
    annotations("spec.pod.annotations", &pod.annotations, verdict);
    annotations("spec.pod.serviceAccountAnnotations", &pod.service_account_annotations, verdict);
}

/// Labels that a user adds to an object of ours.
pub fn own_labels(field: &str, map: &BTreeMap<String, String>, verdict: &mut Verdict) {
    reserved(field, map, verdict);
    labels(field, map, verdict);
}

fn reserved(field: &str, map: &BTreeMap<String, String>, verdict: &mut Verdict) {
    for key in map.keys() {
        let owner = match key.split_once('/') {
            Some((prefix, _)) if prefix == "pgkeel.dev" || prefix.ends_with(".pgkeel.dev") => "pgkeel",
            _ if CONTROLLER_LABELS.contains(&key.as_str()) => "the StatefulSet",
            _ => continue,
        };
        let message = format!("{} is reserved for {owner}. Choose another key.", quoted(key));
        verdict.add(Rule::MetadataReserved, format!("{field}.{key}"), message);
    }
}

pub fn annotations(field: &str, map: &BTreeMap<String, String>, verdict: &mut Verdict) {
    reserved(field, map, verdict);
    for key in map.keys() {
        self::key(format!("{field}.{key}"), &key.to_ascii_lowercase(), verdict);
    }
    let bytes: usize = map.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_ANNOTATION_BYTES {
        let message = format!("hold {bytes} bytes, and the limit is {MAX_ANNOTATION_BYTES}. Shorten them.");
        verdict.add(Rule::MetadataInvalid, field, message);
    }
}

pub(super) fn labels(field: &str, labels: &BTreeMap<String, String>, verdict: &mut Verdict) {
    for (key, value) in labels {
        self::key(format!("{field}.{key}"), key, verdict);
        label_value(format!("{field}.{key}"), value, verdict);
    }
}

pub(super) fn label_value(field: String, value: &str, verdict: &mut Verdict) {
    if !syntax::is_label_value(value) {
        let message = format!(
            "{} cannot be a label's value. Use at most 63 letters and digits, with -, _ and . between them.",
            quoted(value)
        );
        verdict.add(Rule::MetadataInvalid, field, message);
    }
}

pub(super) fn key(field: String, key: &str, verdict: &mut Verdict) {
    if !syntax::is_qualified_name(key) {
        let message = format!("{} cannot be a key. Write it like team or example.com/team.", quoted(key));
        verdict.add(Rule::MetadataInvalid, field, message);
    }
}
