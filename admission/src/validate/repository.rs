//! Where backups are kept, or restored from.

use itertools::Itertools;
use pgkeel_common::api::{Addressing, AzureRepository, GcsRepository, S3Repository};
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, cluster_of_pvc};

pub(super) fn each(subject: &Subject, verdict: &mut Verdict) {
    for (field, repository) in subject.spec.repositories() {
        match (&repository.s3, &repository.azure, &repository.gcs, repository.pvc()) {
            (Some(it), None, None, None) => s3(&mut Store { field: format!("{field}.s3"), verdict }, it),
            (None, Some(it), None, None) => {
                azure(&mut Store { field: format!("{field}.azure"), verdict }, it)
            }
            (None, None, Some(it), None) => gcs(&mut Store { field: format!("{field}.gcs"), verdict }, it),
            (None, None, None, Some(name)) => {
                pvc(subject, format!("{field}.volume.claimName"), name, verdict)
            }
            (s3, azure, gcs, pvc) => {
                let given = [s3.is_some(), azure.is_some(), gcs.is_some(), pvc.is_some()];
                let stores = ["s3", "azure", "gcs", "volume"].into_iter().zip(given);
                let has = stores.filter_map(|(store, is_given)| is_given.then_some(store)).join(" and ");
                let has = if has.is_empty() { "no store" } else { &has };
                let message = format!("has {has}. Give exactly one of s3, azure, gcs and volume.");
                verdict.add(Rule::RepositoryKind, field, message);
            }
        }
    }
}

struct Store<'a> {
    field: String,
    verdict: &'a mut Verdict,
}

impl Store<'_> {
    fn check(&mut self, part: &str, value: Option<&str>, fault: impl Fn(&str) -> Option<&'static str>) {
        if let Some((value, fault)) = value.and_then(|value| Some((value, fault(value)?))) {
            let message = format!("{} {fault}", shown(value));
            self.verdict.add(Rule::RepositoryInvalid, format!("{}.{part}", self.field), message);
        }
    }
}

fn s3(store: &mut Store, s3: &S3Repository) {
    let is_hosted = s3.addressing == Some(Addressing::VirtualHosted);
    store.check("bucket", Some(&s3.bucket), bucket_fault);
    store.check("prefix", s3.prefix.as_deref(), prefix_fault);
    store.check("endpoint", s3.endpoint.as_deref(), |url| {
        let fault =
            "is an IP address, and VirtualHosted needs a DNS name to put the bucket before. Use Path.";
        endpoint_fault(url).or_else(|| (is_hosted && has_ip_address(url)).then_some(fault))
    });
    store.check("region", s3.region.as_deref(), |region| {
        (!is_plain(region, "-_")).then_some("is not a region. Write it like eu-west-1.")
    });
}

fn azure(store: &mut Store, azure: &AzureRepository) {
    let is_name = |name: &str, inner, longest| {
        is_plain(name, inner) && name.len() <= longest && name == name.to_ascii_lowercase()
    };
    store.check("account", Some(&azure.account), |name| {
        let fault =
            "cannot be a storage account's name. Give only that: up to 24 lower-case letters and digits.";
        (!is_name(name, "", 24)).then_some(fault)
    });
    store.check("container", Some(&azure.container), |name| {
        let fault = "cannot be a container's name. Use up to 63 lower-case letters, digits and hyphens, and give \
                     a path as prefix.";
        (!is_name(name, "-", 63)).then_some(fault)
    });
    store.check("prefix", azure.prefix.as_deref(), prefix_fault);
    store.check("endpoint", azure.endpoint.as_deref().filter(|url| !url.is_empty()), endpoint_fault);
}

fn gcs(store: &mut Store, gcs: &GcsRepository) {
    store.check("bucket", Some(&gcs.bucket), bucket_fault);
    store.check("prefix", gcs.prefix.as_deref(), prefix_fault);
    store.check("endpoint", gcs.endpoint.as_deref().filter(|url| !url.is_empty()), endpoint_fault);
}

fn has_ip_address(url: &str) -> bool {
    let host = url.split(['/', ':']).nth(3).unwrap_or_default();
    host.starts_with('[') || host.parse::<std::net::Ipv4Addr>().is_ok()
}

