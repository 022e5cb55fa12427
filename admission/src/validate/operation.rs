//! The rules for a PgOperation.

use pgkeel_common::api::{Action, InPlaceRestore, OPERATION_RANGES, PgClusterSpec, PgOperationSpec, Restore};
use pgkeel_common::names::Names;
use pgkeel_common::text::quoted;
use pgkeel_protocol::InstanceId;

use super::{Rule, Verdict, basics};

/// Each instance that the spec names, with its field.
fn instances(spec: &PgOperationSpec) -> impl Iterator<Item = (&'static str, &str)> {
    let switchover = spec.switchover.as_ref().and_then(|switchover| switchover.instance.as_deref());
    let failover = spec.failover.as_ref().map(|failover| failover.instance.as_str());
    let rebuild = spec.rebuild.as_ref().map(|rebuild| rebuild.instance.as_str());
    [
        ("spec.switchover.instance", switchover),
        ("spec.failover.instance", failover),
        ("spec.rebuild.instance", rebuild),
    ]
    .into_iter()
    .filter_map(|(field, instance)| Some((field, instance?)))
}

/// Validates an operation. `previous` is the stored spec, in an update.
pub fn operation(spec: &PgOperationSpec, previous: Option<&PgOperationSpec>) -> Verdict {
    let mut verdict = Verdict::default();
    if let Some(previous) = previous {
        if previous != spec {
            let message = "cannot change, because the operation may have begun. Create another PgOperation.";
            verdict.add(Rule::OperationChanged, "spec", message);
        }
        return verdict;
    }
    if spec.action().is_none() {
        let count = if spec.actions().next().is_some() { "several actions" } else { "no action" };
        verdict.add(Rule::OperationAction, "spec", format!("has {count}. Give {}.", Action::CHOICE));
    }
    let cluster = &spec.cluster;
    if let Some(fault) = basics::name_fault(cluster) {
        verdict.add(Rule::OperationCluster, "spec.cluster", fault);
    } else {
        for (field, instance) in instances(spec).filter(|(_, name)| Names(cluster).ordinal(name).is_none()) {
            let message = format!(
                "{} is not an instance of {cluster}. Name one of its pods, such as {cluster}-1.",
                quoted(instance)
            );
            verdict.add(Rule::OperationInstance, field, message);
        }
    }
    if let Some(failover) = &spec.failover {
        if !failover.accept_data_loss {
            let message =
                "must be true, because a forced failover may lose commits. A switchover loses none.";
            verdict.add(Rule::OperationConsent, "spec.failover.acceptDataLoss", message);
        }
        term("spec.failover.term", failover.term, &mut verdict);
    }
    if let Some(request) = &spec.restore {
        restore(request, &mut verdict);
    }
    values(spec, &mut verdict);
    verdict
}

fn term(field: &str, term: i64, verdict: &mut Verdict) {
    if term < 0 {
        verdict.add(
            Rule::OperationTerm,
            field,
            format!("{term} is negative. Copy the cluster's status.term."),
        );
    }
}

fn restore(request: &InPlaceRestore, verdict: &mut Verdict) {
    let source = request.source();
    if source == Restore::default() {
        let message = "has no target. Give targetTime, targetLsn, targetName or backupRef.";
        verdict.add(Rule::RestoreTarget, "spec.restore", message);
    }
    super::restore::target("spec.restore", &source, verdict);
    if let Some(reference) = &source.backup_ref {
        verdict.object_name("spec.restore.backupRef.name".to_owned(), &reference.name);
    }
    if !request.accept_data_loss {
        let message = "must be true, because the commits after the target leave the database.";
        verdict.add(Rule::OperationConsent, "spec.restore.acceptDataLoss", message);
    }
    term("spec.restore.term", request.term, verdict);
}

fn values(spec: &PgOperationSpec, verdict: &mut Verdict) {
    if let Some(rebuild) = spec.rebuild.as_ref().filter(|rebuild| rebuild.id.parse::<InstanceId>().is_err()) {
        let message = format!(
            "{} is not an id. Copy the instance's from the cluster's status.instances.",
            quoted(&rebuild.id)
        );
        verdict.add(Rule::OperationId, "spec.rebuild.id", message);
    }
    let database = spec.vacuum.as_ref().and_then(|vacuum| vacuum.database.as_deref());
    if let Some(name) = database.filter(|name| !(1..=63).contains(&name.len()) || name.contains('\0')) {
        let message = format!(
            "{} cannot be a database's name. Use 1 to 63 bytes with no NUL, or leave it out for all databases.",
            quoted(name)
        );
        verdict.add(Rule::OperationDatabase, "spec.vacuum.database", message);
    }
    let given = serde_json::to_value(spec).unwrap_or_default();
    for (field, range) in OPERATION_RANGES {
        if let Some(number) = field.split('.').fold(&given, |value, key| &value[key]).as_i64() {
            verdict.in_range(Rule::OperationRange, &format!("spec.{field}"), number, range);
        }
    }
}

/// What to tell the author of a valid operation, given the cluster that it names, if that exists.
pub fn operation_warnings(spec: &PgOperationSpec, cluster: Option<&PgClusterSpec>) -> Verdict {
    let name = &spec.cluster;
    let Some(cluster) = cluster else {
        let message = format!("PgCluster {name} does not exist. The operation cannot run without it.");
        return Verdict::only(Rule::ClusterMissing, "spec.cluster", message);
    };
    let mut verdict = Verdict::default();
    if spec.restore.is_some() && cluster.backup.is_none() {
        let message = format!("PgCluster {name} has no spec.backup. The restore cannot run without it.");
        verdict.add(Rule::BackupUnconfigured, "spec.cluster", message);
    }
    for (field, instance) in instances(spec) {
        if Names(name).ordinal(instance).is_some_and(|ordinal| i32::from(ordinal.0) >= cluster.replicas) {
            let message = format!(
                "{instance} is beyond the {} instances of {name}. The operation cannot run without it.",
                cluster.replicas
            );
            verdict.add(Rule::InstanceMissing, field, message);
        }
    }
    verdict
}
