//! The Services, and the server's certificate.

use super::{Rule, Subject, Verdict, pod};

pub(super) fn services(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let all = &spec.services;
    for (name, service) in [("primary", &all.primary), ("replica", &all.replica), ("pooler", &all.pooler)] {
        if !(1..=65_535).contains(&service.port()) {
            let message = format!("{} is not a port. Use 1 to 65535.", service.port());
            verdict.add(Rule::ServicePort, format!("spec.services.{name}.port"), message);
        }
        pod::annotations(&format!("spec.services.{name}.annotations"), &service.annotations, verdict);
    }
}

pub(super) fn tls(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    if spec.tls.ca_secret_ref.is_some() && spec.tls.server_secret_ref.is_none() {
        let message =
            "is the root of a certificate that is not given. Set spec.tls.serverSecretRef too, or remove it.";
        verdict.add(Rule::TlsIncomplete, "spec.tls.caSecretRef", message);
    }
}
