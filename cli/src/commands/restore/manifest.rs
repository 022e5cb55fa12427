//! The PgCluster of a copy: what it takes from its source, and which archive it restores. Pure.

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::api::{BackupRef, Major, PgCluster, Restore};
use pgkeel_common::names::CLUSTER_LABEL;
use pgkeel_common::parameters::Catalogue;
use pgkeel_common::quantity::Quantity;
use pgkeel_common::time;
use pgkeel_planner::backup::history::BaseBackup;
use serde_json::{Value, json};

use super::Request;
use crate::commands::hibernation;
use crate::instance;

/// What a copy takes from its source's spec. Services and certificates stay behind, because they carry its name.
const INHERITED: [&str; 14] = [
    "image",
    "postgresVersion",
    "storage",
    "resources",
    "parameters",
    "hba",
    "durability",
    "failover",
    "roles",
    "databases",
    "secrets",
    "pod",
    "pooler",
    "backup",
];

/// The target time, unless the source's present archive is known to reach back to it. An earlier one may: a major
/// upgrade and a new repository each begin another.
pub(super) fn time_before_range(request: &Request, source: &PgCluster) -> Option<Timestamp> {
    let time = time::instant(request.target_time.as_ref()?).ok()?;
    let earliest = source.status.as_ref().and_then(|it| it.backup.as_ref()?.earliest_restore_time.as_ref());
    earliest.is_none_or(|earliest| time < earliest.0).then_some(time)
}

/// Or else the first after it, since an archive keeps backups whose PgBackups are gone.
pub(super) fn last_before(backups: impl Iterator<Item = BaseBackup>, time: Timestamp) -> Option<BaseBackup> {
    backups.min_by_key(|backup| (backup.ended >= time, backup.ended.duration_since(time).abs()))
}

pub(super) fn manifest(
    request: &Request,
    source: Option<&PgCluster>,
    base: Option<&BaseBackup>,
) -> Result<PgCluster> {
    let mut spec = match (source, base) {
        (Some(source), _) => inherited(source, &request.name)?,
        (None, Some(base)) => json!({"image": base.image, "storage": base.storage}),
        (None, None) => {
            let described = request.image.is_some() && request.size.is_some();
            ensure!(described, "the backup's cluster is gone, so give the new one's --image and --size");
            json!({})
        }
    };
    if let Some(base) = base
        && let Some(major) = base.major.and_then(|major| Major::new(major.try_into().ok()?))
        && source.is_none_or(|source| source.spec.major() != Some(major))
    {
        use_major(&mut spec, base, major);
    }
    if let Some(replicas) = request.replicas {
        spec["replicas"] = json!(replicas);
    }
    if let Some(image) = &request.image {
        spec["image"] = json!(image);
    }
    if let Some(size) = &request.size {
        spec["storage"]["size"] = json!(size);
    }
    if request.no_backup {
        spec["backup"] = Value::Null;
    }
    spec["bootstrap"] = json!({"restore": restore(request, source, base)?});
    Ok(PgCluster::new(&request.name, serde_json::from_value(spec)?))
}

/// The WAL after a plain backup is encrypted if its source has turned that on since.
pub(super) fn add_later_key(copy: &mut PgCluster, source: Option<&PgCluster>) {
    let today = source.and_then(|source| source.spec.backup.as_ref()?.repository.encryption.clone());
    if let Some(repository) = copy.spec.bootstrap.restore.as_mut().and_then(|it| it.repository.as_mut()) {
        repository.encryption = repository.encryption.take().or(today);
    }
}

/// A physical backup restores only into its own major, which refuses the settings that later ones added.
fn use_major(spec: &mut Value, base: &BaseBackup, major: Major) {
    spec["image"] = json!(base.image);
    spec["postgresVersion"] = json!(base.image.stated_major().is_none().then(|| major.get()));
    if let Some(parameters) = spec.get_mut("parameters").and_then(Value::as_object_mut) {
        parameters.retain(|name, _| name.contains('.') || Catalogue::of(major).get(name).is_some());
    }
}