/// A refusal can end up in a status, so it leaves out the parts of a URL that may hold a key.
fn shown(value: &str) -> String {
    match (value.rsplit_once('@'), value.split_once('?')) {
        // Azure's connection string.
        _ if value.contains(';') => quoted("..."),
        (None, None) => quoted(value),
        (Some((_, host)), None) => quoted(&format!("...@{host}")),
        (None, Some((address, _))) => quoted(&format!("{address}?...")),
        (Some(_), Some(_)) => quoted("..."),
    }
}

/// Letters and digits, and after the first of them also `inner`.
pub(super) fn is_plain(text: &str, inner: &str) -> bool {
    text.len() <= 255
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(c))
}

/// Whether this names something within a directory, and in one way only.
pub(super) fn is_inner_path(path: &str) -> bool {
    path.len() <= 512
        && !path.contains(|c: char| c.is_control() || c == '\\')
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Other servers allow more than Amazon does.
fn bucket_fault(name: &str) -> Option<&'static str> {
    if name.contains('/') {
        return Some("is a URL or a path. Give only the bucket's name, and the rest as prefix and endpoint.");
    }
    (!is_plain(name, "-._")).then_some("cannot be a bucket's name. Use letters, digits, hyphens and dots.")
}

fn prefix_fault(prefix: &str) -> Option<&'static str> {
    let inner = prefix.strip_prefix('/').unwrap_or(prefix);
    (!inner.is_empty() && !is_inner_path(inner.strip_suffix('/').unwrap_or(inner))).then_some(
        "is not a plain folder in the bucket. Write it like backups/prod, with no \"..\" or \"//\".",
    )
}

fn endpoint_fault(url: &str) -> Option<&'static str> {
    if url.contains(['@', '?', ';']) {
        return Some(
            "holds credentials or a query. Give only the server's URL, and use credentialsSecretRef.",
        );
    } else if url.starts_with("s3://") {
        return Some(
            "names a bucket, not a server. Use bucket and prefix, and leave endpoint out for Amazon.",
        );
    }
    let address = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    (!address.is_some_and(is_address))
        .then_some("is not a server's URL. Write it like https://s3.example.com.")
}

/// A host, with or without a port and a path.
fn is_address(address: &str) -> bool {
    let (server, path) = address.split_once('/').unwrap_or((address, ""));
    let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "443"));
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    bracketed.map_or(is_plain(host, "-._"), |ip| ip.parse::<std::net::Ipv6Addr>().is_ok())
        && is_plain(port, "")
        && port.parse::<u16>().is_ok_and(|port| port > 0)
        && path.split_terminator('/').all(|part| is_plain(part, "-._~"))
}

fn pvc(
    &Subject { name: cluster, spec, context, .. }: &Subject,
    field: String,
    name: &str,
    verdict: &mut Verdict,
) {
    if !verdict.object_name(&field, name) {
        return;
    }
    let mut extra = spec.pod.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    let found = context.pvcs.iter().find(|pvc| pvc.metadata.name.as_deref() == Some(name));
    let modes = found.and_then(|pvc| pvc.spec.as_ref()?.access_modes.as_ref());
    let (rule, message) = if cluster_of_pvc(name) == Some(cluster) {
        (Rule::RepositoryInvalid, format!("{name} holds an instance's data. Use a PVC of its own."))
    } else if extra.any(|pvc| pvc.claim_name == name) {
        let message = "is in spec.pod.volumes too, and a pod cannot have a PVC twice. Remove it there.";
        (Rule::RepositoryInvalid, format!("{name} {message}"))
    } else if found.is_none() && context.has_every_pvc {
        (Rule::ClaimMissing, format!("PVC {name} does not exist. What needs it waits until it does."))
    } else if let Some(modes) =
        modes.filter(|modes| spec.replicas > 1 && modes.iter().all(|it| it.contains("Once")))
    {
        let message = format!(
            "PVC {name} is {}, and each of the {} instances mounts it, so those on other nodes cannot start. \
             Use a ReadWriteMany PVC, or S3.",
            modes.join(" and "),
            spec.replicas
        );
        (Rule::ClaimNotShared, message)
    } else {
        return;
    };
    verdict.add(rule, field, message);
}
