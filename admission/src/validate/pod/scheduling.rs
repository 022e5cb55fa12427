//! Where the pods may run.

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelectorTerm, PodAffinityTerm, Toleration, TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use pgkeel_common::text::quoted;

use super::metadata;
use crate::validate::Rule::SchedulingInvalid;
use crate::validate::{Rule, Subject, Verdict};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub fn scheduling(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let pod = &spec.pod;
    metadata::labels("spec.pod.nodeSelector", &pod.node_selector, verdict);
    if let Some(name) = pod.priority_class_name.as_deref().filter(|name| !name.is_empty()) {
        verdict.object_name("spec.pod.priorityClassName", name);
    }
    for (index, item) in pod.tolerations.iter().enumerate() {
        toleration(&format!("spec.pod.tolerations[{index}]"), item, verdict);
    }
    for (index, item) in pod.topology_spread_constraints.iter().flatten().enumerate() {
        spread(&format!("spec.pod.topologySpreadConstraints[{index}]"), item, verdict);
    }
    if let Some(affinity) = &pod.affinity {
        node_affinity(affinity, verdict);
        pod_affinity(affinity, verdict);
    }
}

fn toleration(field: &str, toleration: &Toleration, verdict: &mut Verdict) {
    let [key, operator, value, effect] =
        [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
            .map(|text| text.as_deref().unwrap_or_default());
    verdict.one_of(SchedulingInvalid, format!("{field}.operator"), Some(operator), &["", "Equal", "Exists"]);
    let effects = ["", "NoSchedule", "PreferNoSchedule", "NoExecute"];
    verdict.one_of(SchedulingInvalid, format!("{field}.effect"), Some(effect), &effects);
    if !key.is_empty() {
        metadata::key(format!("{field}.key"), key, verdict);
    } else if operator != "Exists" {
        let message = "is empty. Name a taint, or use the operator Exists to tolerate all.";
        verdict.add(SchedulingInvalid, format!("{field}.key"), message);
    }
    if operator == "Exists" && !value.is_empty() {
        let message = format!("{} cannot go with Exists. Remove it, or use Equal.", quoted(value));
        verdict.add(SchedulingInvalid, format!("{field}.value"), message);
    }
    if toleration.toleration_seconds.is_some() && effect != "NoExecute" {
        let message = "goes only with the effect NoExecute. Remove it.";
        verdict.add(SchedulingInvalid, format!("{field}.tolerationSeconds"), message);
    }
}

fn spread(field: &str, constraint: &TopologySpreadConstraint, verdict: &mut Verdict) {
    if constraint.max_skew < 1 {
        let message = format!("{} is too small. Use 1 or more.", constraint.max_skew);
        verdict.add(SchedulingInvalid, format!("{field}.maxSkew"), message);
    }
    metadata::key(format!("{field}.topologyKey"), &constraint.topology_key, verdict);
    let action = Some(constraint.when_unsatisfiable.as_str());
    verdict.one_of(
        SchedulingInvalid,
        format!("{field}.whenUnsatisfiable"),
        action,
        &["DoNotSchedule", "ScheduleAnyway"],
    );
    selector(
        SchedulingInvalid,
        &format!("{field}.labelSelector"),
        constraint.label_selector.as_ref(),
        verdict,
    );
}

fn node_affinity(affinity: &Affinity, verdict: &mut Verdict) {
    let Some(node) = &affinity.node_affinity else { return };
    let field = "spec.pod.affinity.nodeAffinity";
    if let Some(required) = &node.required_during_scheduling_ignored_during_execution {
        let list = format!("{field}.{REQUIRED}.nodeSelectorTerms");
        if required.node_selector_terms.is_empty() {
            verdict.add(SchedulingInvalid, &list, "is empty, so no node matches. Add a term.");
        }
        for (index, term) in required.node_selector_terms.iter().enumerate() {
            node_term(&format!("{list}[{index}]"), term, verdict);
        }
    }
    for (index, item) in
        node.preferred_during_scheduling_ignored_during_execution.iter().flatten().enumerate()
    {
        let field = format!("{field}.{PREFERRED}[{index}]");
        verdict.in_range(SchedulingInvalid, &format!("{field}.weight"), item.weight, 1..=100);
        node_term(&format!("{field}.preference"), &item.preference, verdict);
    }
}

fn pod_affinity(affinity: &Affinity, verdict: &mut Verdict) {
    let near = affinity.pod_affinity.iter().map(|a| {
        let required = &a.required_during_scheduling_ignored_during_execution;
        ("podAffinity", required, &a.preferred_during_scheduling_ignored_during_execution)
    });
    let far = affinity.pod_anti_affinity.iter().map(|a| {
        let required = &a.required_during_scheduling_ignored_during_execution;
        ("podAntiAffinity", required, &a.preferred_during_scheduling_ignored_during_execution)
    });
    for (kind, required, preferred) in near.chain(far) {
        for (index, term) in required.iter().flatten().enumerate() {
            pod_term(&format!("spec.pod.affinity.{kind}.{REQUIRED}[{index}]"), term, verdict);
        }
        for (index, item) in preferred.iter().flatten().enumerate() {
            let field = format!("spec.pod.affinity.{kind}.{PREFERRED}[{index}]");
            verdict.in_range(SchedulingInvalid, &format!("{field}.weight"), item.weight, 1..=100);
            pod_term(&format!("{field}.podAffinityTerm"), &item.pod_affinity_term, verdict);
        }
    }
}

fn node_term(field: &str, term: &NodeSelectorTerm, verdict: &mut Verdict) {
    for (index, item) in term.match_expressions.iter().flatten().enumerate() {
        let field = format!("{field}.matchExpressions[{index}]");
        verdict.one_of(SchedulingInvalid, format!("{field}.operator"), Some(&item.operator), &OPERATORS);
        let values = item.values.as_ref().map_or(0, Vec::len);
        expression(SchedulingInvalid, &field, &item.key, &item.operator, values, verdict);
    }
}

fn pod_term(field: &str, term: &PodAffinityTerm, verdict: &mut Verdict) {
    metadata::key(format!("{field}.topologyKey"), &term.topology_key, verdict);
    selector(SchedulingInvalid, &format!("{field}.labelSelector"), term.label_selector.as_ref(), verdict);
    selector(
        SchedulingInvalid,
        &format!("{field}.namespaceSelector"),
        term.namespace_selector.as_ref(),
        verdict,
    );
}

pub fn selector(rule: Rule, field: &str, selector: Option<&LabelSelector>, verdict: &mut Verdict) {
    let Some(selector) = selector else { return };
    if let Some(labels) = &selector.match_labels {
        metadata::labels(&format!("{field}.matchLabels"), labels, verdict);
    }
    for (index, item) in selector.match_expressions.iter().flatten().enumerate() {
        let field = format!("{field}.matchExpressions[{index}]");
        verdict.one_of(rule, format!("{field}.operator"), Some(&item.operator), &OPERATORS[..4]);
        let values = item.values.as_deref().unwrap_or_default();
        expression(rule, &field, &item.key, &item.operator, values.len(), verdict);
        for (index, value) in values.iter().enumerate() {
            metadata::label_value(format!("{field}.values[{index}]"), value, verdict);
        }
    }
}

fn expression(rule: Rule, field: &str, key: &str, operator: &str, values: usize, verdict: &mut Verdict) {
    metadata::key(format!("{field}.key"), key, verdict);
    let needed = match operator {
        "In" | "NotIn" if values == 0 => "at least one",
        "Exists" | "DoesNotExist" if values != 0 => "none",
        "Gt" | "Lt" if values != 1 => "exactly one",
        _ => return,
    };
    let message = format!("has {values} items. With {operator}, give {needed}.");
    verdict.add(rule, format!("{field}.values"), message);
}
