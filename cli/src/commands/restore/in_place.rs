//! `restore --in-place`: says what will be lost, asks, creates the PgOperation, and tells how to undo it.

use anyhow::{Context, Result, ensure};
use indicatif::HumanDuration;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pgkeel_common::agent::in_place::RestoreHistory;
use pgkeel_common::api::{BackupRef, Durability, InPlaceRestore, PgCluster, PgOperation, PgOperationSpec};
use pgkeel_common::names::Names;
use pgkeel_common::time;

use super::{Request, named_backup};
use crate::commands::operation;
use crate::connection::{Connection, dry_run_params};
use crate::instance;
use crate::output::Format;
use crate::task::Flags;
use crate::terminal::{self, Consent};

pub async fn run(
    request: Request,
    dry_run: bool,
    consent: Consent,
    flags: Flags,
    connection: &Connection,
) -> Result<()> {
    let name = &request.name;
    let cluster = instance::awake(connection.cluster(name).await?)?;
    if let Some(backup) = named_backup(connection, &request).await? {
        let of = &backup.spec.cluster;
        ensure!(of == name, "--backup: {} is a backup of {of}, and not of {name}", backup.name_any());
    }
    let now = Timestamp::now();
    let restore = restore(&request, &cluster, now)?;
    let warning = warning(&cluster, &restore, now);
    // An earlier restore has left an archive of which the status says nothing.
    if history(connection, name).await.is_some_and(|history| history.restores.is_empty()) {
        too_early(&cluster, &restore).into_iter().for_each(terminal::warn);
    }
    let spec = PgOperationSpec { restore: Some(Box::new(restore)), ..operation::spec_for(&cluster) };
    let operation = operation::manifest("restore", spec);
    // Nobody is asked about what would then be refused.
    let judged = connection.api::<PgOperation>().create(&dry_run_params(), &operation).await;
    judged.context("cannot create the PgOperation")?;
    if dry_run {
        terminal::note(terminal::printable(&warning));
        return flags.output.unwrap_or(Format::Yaml).print(&operation);
    }
    consent.confirm(&warning, &format!("Restore {name} in place?"))?;
    let uid = operation::create_and_follow(connection, &operation, flags).await?.uid().unwrap_or_default();
    // The operation's message has the time too, so a user who may not read this loses nothing.
    if let Some(history) = history(connection, name).await
        && let Some(switch) = history.by_operation(&uid)
    {
        let (namespace, time) = (&connection.namespace, switch.undo_time);
        terminal::note(format_args!(
            "To undo it, run: kubectl pgkeel restore -n {namespace} {name} --in-place --target-time {time}"
        ));
    }
    Ok(())
}

async fn history(connection: &Connection, cluster: &str) -> Option<RestoreHistory> {
    let map = connection.api::<ConfigMap>().get(&Names(cluster).leader_record()).await.ok()?;
    Some(RestoreHistory::of(&map))
}

/// It is no refusal, since the repository may hold an older range, from before a gap in its WAL.
fn too_early(cluster: &PgCluster, restore: &InPlaceRestore) -> Option<String> {
    let time = time::instant(restore.target_time.as_ref()?).ok()?;
    let earliest = cluster.status.as_ref()?.backup.as_ref()?.earliest_restore_time.as_ref()?.0;
    (time < earliest).then(|| {
        format!(
            "--target-time: the recovery window begins only at {earliest}, so this will probably fail, and change \
             nothing. {}",
            instance::command(cluster, "backups")
        )
    })
}

fn restore(request: &Request, cluster: &PgCluster, now: Timestamp) -> Result<InPlaceRestore> {
    let name = &request.name;
    ensure!(cluster.spec.backup.is_some(), "{name} has no spec.backup, so there is nothing to restore");
    if let Some(given) = &request.target_time {
        let time =
            time::instant(given).map_err(|fault| anyhow::anyhow!("--target-time: {given:?} {fault}"))?;
        // The time that undoes a restore is rounded up, and the clocks may differ.
        ensure!(
            time.duration_since(now).as_mins() < 1,
            "--target-time: {time} is in the future. Check its zone"
        );
    }
    let term = cluster.status.as_ref().and_then(|status| status.term);
    Ok(InPlaceRestore {
        target_time: request.target_time.clone(),
        target_lsn: request.target_lsn.clone(),
        target_name: request.target_name.clone(),
        backup_ref: request.backup.clone().map(|name| BackupRef { name }),
        term: term.with_context(|| format!("{name} has never had a primary. Restore into a new cluster"))?,
        accept_data_loss: true,
    })
}

