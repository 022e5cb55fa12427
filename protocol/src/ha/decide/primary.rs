//! The instance that the record names: taking office, staying in it, and leaving it.

use super::{Instance, restore, voters};
use crate::{
    Cause, Data, Durability, Record, Stance, SyncList,
    ha::{
        Age, Api, Decision, Health, Intent, Machine, Peer, Server, Step, Streaming, View, Wait, machine::Wal,
    },
};

pub(super) fn decide(instance: Instance, record: &Record) -> Decision {
    let machine = instance.machine;
    // The first primary's write has made its data the cluster's.
    if let Data::Fresh(system) = machine.stored.data {
        return instance.store(|stored| stored.data = Data::Complete(system));
    }
    let was_promoted = machine.stored.primary_term == Some(record.term);
    match machine.server {
        Server::Primary if was_promoted => serve(instance, record),
        Server::Primary => instance.store(|stored| stored.primary_term = Some(record.term)),
        // Only its own write, seen to succeed, lets an instance promote.
        Server::Standby | Server::Promoting if instance.is_settled(record) => promote(instance, record),
        Server::Promoting => Step::Stop.into(),
        Server::Stopped if was_promoted => stopped(instance, record),
        Server::Stopped | Server::Standby => resign(instance, record),
    }
}

fn promote(instance: Instance, record: &Record) -> Decision {
    let list = SyncList::of(record);
    if instance.view.postgres == Health::Hung {
        Step::Stop.into()
    } else if instance.machine.stored.list == list {
        Step::Promote { timeline: record.timeline, list }.into()
    } else {
        instance.store(|stored| stored.list = list)
    }
}

fn serve(instance: Instance, record: &Record) -> Decision {
    if is_isolated(instance, record) || instance.view.postgres == Health::Hung {
        return Step::Stop.into();
    }
    match instance.machine.intent.or_else(|| reason_to_step_down(instance, record)) {
        Some(intent) => Step::StepDown(intent).into(),
        None => voters::decide(instance, record),
    }
}

fn reason_to_step_down(instance: Instance, record: &Record) -> Option<Intent> {
    let view = instance.view;
    let can_take_over = |peer: &Peer, target: Option<_>| {
        target.is_none_or(|target| target == peer.beat.member.ordinal)
            && peer.beat.is_in(record)
            && peer.beat.stance == Stance::Following
            && peer.progress == Streaming::InSync
            && !peer.beat.leaving
            && !peer.beat.collation_changed
    };
    let switchover = view.policy.switchover.filter(|request| {
        request.term == record.term
            && instance.can_write()
            && view.peers.iter().any(|peer| can_take_over(peer, request.target))
    });
    if let Some(request) = switchover {
        Some(Intent::HandOver { cause: Cause::Switchover, target: request.target })
    } else if view.leaving.is_some() {
        Some(Intent::HandOver { cause: Cause::PrimaryStopped, target: None })
    } else if restore::wanted(instance, record).is_some() {
        Some(Intent::Restore { archived: false })
    } else {
        (view.restart || gives_way(view, record)).then_some(Intent::Resume)
    }
}

/// A node that has lost the API server has most likely lost its clients too, so a voter should lead.
fn gives_way(view: &View, record: &Record) -> bool {
    // This instance cannot follow a primary that it cannot read of, so it will confirm no commit.
    let needed = if record.durability == Durability::Required { 2 } else { 1 };
    let can_lead = |peer: &Peer| {
        peer.beat.data.is_complete()
            && peer.beat.healthy
            && !peer.beat.leaving
            && !peer.beat.collation_changed
    };
    view.cut_off
        && view.policy.failover_enabled
        && record.voters.len() >= needed
        && record.voters.iter().all(|&voter| view.peer(voter).is_some_and(can_lead))
}

pub(crate) fn has_resigned(machine: &Machine, view: &View) -> bool {
    let leads = |record: &&Record| record.primary() == Some(machine.member());
    machine.server == Server::Stopped
        && machine.record().filter(leads).is_some_and(|record| gives_way(view, record))
}

