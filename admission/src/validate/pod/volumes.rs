//! More volumes, and where containers mount them.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::VolumeMount;
use pgkeel_common::agent::pod::{BINARY_DIR, DATA_DIR, REPOSITORY_DIR, RESTORE_DIR, RUN_DIR};
use pgkeel_common::names::DATA_VOLUME;
use pgkeel_common::text::quoted;

use super::set_fields;
use crate::validate::{Rule, Subject, Verdict, syntax};

/// In the stock images, /var/run is a link to /run.
const RESERVED_PATHS: [&str; 7] =
    [DATA_DIR, BINARY_DIR, REPOSITORY_DIR, RESTORE_DIR, RUN_DIR, "/run/postgresql", "/dev/shm"];

/// What the `restricted` Pod Security level allows.
const RESTRICTED_SOURCES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

fn is_ours(volume: &str) -> bool {
    volume == DATA_VOLUME || volume.starts_with("pgkeel-")
}

pub fn volumes(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    for (index, volume) in spec.pod.volumes.iter().enumerate() {
        let (field, name) = (format!("spec.pod.volumes[{index}]"), quoted(&volume.name));
        if is_ours(&volume.name) {
            let message = format!("{name} is reserved for pgkeel's volumes. Choose another name.");
            verdict.add(Rule::VolumeReserved, format!("{field}.name"), message);
        } else if !syntax::is_dns_label(&volume.name) {
            let message = format!("{name} cannot be a volume's name. {}", syntax::DNS_LABEL);
            verdict.add(Rule::VolumeInvalid, format!("{field}.name"), message);
        }
        let mut sources = set_fields(volume);
        sources.retain(|source| source != "name");
        if sources.len() > 1 {
            let message = format!("{name} has the sources {}. Keep one.", sources.join(" and "));
            verdict.add(Rule::VolumeInvalid, &field, message);
        }
        for source in sources.iter().filter(|source| !RESTRICTED_SOURCES.contains(&source.as_str())) {
            let message = "is not allowed at the restricted Pod Security level. Reach it through a persistentVolumeClaim.";
            verdict.add(Rule::NotRestricted, format!("{field}.{source}"), message);
        }
        if let Some(config_map) = &volume.config_map {
            verdict.object_name(format!("{field}.configMap.name"), &config_map.name);
        }
        if let Some(pvc) = &volume.persistent_volume_claim {
            verdict.object_name(format!("{field}.persistentVolumeClaim.claimName"), &pvc.claim_name);
        }
    }
    verdict.unique("spec.pod.volumes", "name", spec.pod.volumes.iter().map(|volume| &volume.name));
}

pub fn mounts(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let mut volumes: HashSet<_> = spec.pod.volumes.iter().map(|volume| volume.name.as_str()).collect();
    for (index, mount) in spec.pod.volume_mounts.iter().enumerate() {
        let field = format!("spec.pod.volumeMounts[{index}]");
        if let Some(path) = RESERVED_PATHS.iter().find(|path| overlap(path, &mount.mount_path)) {
            let message = format!(
                "{} overlaps {path}, which pgkeel mounts. Choose another path.",
                quoted(&mount.mount_path)
            );
            verdict.add(Rule::MountReserved, format!("{field}.mountPath"), message);
        }
        if is_ours(&mount.name) {
            let message =
                format!("{} is a volume that pgkeel mounts itself. Remove this mount.", quoted(&mount.name));
            verdict.add(Rule::MountReserved, format!("{field}.name"), message);
        }
    }
    mount_list("spec.pod.volumeMounts", &spec.pod.volume_mounts, &volumes, verdict);

    // A sidecar may read the data's files, and use PostgreSQL's socket.
    volumes.extend([DATA_VOLUME, "pgkeel-run"]);
    for (index, sidecar) in spec.pod.sidecars.iter().enumerate() {
        let mounts = sidecar.volume_mounts.as_deref().unwrap_or_default();
        mount_list(&format!("spec.pod.sidecars[{index}].volumeMounts"), mounts, &volumes, verdict);
    }
}

fn mount_list(list: &str, mounts: &[VolumeMount], volumes: &HashSet<&str>, verdict: &mut Verdict) {
    for (index, mount) in mounts.iter().enumerate() {
        let mut refuse =
            |part, message| verdict.add(Rule::MountInvalid, format!("{list}[{index}].{part}"), message);
        if !volumes.contains(mount.name.as_str()) {
            refuse(
                "name",
                format!("{} is not a volume of the pod. Add it to spec.pod.volumes.", quoted(&mount.name)),
            );
        }
        let climbs = |path: &str| path.split('/').any(|part| part == "..");
        if !mount.mount_path.starts_with('/') || climbs(&mount.mount_path) {
            refuse(
                "mountPath",
                format!(
                    "{} is not a plain absolute path. Write it like /etc/extra.",
                    quoted(&mount.mount_path)
                ),
            );
        }
        if let Some(path) = mount.sub_path.as_deref().filter(|path| path.starts_with('/') || climbs(path)) {
            refuse(
                "subPath",
                format!("{} leads out of the volume. Use a relative path without \"..\".", quoted(path)),
            );
        }
    }
    verdict.unique(list, "mountPath", mounts.iter().map(|mount| &mount.mount_path));
}

/// Whether one absolute path is the other, or lies within it.
fn overlap(a: &str, b: &str) -> bool {
    fn parts(path: &str) -> impl Iterator<Item = &str> {
        path.split('/').filter(|part| !part.is_empty() && *part != ".")
    }
    b.starts_with('/') && parts(a).zip(parts(b)).all(|(a, b)| a == b)
}
