//! What a copy in another namespace must leave behind, and the Secrets that it takes along.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pgkeel_common::api::{PgBackup, PgCluster, PgClusterSpec, Repository};
use pgkeel_planner::backup;
use serde_json::{Value, json};

use crate::connection::{Connection, post_params};
use crate::terminal;

/// The fields with which pod settings refer to another object of their namespace.
const REFERENCES: [&str; 8] = [
    "secretKeyRef",
    "configMapKeyRef",
    "secretRef",
    "configMapRef",
    "secret",
    "configMap",
    "persistentVolumeClaim",
    "imagePullSecrets",
];

/// Takes out of `spec` what only its source's namespace has. Returns warnings.
pub fn detach(spec: &mut PgClusterSpec, named: Option<&PgBackup>) -> Result<Vec<String>> {
    let restore = spec.bootstrap.restore.as_mut().context("the copy has nothing to restore")?;
    if let Some(named) = named {
        let stored = backup::stored(named);
        let stored = stored.map_err(|fault| anyhow::anyhow!("--backup: {} {fault}", named.name_any()))?;
        (restore.backup_ref, restore.repository) = (None, Some(stored.repository));
        (restore.archive, restore.backup) = (Some(stored.archive), Some(stored.id));
    }
    if let Some(pvc) = restore.repository.as_ref().and_then(Repository::pvc) {
        bail!(
            "--to-namespace: the backups are on the PVC {pvc}, which no pod of another namespace can mount. \
             Restore in this namespace, or keep backups in an object store"
        );
    }
    let mut warnings = Vec::new();
    if spec.backup.take_if(|settings| settings.repository.pvc().is_some()).is_some() {
        warnings.push("The copy has no spec.backup, because its source's repository is a PVC.".to_owned());
    }
    for role in &mut spec.roles {
        if role.password_secret_ref.take().is_some() {
            warnings
                .push(format!("The role {} gets a new password, since its Secret stays behind.", role.name));
        }
    }
    let mut needed = BTreeSet::new();
    references(&json!([spec.pod, spec.pooler]), false, &mut needed);
    if !needed.is_empty() {
        let names = Vec::from_iter(needed).join(", ");
        warnings
            .push(format!("The pod settings refer to {names}, which the copy's namespace must have too."));
    }
    Ok(warnings)
}

fn references(value: &Value, is_reference: bool, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| references(item, is_reference, found)),
        Value::Object(fields) if is_reference => {
            let names = ["name", "secretName", "claimName"].map(|field| fields.get(field)?.as_str());
            found.extend(names.into_iter().flatten().map(str::to_owned));
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(field, inner)| references(inner, REFERENCES.contains(&&**field), found));
        }
        _ => {}
    }
}

/// Copies of the Secrets of the copy's repositories, but for those that its namespace has already.
pub async fn missing_secrets(from: &Connection, to: &Connection, copy: &PgCluster) -> Result<Vec<Secret>> {
    let restored = copy.spec.bootstrap.restore.iter().flat_map(|restore| &restore.repository);
    let repositories = restored.chain(copy.spec.backup.iter().map(|settings| &settings.repository));
    let names: BTreeSet<_> = repositories.flat_map(Repository::secrets).map(|(_, name)| name).collect();
    let mut missing = Vec::new();
    for name in names {
        let (source, target) = (&from.namespace, &to.namespace);
        let Secret { data, type_, .. } = (from.api::<Secret>().get(name).await)
            .with_context(|| format!("cannot read Secret {name} in {source}, which the repository needs"))?;
        match to.api::<Secret>().get_opt(name).await? {
            Some(existing) => ensure!(
                existing.data == data,
                "Secret {name} in {target} differs from the one in {source}, so nothing was changed. Delete it \
                 there, or edit the manifest that --dry-run prints"
            ),
            None => {
                let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
                missing.push(Secret { metadata, data, type_, ..Secret::default() });
            }
        }
    }
    Ok(missing)
}

pub async fn create_secrets(to: &Connection, secrets: &[Secret]) -> Result<()> {
    for secret in secrets {
        let (name, namespace) = (secret.name_any(), &to.namespace);
        let created = to.api::<Secret>().create(&post_params(), secret).await;
        created.with_context(|| format!("cannot copy Secret {name} to {namespace}"))?;
        terminal::note(format_args!("secret/{name} copied to {namespace}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance::example;

    fn detached(spec: Value) -> Result<(Value, Vec<String>)> {
        let mut spec = example(json!({"spec": spec})).spec;
        detach(&mut spec, None).map(|warnings| (json!(spec), warnings))
    }

    #[test]
    fn a_repository_on_a_pvc_cannot_be_read_or_written_from_another_namespace() {
        let (pvc, bucket) = (json!({"volume": {"claimName": "backups"}}), json!({"s3": {"bucket": "b"}}));
        let refusal = detached(json!({"bootstrap": {"restore": {"repository": pvc}}})).unwrap_err();
        assert!(refusal.to_string().starts_with("--to-namespace: the backups are on the PVC backups"));
        let moved = json!({"bootstrap": {"restore": {"repository": bucket}}, "backup": {"repository": pvc}});
        let (spec, warnings) = detached(moved).unwrap();
        assert!(spec["backup"].is_null() && warnings[0].contains("no spec.backup"));
    }

    #[test]
    fn passwords_stay_behind_and_what_the_pods_refer_to_is_named() {
        let pod = json!({"imagePullSecrets": [{"name": "pull"}], "labels": {"secret": "no"},
            "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}],
            "volumes": [{"name": "v", "secret": {"secretName": "certificate"}}]});
        let spec = json!({"bootstrap": {"restore": {"repository": {"s3": {"bucket": "b"}}}}, "pod": pod,
            "roles": [{"name": "report", "passwordSecretRef": {"name": "report"}}]});
        let (spec, warnings) = detached(spec).unwrap();
        assert_eq!(spec["roles"], json!([{"name": "report"}]));
        assert!(warnings[0].contains("report gets a new password"), "{warnings:?}");
        assert!(warnings[1].contains("refer to certificate, pull, settings,"), "{warnings:?}");
    }
}
