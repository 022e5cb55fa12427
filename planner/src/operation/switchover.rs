//! A switchover, and a forced failover. Carrying either out raises the term, so it cannot happen twice.

use pgkeel_common::api::ForcedFailover;
use pgkeel_common::reason::Reason;
use pgkeel_protocol::Cause;

use super::journal::Start;
use super::snapshot::OperationSnapshot;
use super::snapshot::Progress::{self, Complete, Failed, Running, Waiting};

pub fn open_switchover(snapshot: &OperationSnapshot, target: Option<&str>) -> Progress {
    let topology = &snapshot.topology;
    if let Some(name) = target.filter(|name| snapshot.instance(name).is_none()) {
        return snapshot.absent("switchover", name);
    }
    let Some(from) = topology.serving().map(|primary| &primary.name) else { return snapshot.no_primary() };
    if let Some(wait) = snapshot.behind_rollout() {
        return wait;
    }
    if let Some(why) = topology.slots_delay_handover(target) {
        return Waiting(why);
    }
    match target.and_then(|name| snapshot.instance(name)) {
        Some(to) if to.name == *from => {
            Complete(Reason::AlreadyPrimary, format!("{from} is the primary already."))
        }
        Some(to) if to.has_changed_collation() => {
            Failed(Reason::CollationChanged, sorts_differently(&to.name))
        }
        Some(to) if topology.streams(to) => Running(format!("{from} is handing over to {}.", to.name)),
        Some(to) => Waiting(format!("{} does not stream from the primary.", to.name)),
        None if topology.instances.values().any(|it| topology.streams(it) && !it.has_changed_collation()) => {
            Running(format!("{from} is handing over to a standby."))
        }
        None if topology.instances.values().any(|it| topology.streams(it)) => {
            Failed(Reason::CollationChanged, sorts_differently("every standby"))
        }
        None if snapshot.replicas > 1 => Waiting("No standby streams from the primary.".to_owned()),
        None => Failed(
            Reason::NoStandby,
            format!("{from} is the only instance. Raise the PgCluster's spec.replicas."),
        ),
    }
}

fn sorts_differently(who: &str) -> String {
    format!(
        "The image of {who} sorts text differently. Go back to the earlier image, or set the PgCluster's \
         spec.upgrade.reindex."
    )
}

pub fn open_failover(
    snapshot: &OperationSnapshot,
    ForcedFailover { instance: name, term, .. }: &ForcedFailover,
) -> Progress {
    let topology = &snapshot.topology;
    let Some(current) = topology.term() else {
        return Waiting("The cluster has no leader record yet.".to_owned());
    };
    if u64::try_from(*term) != Ok(current.0) {
        let message = format!(
            "spec.failover.term: is {term}, and the cluster is in term {current}, so nothing was done. Read its \
             status, and create another PgOperation if a failover is still needed."
        );
        return Failed(Reason::TermChanged, message);
    }
    let Some(target) = snapshot.instance(name) else { return snapshot.absent("failover", name) };
    if !snapshot.is_promoting() && topology.serving().is_some_and(|primary| primary.name == *name) {
        return Complete(Reason::AlreadyPrimary, format!("{name} is the primary already."));
    }
    if !target.running {
        return Waiting(format!("{name} is not running."));
    }
    if snapshot.is_promoting() {
        return Running(format!(
            "{name} is being promoted. The source's commits that have not arrived are left out."
        ));
    }
    if topology.follows() {
        return Running(format!("{name} is taking over the stream from the source."));
    }
    let position = target.report.as_ref().and_then(|report| report.position);
    let end = position.map_or("the end of its WAL".to_owned(), |position| position.to_string());
    Running(format!("{name} is taking over. Commits that other instances hold after {end} will be lost."))
}

/// It ends when a later term has a primary that serves.
pub fn follow(snapshot: &OperationSnapshot, start: &Start, target: Option<&str>, forced: bool) -> Progress {
    let topology = &snapshot.topology;
    let Some((winner, now)) = topology.serving().zip(topology.term()).filter(|(_, now)| *now > start.term)
    else {
        return Running(start.message.clone());
    };
    if forced && snapshot.is_promoting() {
        let message = format!(
            "spec.failover.term: the cluster went on to term {now} before it was promoted, so nothing was done. \
             Create another PgOperation if a failover is still needed."
        );
        return Failed(Reason::TermChanged, message);
    }
    let (name, from) = (&winner.name, start.primary.as_deref().unwrap_or("the last primary"));
    if let Some(target) = target.filter(|target| target != name) {
        return Failed(
            Reason::OtherInstanceWon,
            format!("{name} is the primary of term {now}, and not {target}."),
        );
    }
    let won = winner.report.iter().flat_map(|report| &report.elections).find(|election| election.term == now);
    let loss = match won {
        // After a promotion or a lost record, the proof covers only what the PVCs held.
        Some(won) if won.proven && won.cause == Cause::Forced && won.last_primary.is_none() => {
            " It holds every commit that any instance had.".to_owned()
        }
        Some(won) if won.proven => " It holds every acknowledged commit.".to_owned(),
        Some(won) => {
            format!(" Commits that {from} acknowledged after {} are lost, if there were any.", won.position)
        }
        None if forced && !topology.follows() => " Commits that it never received are lost.".to_owned(),
        None => String::new(),
    };
    if forced {
        Complete(Reason::FailedOver, format!("{name} is the primary of term {now}.{loss}"))
    } else if name == from {
        Failed(
            Reason::PrimaryResumed,
            format!("No standby took over, so {name} is the primary again, in term {now}."),
        )
    } else if won.is_some_and(|won| won.cause == Cause::Forced) {
        Failed(Reason::Overtaken, format!("A forced failover made {name} the primary of term {now}."))
    } else {
        Complete(Reason::SwitchedOver, format!("{name} took over from {from}, in term {now}.{loss}"))
    }
}