fn restore(request: &Request, source: Option<&PgCluster>, base: Option<&BaseBackup>) -> Result<Restore> {
    let mut restore = Restore {
        backup_ref: request.backup.clone().map(|name| BackupRef { name }),
        target_time: request.target_time.clone(),
        target_lsn: request.target_lsn.clone(),
        target_name: request.target_name.clone(),
        ..Restore::default()
    };
    if let (None, Some(source)) = (&request.backup, source) {
        let (namespace, name) = (source.namespace().unwrap_or_default(), source.name_any());
        let repository =
            base.map(|base| &base.repository).or(source.spec.backup.as_ref().map(|it| &it.repository));
        let repository =
            repository.with_context(|| format!("--from: {name} has no spec.backup to restore from"))?;
        let archive = match time_before_range(request, source) {
            Some(time) => base.filter(|base| base.ended < time).map(|base| &base.archive),
            None => source.status.as_ref().and_then(|status| Some(&status.backup.as_ref()?.archive)),
        };
        restore.repository = Some(repository.clone());
        // With the short name, the agent looks in each archive that the cluster has had.
        restore.archive = Some(archive.cloned().unwrap_or(format!("{namespace}.{name}")));
    }
    Ok(restore)
}

fn inherited(source: &PgCluster, name: &str) -> Result<Value> {
    let mut spec = serde_json::to_value(&source.spec)?;
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|field, _| INHERITED.contains(&field.as_str()));
    }
    spec["replicas"] = json!(hibernation::replicas_when_awake(source).unwrap_or(1));
    // With autoGrow, the volumes may be larger than the spec says.
    let sizes = instance::all(source).iter().filter_map(|it| it.storage.as_ref()?.parse::<Quantity>().ok());
    if let Some(largest) =
        sizes.max().filter(|largest| source.spec.storage.size().is_ok_and(|size| size < *largest))
    {
        spec["storage"]["size"] = json!(largest.to_string());
    }
    for rules in ["/pod", "/pooler/pod"].iter().flat_map(|pod| {
        ["affinity/podAntiAffinity", "topologySpreadConstraints"].map(|it| format!("{pod}/{it}"))
    }) {
        if let Some(rules) = spec.pointer_mut(&rules) {
            retarget(rules, &source.name_any(), name);
        }
    }
    Ok(spec)
}