/// Its voters may have elected another. It cannot acknowledge a commit then, but it would serve stale
/// reads and hold its clients. In `Asynchronous` it could, so it stops before an election can end.
fn is_isolated(instance: Instance, record: &Record) -> bool {
    let limit = if record.durability == Durability::Asynchronous { Age::Overdue } else { Age::Twice };
    let unheard = match record.voters[..] {
        [] => instance.machine.stored.enlisting && instance.view.peers.is_empty(),
        _ => instance.view.silence >= limit,
    };
    unheard && instance.view.api != Api::Confirmed
}

fn can_elect(instance: Instance, record: &Record) -> bool {
    let present = |&voter| instance.view.peer(voter).is_some_and(|peer| !peer.beat.leaving);
    instance.view.policy.failover_enabled
        && !record.voters.is_empty()
        && record.voters.iter().all(present)
        && instance.view.api != Api::Unreachable
        && instance.can_write()
}

fn stopped(instance: Instance, record: &Record) -> Decision {
    let Instance { machine, view } = instance;
    match machine.intent.filter(|_| restore::wanted(instance, record).is_some()) {
        Some(Intent::Restore { archived: false }) => return Step::ArchiveWal.into(),
        // The switch may land late, so it must never resume after sending it.
        Some(Intent::Restore { archived: true }) => {
            return instance.store(|stored| stored.primary_term = None);
        }
        _ => {}
    }
    let hands_over = view.leaving.is_some() || matches!(machine.intent, Some(Intent::HandOver { .. }));
    if hands_over && !(view.peers.is_empty() && record.voters.is_empty()) && instance.can_write() {
        // A write with a final position may land late, so it must never resume after sending one.
        return instance.store(|stored| stored.primary_term = None);
    }
    if let Some(leave) = instance.leave() {
        return leave;
    }
    if gives_way(view, record) {
        return Wait::Isolated.into();
    }
    if machine.intent.is_none() && can_elect(instance, record) {
        return Step::Write(record.open(Cause::PostgresFailed, None, None)).into();
    }
    if machine.stored.enlisting && view.api == Api::Confirmed && instance.can_write() {
        return Step::Write(record.next()).into();
    }
    let hears_voter = |&voter| view.peer(voter).is_some_and(|peer| peer.beat.is_in(record));
    // A lost record may have named a successor. In `Asynchronous` no voter would hold this primary's commits back.
    let by_api =
        view.api == Api::Confirmed && (record.durability != Durability::Asynchronous || instance.can_write());
    let confirmed = record.voters.is_empty() || record.voters.iter().any(hears_voter) || by_api;
    if confirmed && !is_isolated(instance, record) && !instance.is_deposed() {
        Step::Resume(machine.stored.list.clone()).into()
    } else {
        Wait::Isolated.into()
    }
}

/// It may not lead, although the record names it: it has retired, or was interrupted while it took office.
fn resign(instance: Instance, record: &Record) -> Decision {
    let Instance { machine, view } = instance;
    if let Some(leave) = instance.leave().filter(|_| view.leaving >= Some(Age::Overdue)) {
        return leave;
    }
    if let Some(switch) = restore::switch(instance, record) {
        return switch.into();
    }
    let Wal::Fenced(position) = machine.wal else { return Step::Fence.into() };
    let (cause, target) = match machine.intent {
        Some(Intent::HandOver { cause, target }) => (cause, target),
        Some(Intent::Resume | Intent::Restore { .. }) | None => (Cause::PrimaryStopped, None),
    };
    // When the whole cluster stops, or has stopped, nobody is meant to replace a primary that had taken office.
    let all_stop = view.leaving.is_none() || view.peers.iter().all(|peer| peer.beat.leaving);
    let returns = cause == Cause::PrimaryStopped && all_stop && position.timeline == record.timeline;
    instance.write(record.open(cause, Some(position), target.or(returns.then_some(machine.ordinal))))
}
