//! Every pod passes the `restricted` Pod Security level, so that the right to create a PgCluster is not a
//! way onto a node.

use k8s_openapi::api::core::v1::SecurityContext;
use pgkeel_common::text::quoted;
use serde_json::{Value, json};

use crate::validate::{Rule, Subject, Verdict};

const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

pub fn security(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    if let Some(context) = &spec.pod.security_context {
        let field = "spec.pod.securityContext";
        shared_fields(field, &serde_json::to_value(context).unwrap_or_default(), verdict);
        for (index, sysctl) in context.sysctls.iter().flatten().enumerate() {
            if !SAFE_SYSCTLS.contains(&sysctl.name.as_str()) {
                not_restricted(format!("{field}.sysctls[{index}].name"), &quoted(&sysctl.name), verdict);
            }
        }
        let policy = context.fs_group_change_policy.as_deref();
        verdict.one_of(
            Rule::SecurityInvalid,
            format!("{field}.fsGroupChangePolicy"),
            policy,
            &["OnRootMismatch", "Always"],
        );
    }
    if let Some(context) = &spec.pod.container_security_context {
        container("spec.pod.containerSecurityContext", context, verdict);
    }
    for (index, sidecar) in spec.pod.sidecars.iter().enumerate() {
        let field = format!("spec.pod.sidecars[{index}]");
        if let Some(context) = &sidecar.security_context {
            container(&format!("{field}.securityContext"), context, verdict);
        }
        for (index, port) in sidecar.ports.iter().flatten().enumerate() {
            if let Some(number) = port.host_port.filter(|number| *number != 0) {
                not_restricted(format!("{field}.ports[{index}].hostPort"), &number.to_string(), verdict);
            }
        }
    }
}

fn not_restricted(field: String, value: &str, verdict: &mut Verdict) {
    let message = format!("{value} is not allowed at the restricted Pod Security level. Remove it.");
    verdict.add(Rule::NotRestricted, field, message);
}

fn container(field: &str, context: &SecurityContext, verdict: &mut Verdict) {
    shared_fields(field, &serde_json::to_value(context).unwrap_or_default(), verdict);
    let added = context.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
    for (index, name) in added.enumerate().filter(|(_, name)| *name != "NET_BIND_SERVICE") {
        not_restricted(format!("{field}.capabilities.add[{index}]"), &quoted(name), verdict);
    }
    if let Some(dropped) = context.capabilities.as_ref().and_then(|capabilities| capabilities.drop.as_ref())
        && !dropped.iter().any(|name| name == "ALL")
    {
        let message =
            "lacks ALL, which the restricted Pod Security level asks for. Add it, or remove the list.";
        verdict.add(Rule::NotRestricted, format!("{field}.capabilities.drop"), message);
    }
}

/// A pod's and a container's security context spell these alike, where they have them.
fn shared_fields(field: &str, context: &Value, verdict: &mut Verdict) {
    for id in ["runAsUser", "runAsGroup", "fsGroup"] {
        match context[id].as_i64() {
            Some(0) if id == "runAsUser" => {
                let message = "0 is root, which neither PostgreSQL nor the restricted Pod Security level allows. Use another uid.";
                verdict.add(Rule::NotRestricted, format!("{field}.{id}"), message);
            }
            Some(number) if !(0..=i32::MAX.into()).contains(&number) => {
                let message = format!("{number} is out of range. Use 1 to {}.", i32::MAX);
                verdict.add(Rule::SecurityInvalid, format!("{field}.{id}"), message);
            }
            _ => {}
        }
    }
    let profiles = json!(["RuntimeDefault", "Localhost"]);
    for (path, allowed) in [
        ("runAsNonRoot", json!([true])),
        ("privileged", json!([false])),
        ("allowPrivilegeEscalation", json!([false])),
        ("procMount", json!(["Default"])),
        ("seccompProfile.type", profiles.clone()),
        ("appArmorProfile.type", profiles),
        (
            "seLinuxOptions.type",
            json!(["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"]),
        ),
        ("seLinuxOptions.user", json!([""])),
        ("seLinuxOptions.role", json!([""])),
        ("windowsOptions.hostProcess", json!([false])),
    ] {
        let value = path.split('.').fold(context, |value, key| &value[key]);
        if !value.is_null() && !allowed.as_array().is_some_and(|allowed| allowed.contains(value)) {
            not_restricted(
                format!("{field}.{path}"),
                &value.as_str().map_or(value.to_string(), quoted),
                verdict,
            );
        }
    }
}
