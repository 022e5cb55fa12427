//! A cluster that starts from a backup.

use pgkeel_common::annotations::Data;
use pgkeel_common::api::{Initdb, Restore};
use pgkeel_common::pvc::has_volume;
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, repository};

const FIELD: &str = "spec.bootstrap.restore";

pub(super) fn request(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let Some(restore) = &spec.bootstrap.restore else { return };
    if spec.bootstrap.initdb != Initdb::default() {
        let message =
            "has both initdb and restore, and a backup brings its own data, encoding and locale. Keep one.";
        verdict.add(Rule::BootstrapConflict, "spec.bootstrap", message);
    }
    source(restore, verdict);
    names(restore, verdict);
    target(FIELD, restore, verdict);
}

/// Those of the fields that are set.
fn given<'a>(fields: [(&'static str, &'a Option<String>); 3]) -> Vec<(&'static str, &'a str)> {
    fields.into_iter().filter_map(|(field, value)| Some((field, value.as_deref()?))).collect()
}

fn choices(restore: &Restore) -> Vec<(&'static str, &str)> {
    given([("archive", &restore.archive), ("backup", &restore.backup), ("dumpFile", &restore.dump_file)])
}

fn source(restore: &Restore, verdict: &mut Verdict) {
    if let Some(reference) = &restore.backup_ref {
        verdict.object_name(format!("{FIELD}.backupRef.name"), &reference.name);
    }
    let has_reference = restore.backup_ref.is_some();
    if has_reference == restore.repository.is_some() {
        let has =
            if has_reference { "both backupRef and repository" } else { "neither backupRef nor repository" };
        return verdict.add(Rule::RestoreSource, FIELD, format!("has {has}. Give exactly one."));
    }
    let exclusive =
        if has_reference { Some("backupRef") } else { restore.dump_file.as_ref().map(|_| "dumpFile") };
    let Some(exclusive) = exclusive else { return };
    for (field, value) in choices(restore).into_iter().filter(|(field, _)| *field != exclusive) {
        let message =
            format!("{} cannot go with {exclusive}, which says what to restore. Keep one.", quoted(value));
        verdict.add(Rule::RestoreSource, format!("{FIELD}.{field}"), message);
    }
}

/// They all become paths in the repository.
fn names(restore: &Restore, verdict: &mut Verdict) {
    for (field, value) in choices(restore) {
        let fault = match field {
            "dumpFile" if repository::is_inner_path(value) => continue,
            "dumpFile" => {
                "is not a plain path in the repository. Write it like dumps/shop.sql.gz, from its root."
            }
            _ if repository::is_plain(value, "-._") => continue,
            "archive" => {
                "cannot be an archive's name. Copy status.backup.archive, or write it like prod.shop."
            }
            _ => "cannot be a backup's id or name. Copy a PgBackup's status.id, or its name.",
        };
        verdict.add(Rule::RestoreInvalid, format!("{FIELD}.{field}"), format!("{} {fault}", quoted(value)));
    }
}

pub(super) fn target(parent: &str, restore: &Restore, verdict: &mut Verdict) {
    let Restore { target_time, target_lsn, target_name, .. } = restore;
    let targets =
        given([("targetTime", target_time), ("targetLsn", target_lsn), ("targetName", target_name)]);
    for (index, (field, value)) in targets.iter().enumerate() {
        let fault = match restore.target() {
            _ if restore.dump_file.is_some() => {
                "cannot go with dumpFile, which holds one moment. Remove it.".to_owned()
            }
            _ if index > 0 => {
                format!("cannot go with {}: a restore stops at one point. Keep one.", targets[0].0)
            }
            Err(error) => error.to_string(),
            Ok(_) => continue,
        };
        verdict.add(Rule::RestoreTarget, format!("{parent}.{field}"), format!("{} {fault}", quoted(value)));
    }
}

/// A change only warns: a restore never runs over data, and a failing one must be correctable.
pub(super) fn changed(&Subject { name, spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let new = spec.bootstrap.restore.as_ref();
    let left_behind = context.pvcs_of(name).find(|pvc| has_volume(pvc));
    let left_behind = left_behind.and_then(|pvc| pvc.metadata.name.as_deref());
    let message = match (context.previous.map(|old| old.bootstrap.restore.as_ref()), new, left_behind) {
        (Some(Some(_)), None, _) => {
            "is removed. If the restore has not succeeded yet, the cluster starts with an empty database."
                .to_owned()
        }
        (Some(old), Some(_), _) if old != new && context.data != Data::Absent => {
            "counts only while the cluster has no data. If it has, restore into a new cluster.".to_owned()
        }
        (None, Some(_), Some(pvc)) => format!(
            "never runs over data, and PVC {pvc} may hold some. Use another name for the cluster, or delete \
             its PVCs and its leader record first."
        ),
        _ => return,
    };
    verdict.add(Rule::BootstrapIgnored, FIELD, message);
}