fn warning(cluster: &PgCluster, restore: &InPlaceRestore, now: Timestamp) -> String {
    let time = restore.target_time.as_deref().and_then(|given| time::instant(given).ok());
    let point = match (time, &restore.target_lsn, &restore.target_name, &restore.backup_ref) {
        (Some(time), ..) => {
            let ago = now.duration_since(time).try_into().unwrap_or_default();
            format!("{time}, which was {} ago,", HumanDuration(ago))
        }
        (_, Some(lsn), ..) => format!("the LSN {lsn}"),
        (_, _, Some(name), _) => format!("the restore point {name:?}"),
        (.., backup) => format!("the end of PgBackup {}", backup.as_ref().map_or("", |it| &it.name)),
    };
    let (namespace, name) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
    let mut lines = vec![
        format!("Every commit after {point} will be lost from every database of {namespace}/{name}."),
        "The cluster serves while the restored copy is built, and what it commits meanwhile is lost too. Then open \
         sessions end, and the standbys are rebuilt."
            .to_owned(),
        risk(cluster).to_owned(),
    ];
    let slots = cluster.status.iter().flat_map(|status| &status.slots).map(|slot| slot.name.as_str());
    let slots = slots.collect::<Vec<_>>().join(", ");
    lines.extend((!slots.is_empty()).then(|| format!("These logical slots will be lost: {slots}.")));
    lines.push("The newest WAL is archived first, so another restore can undo this one.".to_owned());
    lines.join("\n")
}

/// The restored data begins with no standby and no base backup.
fn risk(cluster: &PgCluster) -> &'static str {
    match (cluster.spec.durability(), cluster.spec.replicas) {
        (Durability::Required, _) => {
            "Until a standby is cloned, commits wait, because durability is Required."
        }
        (_, ..=1) => "Until the next base backup is complete, the repository cannot restore new commits.",
        (Durability::Preferred, _) => {
            "Until a standby is cloned, reads are served and commits wait. Deleting the PgOperation ends that wait."
        }
        (Durability::Asynchronous, _) => {
            "Until a standby is cloned, there is no failover, and new commits are on one volume only. The \
             repository can restore them once the next base backup is complete."
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::instance::example;

    fn asked(changes: serde_json::Value, time: &str) -> Result<(InPlaceRestore, String)> {
        let (cluster, now) = (example(changes), "2026-01-02T12:00:00Z".parse().unwrap());
        let request = Request { name: "shop".into(), target_time: Some(time.into()), ..Request::default() };
        let restore = restore(&request, &cluster, now)?;
        Ok((restore.clone(), warning(&cluster, &restore, now)))
    }

    fn with_backups() -> serde_json::Value {
        json!({"spec": {"backup": {"repository": {"s3": {"bucket": "b"}}}},
            "status": {"slots": [{"name": "feed", "database": "app", "survivesFailover": true}]}})
    }

    #[test]
    fn it_binds_to_the_present_term_and_says_what_is_lost_in_utc() {
        let (restore, warning) = asked(with_backups(), "2026-01-02 10:00:00+01").unwrap();
        assert_eq!((restore.term, restore.accept_data_loss), (7, true));
        let lost = "after 2026-01-02T09:00:00Z, which was 3 hours ago, will be lost from every database of prod/shop";
        assert!(warning.contains(lost) && warning.contains("slots will be lost: feed."), "{warning}");
    }

    #[test]
    fn it_says_what_happens_to_commits_until_a_standby_is_cloned() {
        for (durability, replicas, words) in [
            (None, 3, "reads are served and commits wait"),
            (Some("Asynchronous"), 3, "no failover, and new commits are on one volume only"),
            (Some("Required"), 3, "commits wait, because durability is Required"),
            (None, 1, "the repository cannot restore new commits"),
        ] {
            let mut changes = with_backups();
            (changes["spec"]["durability"], changes["spec"]["replicas"]) =
                (json!(durability), json!(replicas));
            let (_, warning) = asked(changes, "2026-01-02T10:00:00Z").unwrap();
            assert!(warning.contains(words), "{warning}");
        }
    }

    #[test]
    fn a_time_before_the_recovery_window_is_pointed_out() {
        let mut changes = with_backups();
        changes["status"]["backup"] =
            json!({"archive": "prod.shop.1", "earliestRestoreTime": "2026-01-02T10:00:00Z"});
        let at = |time| too_early(&example(changes.clone()), &asked(changes.clone(), time).unwrap().0);
        assert_eq!(at("2026-01-02T10:00:00Z"), None);
        let warning = at("2026-01-02T09:59:59Z").unwrap();
        assert!(
            warning.starts_with("--target-time: the recovery window begins only at 2026-01-02T10:00:00Z"),
            "{warning}"
        );
    }

    #[test]
    fn a_cluster_without_backups_and_a_time_that_cannot_be_meant_are_refused() {
        let refusal = |changes, time| asked(changes, time).unwrap_err().to_string();
        assert!(refusal(json!({}), "2026-01-02T10:00:00Z").starts_with("shop has no spec.backup"));
        assert!(
            refusal(with_backups(), "2026-01-02T13:00:00Z").ends_with("is in the future. Check its zone")
        );
        let zoneless = refusal(with_backups(), "2026-01-02 10:00:00");
        assert!(zoneless.starts_with("--target-time: ") && zoneless.contains("zone"), "{zoneless}");
    }
}