/// Rules that keep the source's pods apart are to keep the copy's apart, and not to keep it off the source's nodes.
fn retarget(value: &mut Value, from: &str, to: &str) {
    if value["key"] == CLUSTER_LABEL && value["values"] == json!([from]) {
        value["values"] = json!([to]);
    }
    if value[CLUSTER_LABEL] == from {
        value[CLUSTER_LABEL] = json!(to);
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|inner| retarget(inner, from, to)),
        Value::Array(items) => items.iter_mut().for_each(|inner| retarget(inner, from, to)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance::example;

    fn copy() -> Request {
        Request { name: "copy".to_owned(), ..Request::default() }
    }

    #[test]
    fn a_copy_of_a_plain_backup_gets_the_key_that_its_source_has_today() {
        let cluster = |mut spec: Value| {
            (spec["image"], spec["storage"]) = (json!("postgres:17"), json!({"size": "1Gi"}));
            PgCluster::new("shop", serde_json::from_value(spec).unwrap())
        };
        let encrypted = json!({"s3": {"bucket": "b"}, "encryption": {"keySecretRef": {"name": "key"}}});
        let mut copy = cluster(json!({"bootstrap": {"restore": {"repository": {"s3": {"bucket": "b"}}}}}));
        add_later_key(&mut copy, Some(&cluster(json!({"backup": {"repository": encrypted}}))));
        assert_eq!(json!(copy.spec)["bootstrap"]["restore"]["repository"], encrypted);
    }

    #[test]
    fn a_copy_is_like_its_source_but_for_what_carries_the_name() {
        let apart = |cluster: &str| {
            let term =
                json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {CLUSTER_LABEL: cluster}}});
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
        };
        let repository = json!({"volume": {"claimName": "backups"}});
        let source = example(json!({"spec": {"storage": {"size": "1Gi"}, "parameters": {"jit": false},
            "pod": apart("shop"), "backup": {"repository": repository}, "paused": true,
            "tls": {"serverSecretRef": {"name": "shop-cert"}}}}));
        let request = Request { target_name: Some("before".to_owned()), ..copy() };
        let expected = json!({"replicas": 3, "image": "postgres:17", "storage": {"size": "2Gi"},
            "parameters": {"jit": false}, "pod": apart("copy"), "backup": {"repository": repository},
            "bootstrap": {"restore": {"repository": repository, "archive": "prod.shop", "targetName": "before"}}});
        assert_eq!(json!(manifest(&request, Some(&source), None).unwrap().spec), expected);

        let throwaway = manifest(&Request { no_backup: true, ..request }, Some(&source), None).unwrap().spec;
        assert_eq!((throwaway.backup, json!(throwaway.bootstrap)), (None, expected["bootstrap"].clone()));
    }

    #[test]
    fn a_dump_that_outlived_its_cluster_needs_an_image_and_a_size() {
        let request = Request { backup: Some("nightly".to_owned()), ..copy() };
        assert!(manifest(&request, None, None).unwrap_err().to_string().contains("--image and --size"));
        let request =
            Request { image: Some("postgres:18".to_owned()), size: Some("5Gi".to_owned()), ..request };
        let spec = json!(manifest(&request, None, None).unwrap().spec);
        assert_eq!(spec["storage"]["size"], "5Gi");
        assert_eq!(spec["bootstrap"], json!({"restore": {"backupRef": {"name": "nightly"}}}));
    }

    fn base(major: u32, ended: &str) -> BaseBackup {
        BaseBackup {
            repository: serde_json::from_value(json!({"volume": {"claimName": "backups"}})).unwrap(),
            archive: format!("prod.shop.{major}"),
            image: serde_json::from_value(json!(format!("postgres:{major}"))).unwrap(),
            major: Some(major),
            storage: serde_json::from_value(json!({"size": "3Gi"})).unwrap(),
            ended: ended.parse().unwrap(),
        }
    }

    fn upgraded() -> PgCluster {
        example(json!({"spec": {"image": "postgres:18", "postgresVersion": 18,
            "parameters": {"jit": false, "io_method": "sync"},
            "backup": {"repository": {"volume": {"claimName": "backups"}}}},
            "status": {"backup": {"archive": "prod.shop.18", "earliestRestoreTime": "2026-03-01T00:01:00Z"}}}))
    }

    #[test]
    fn a_time_before_an_upgrade_gets_the_archive_the_image_and_the_settings_of_the_old_major() {
        let spec_at = |time: &str| {
            let (request, source) = (Request { target_time: Some(time.to_owned()), ..copy() }, upgraded());
            let all = [base(17, "2026-02-01T00:00:00Z"), base(18, "2026-03-01T00:00:00Z")];
            let base =
                time_before_range(&request, &source).and_then(|time| last_before(all.into_iter(), time));
            let spec = json!(manifest(&request, Some(&source), base.as_ref()).unwrap().spec);
            json!([
                spec["bootstrap"]["restore"]["archive"],
                spec["image"],
                spec["postgresVersion"],
                spec["parameters"]
            ])
        };
        assert_eq!(
            spec_at("2026-02-28T23:00:00Z"),
            json!(["prod.shop.17", "postgres:17", null, {"jit": false}])
        );
        assert_eq!(
            spec_at("2026-01-15T00:00:00Z"),
            json!(["prod.shop", "postgres:17", null, {"jit": false}])
        );
        // The time that undoes a restore in place may be the second of the next archive's first backup.
        assert_eq!(spec_at("2026-03-01T00:00:00Z")[0], "prod.shop.17");
        let today = json!(["prod.shop.18", "postgres:18", 18, {"jit": false, "io_method": "sync"}]);
        assert_eq!(spec_at("2026-03-02T00:00:00Z"), today);
    }

    #[test]
    fn a_named_backup_brings_its_own_major_even_if_its_cluster_is_gone() {
        let (request, old) =
            (Request { backup: Some("old".to_owned()), ..copy() }, base(17, "2026-02-01T00:00:00Z"));
        for source in [Some(upgraded()), None] {
            assert_eq!(manifest(&request, source.as_ref(), Some(&old)).unwrap().spec.image, old.image);
        }
    }

    #[test]
    fn a_source_without_backups_is_refused() {
        let refusal = manifest(&copy(), Some(&example(json!({}))), None).unwrap_err();
        assert_eq!(refusal.to_string(), "--from: shop has no spec.backup to restore from");
    }
}
