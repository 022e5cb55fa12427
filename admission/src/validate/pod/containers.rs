//! The environment of the `postgres` container, and the containers beside it.

use k8s_openapi::api::core::v1::{Container, EnvVar};
use pgkeel_common::agent::pod::{CONTAINER, PEER_PORT, POSTGRES_PORT, PROBE_PORT};
use pgkeel_common::text::quoted;

use super::set_fields;
use crate::validate::{Rule, Subject, Verdict, syntax};

pub fn env(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    for (index, EnvVar { name, .. }) in spec.pod.env.iter().enumerate() {
        if ["PGDATA", "PGHOST", "PGPORT", "PGUSER"].contains(&name.as_str()) || name.starts_with("PGKEEL_") {
            let message = format!("{} is set by pgkeel. Remove it.", quoted(name));
            verdict.add(Rule::EnvReserved, format!("spec.pod.env[{index}].name"), message);
        }
    }
    variables("spec.pod.env", &spec.pod.env, verdict);
}

fn variables(list: &str, env: &[EnvVar], verdict: &mut Verdict) {
    for (index, variable) in env.iter().enumerate() {
        let mut refuse = |field, message: String| {
            verdict.add(Rule::EnvInvalid, format!("{list}[{index}].{field}"), message)
        };
        let name = quoted(&variable.name);
        if variable.name.is_empty() || !variable.name.bytes().all(|b| (b' '..=b'~').contains(&b) && b != b'=')
        {
            refuse("name", format!("{name} cannot be a variable's name. Use printable ASCII other than =."));
        }
        let Some(source) = &variable.value_from else { continue };
        let sources =
            set_fields(source).len() + usize::from(variable.value.as_ref().is_some_and(|v| !v.is_empty()));
        if sources != 1 || set_fields(source).is_empty() {
            refuse(
                "valueFrom",
                format!("{name} needs exactly one source. Give value, or one field of valueFrom."),
            );
        }
    }
    verdict.unique(list, "name", env.iter().map(|variable| &variable.name));
}

pub fn sidecars(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let sidecars = &spec.pod.sidecars;
    for (index, sidecar) in sidecars.iter().enumerate() {
        let field = format!("spec.pod.sidecars[{index}]");
        identity(&field, sidecar, verdict);
        ports(&field, sidecar, verdict);
        probes(&field, sidecar, verdict);
        variables(&format!("{field}.env"), sidecar.env.as_deref().unwrap_or_default(), verdict);
    }
    verdict.unique("spec.pod.sidecars", "name", sidecars.iter().map(|sidecar| &sidecar.name));
}

fn identity(field: &str, sidecar: &Container, verdict: &mut Verdict) {
    let name = quoted(&sidecar.name);
    if sidecar.name == CONTAINER || sidecar.name.starts_with("pgkeel-") {
        let message = format!("{name} is reserved for pgkeel's containers. Choose another name.");
        verdict.add(Rule::SidecarReserved, format!("{field}.name"), message);
    }
    let mut refuse = |part, message| verdict.add(Rule::SidecarInvalid, format!("{field}.{part}"), message);
    if !syntax::is_dns_label(&sidecar.name) {
        refuse("name", format!("{name} cannot be a container's name. {}", syntax::DNS_LABEL));
    }
    let image = pgkeel_common::api::Image(sidecar.image.clone().unwrap_or_default());
    if !image.is_well_formed() {
        refuse(
            "image",
            format!("{} is not an image reference. Name the image that {name} runs.", quoted(image.as_str())),
        );
    }
    if sidecar.restart_policy.is_some() {
        refuse(
            "restartPolicy",
            format!("is only for init containers, and {name} is an ordinary one. Remove it."),
        );
    }
    for (part, value, allowed) in [
        ("imagePullPolicy", &sidecar.image_pull_policy, &["", "Always", "IfNotPresent", "Never"][..]),
        (
            "terminationMessagePolicy",
            &sidecar.termination_message_policy,
            &["", "File", "FallbackToLogsOnError"],
        ),
    ] {
        verdict.one_of(Rule::SidecarInvalid, format!("{field}.{part}"), value.as_deref(), allowed);
    }
}

fn ports(field: &str, sidecar: &Container, verdict: &mut Verdict) {
    let list = format!("{field}.ports");
    for (index, port) in sidecar.ports.iter().flatten().enumerate() {
        let (field, number) = (format!("{list}[{index}]"), port.container_port);
        if [POSTGRES_PORT, PROBE_PORT, PEER_PORT].map(i32::from).contains(&number) {
            let message = format!("{number} is taken by PostgreSQL or its agent. Choose another port.");
            verdict.add(Rule::PortReserved, format!("{field}.containerPort"), message);
        } else {
            verdict.in_range(Rule::SidecarInvalid, &format!("{field}.containerPort"), number, 1..=65535);
        }
        let is_name = |name: &str| {
            name.len() <= 15
                && syntax::is_dns_label(name)
                && !name.contains("--")
                && name.contains(char::is_alphabetic)
        };
        if let Some(name) = port.name.as_deref().filter(|name| !name.is_empty() && !is_name(name)) {
            let message = format!(
                "{} cannot be a port's name. Use at most 15 lower-case letters, digits and inner hyphens.",
                quoted(name)
            );
            verdict.add(Rule::SidecarInvalid, format!("{field}.name"), message);
        }
        verdict.one_of(
            Rule::SidecarInvalid,
            format!("{field}.protocol"),
            port.protocol.as_deref(),
            &["", "TCP", "UDP", "SCTP"],
        );
    }
}

fn probes(field: &str, sidecar: &Container, verdict: &mut Verdict) {
    let probes = [
        ("livenessProbe", &sidecar.liveness_probe),
        ("readinessProbe", &sidecar.readiness_probe),
        ("startupProbe", &sidecar.startup_probe),
    ];
    for (name, probe) in probes {
        let Some(probe) = probe else { continue };
        let handlers = [
            probe.exec.is_some(),
            probe.http_get.is_some(),
            probe.tcp_socket.is_some(),
            probe.grpc.is_some(),
        ];
        let count = handlers.into_iter().filter(|given| *given).count();
        if count != 1 {
            let message =
                format!("has {count} handlers. Give exactly one of exec, httpGet, tcpSocket and grpc.");
            verdict.add(Rule::SidecarInvalid, format!("{field}.{name}"), message);
        }
    }
}
