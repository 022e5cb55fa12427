//! What clients get now: `Available` and `Durable`.

use pgkeel_common::reason::Reason;
use pgkeel_protocol::{Cause, Durability, Lead, Ordinal};

use super::{Finding, standby};
use crate::plan::Plan;
use crate::world::World;

pub fn available(world: &World, plan: &Plan) -> Finding {
    let (fleet, names) = (&world.fleet, world.names());
    if let Some(fault) = &fleet.record_fault {
        return Finding::no(
            Reason::RecordUnreadable,
            format!("ConfigMap {}: {fault}.", names.leader_record()),
        );
    }
    if let Some(finding) = standby::read_only(world, plan) {
        return finding;
    }
    if let Some(primary) = fleet.serving().filter(|_| !fleet.follows()) {
        let required = fleet.record.as_ref().is_some_and(|record| record.durability == Durability::Required);
        if required && !fleet.has_streaming_voter() {
            let message = "Commits wait, because durability is Required and no standby votes. Bring one back, \
                           or set spec.durability to Preferred.";
            return Finding::no(Reason::NoStandby, message);
        }
        if let Some(full) = primary.reports(Reason::DiskFull) {
            return Finding::no(Reason::DiskFull, format!("{}: {}.", primary.name, full.message));
        }
        let but = primary.report.as_ref().map(|it| it.defaults.available_exception()).unwrap_or_default();
        return Finding::yes(Reason::PrimaryServing, format!("{} takes writes.{but}", primary.name));
    }
    if let Some(step) = plan.downtime() {
        return Finding::no(step.reason(), step.to_string());
    }
    if plan.count == 0 && plan.spec.is_some() {
        return Finding::no(Reason::Hibernated, "spec.replicas is 0. Raise it to wake the cluster.");
    }
    let Some(record) = &fleet.record else {
        return Finding::no(Reason::NoPrimary, "No instance has become primary yet.");
    };
    let mut running = fleet.instances.values().filter(|it| it.running && !it.terminating);
    let cause = running.find_map(|instance| {
        let problem = [Reason::DataLost, Reason::Reindexing, Reason::ReindexFailed]
            .into_iter()
            .find_map(|it| instance.reports(it))?;
        Some(Finding::no(problem.reason, format!("{}: {}.", instance.name, problem.message)))
    });
    if let Some(cause) = cause {
        return cause;
    }
    let awaited: Vec<_> = fleet.awaited(names).into_iter().map(|ordinal| names.pod(ordinal)).collect();
    let (awaited, term) = (awaited.join(", "), record.term);
    let last = record
        .last_primary()
        .map(|last| format!("{} led last. ", names.pod(last.ordinal)))
        .unwrap_or_default();
    match record.lead {
        Lead::Election(election) if election.cause == Cause::NewCluster => {
            let waiting =
                if awaited.is_empty() { String::new() } else { format!(" They wait for {awaited}.") };
            Finding::no(
                Reason::NoPrimary,
                format!("The instances are choosing their first primary.{waiting}"),
            )
        }
        _ if !awaited.is_empty() => Finding::no(
            Reason::AwaitingInstances,
            format!(
                "{last}No primary can be chosen without {awaited}, which may hold commits that the others lack. \
                 Bring that back, or accept the loss with a PgOperation: failover, with term {term} and \
                 acceptDataLoss."
            ),
        ),
        Lead::Election(_) => {
            Finding::no(Reason::Electing, format!("The instances are electing the primary of term {term}."))
        }
        Lead::Primary(primary) => {
            let name = names.pod(primary.ordinal);
            let problem = fleet.instances.get(&primary.ordinal).and_then(|instance| instance.problem());
            if let Some(problem) = problem.filter(|problem| problem.reason == Reason::LockedOut) {
                return Finding::no(Reason::LockedOut, format!("{name}: {}.", problem.message));
            }
            let off = world.config().is_some_and(|config| !config.failover_enabled);
            let is_away =
                |voter: &Ordinal| !fleet.instances.get(voter).is_some_and(|it| it.running && !it.terminating);
            let away: Vec<_> = fleet.voters().filter(is_away).map(|voter| names.pod(voter)).collect();
            let advice = match (off, away.is_empty()) {
                (true, _) => " spec.failover.enabled is false, so no standby takes over.".to_owned(),
                (false, false) => format!(" No standby can take over without {}.", away.join(" and ")),
                (false, true) => String::new(),
            };
            let progress = fleet.instances.get(&primary.ordinal).and_then(|instance| instance.progress());
            let cause = progress.or(problem.map(|it| it.message.trim_end_matches('.')));
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            Finding::no(
                Reason::PrimaryNotReady,
                format!("{name}, the primary of term {term}, is not serving{cause}.{advice}"),
            )
        }
    }
}

pub fn durable(world: &World, available: &Finding) -> Finding {
    let fleet = &world.fleet;
    let Some(record) = fleet.record.as_ref().filter(|_| fleet.serving().is_some() && !fleet.follows()) else {
        return available.clone();
    };
    let voters: Vec<_> = fleet.voters().map(|voter| world.names().pod(voter)).collect();
    let report = fleet.serving().and_then(|primary| primary.report.as_ref());
    let but = report.map(|it| it.defaults.durable_exception()).unwrap_or_default();
    match (record.durability, voters.is_empty()) {
        (Durability::Asynchronous, _) => Finding::no(
            Reason::Asynchronous,
            "Commits wait for no standby, so a failover may lose the last ones.",
        ),
        (_, false) => {
            Finding::yes(Reason::Synchronous, format!("Commits wait for {}.{but}", voters.join(" or ")))
        }
        (Durability::Required, true) => {
            Finding::yes(Reason::NoStandby, format!("Commits wait until a standby votes.{but}"))
        }
        (Durability::Preferred, true) if world.count() < 2 => Finding::no(
            Reason::SingleInstance,
            "Commits are on one volume only. Raise spec.replicas for a standby.",
        ),
        (Durability::Preferred, true) => Finding::no(
            Reason::NoStandby,
            "No standby votes, so commits are on one volume only, and there is no failover.",
        ),
    }
}
