//! The cluster's name, its number of instances, and how it fails over.

use pgkeel_common::api::{Durability, FAILOVER_TIMEOUT_SECONDS, MAX_REPLICAS};
use pgkeel_common::names::{MAX_NAME_LENGTH, RESERVED_SUFFIXES};
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, syntax};

/// Why `name` cannot be a cluster's, suffixes aside.
pub(super) fn name_fault(name: &str) -> Option<String> {
    let fault = if name.len() > MAX_NAME_LENGTH {
        format!("has {} characters", name.chars().count())
    } else if !name.starts_with(|c: char| c.is_ascii_lowercase()) {
        "does not start with a lower-case letter".to_owned()
    } else if !syntax::is_dns_label(name) {
        "cannot be the name of a Service".to_owned()
    } else {
        return None;
    };
    Some(format!(
        "{} {fault}. Use at most {MAX_NAME_LENGTH} lower-case letters, digits and inner hyphens, starting with a letter.",
        quoted(name)
    ))
}

pub(super) fn name(&Subject { name, .. }: &Subject, verdict: &mut Verdict) {
    // With generateName, the name is chosen after mutation.
    if let Some(fault) = name_fault(name).filter(|_| !name.is_empty()) {
        verdict.add(Rule::NameInvalid, "metadata.name", fault);
    }
    if let Some(suffix) = RESERVED_SUFFIXES.iter().find(|suffix| name.ends_with(**suffix)) {
        let message = format!(
            "{} ends in {suffix}, which names a part of another cluster. Choose another ending.",
            quoted(name)
        );
        verdict.add(Rule::NameSuffix, "metadata.name", message);
    }
}

pub(super) fn replicas(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    if !(0..=MAX_REPLICAS).contains(&spec.replicas) {
        let message = format!(
            "{} is out of range. Use 1 to {MAX_REPLICAS} instances, or 0 to hibernate.",
            spec.replicas
        );
        verdict.add(Rule::ReplicasRange, "spec.replicas", message);
    }
    if spec.replicas == 1 && spec.durability() == Durability::Required {
        let message = "Required needs a standby, so with 1 instance no commit would ever return. \
                       Run 2 or more, or use Preferred.";
        verdict.add(Rule::RequiredAlone, "spec.durability", message);
    }
}

pub(super) fn failover(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    if let Some(seconds) = spec.failover.timeout_seconds.filter(|s| !FAILOVER_TIMEOUT_SECONDS.contains(s)) {
        let (shortest, longest) = FAILOVER_TIMEOUT_SECONDS.into_inner();
        let message = format!(
            "{seconds} is out of range. Use {shortest} to {longest}, or set failover.enabled to false."
        );
        verdict.add(Rule::FailoverTimeout, "spec.failover.timeoutSeconds", message);
    }
}
