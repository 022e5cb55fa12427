//! An instance that the record does not name: it follows the primary, or opens an election.

use super::{Instance, lost_record};
use crate::{
    Cause, Data, Durability, Heartbeat, Member, Record, Stance,
    ha::{Age, Decision, Health, Machine, Rewind, Server, Step, View, Wait, machine::Wal},
};

pub(super) fn decide(instance: Instance, record: &Record, primary: Member) -> Decision {
    let Instance { machine, view } = instance;
    let is_voter = record.voters.contains(&machine.member());
    if let Some(leave) = instance.leave().filter(|_| may_leave(instance, primary, is_voter)) {
        return leave;
    }
    if is_voter && calls_election(instance, record) {
        return instance.write(record.open(Cause::PrimaryUnreachable, None, None));
    }
    if !machine.stored.data.is_complete() {
        return rebuild(instance, record, primary);
    }
    let serving = serving(view, record);
    match machine.wal {
        _ if must_rebuild(machine, view) && is_voter => Wait::Progress.into(),
        // A new id and a mark on the volume come first, so that no part of this copy counts any more.
        _ if must_rebuild(machine, view) => instance.store(|stored| {
            stored.id.nonce = view.nonce;
            stored.data = Data::Absent;
            stored.primary_term = None;
            // Only diverged WAL is fenced at this point, and a rewind would keep the damage that a request is for.
            stored.rewindable =
                matches!(machine.wal, Wal::Fenced(_)) && view.rebuild != Some(machine.member());
        }),
        Wal::Following(_) if view.restart && serving.is_some_and(|it| is_dependable(it, view)) => {
            Step::Stop.into()
        }
        Wal::Following(term) if term == record.term => wait(instance, record, primary),
        Wal::Fenced(_) if serving.is_some() => Step::Follow(primary).into(),
        // Commits will wait for it, so it starts while the primary does.
        Wal::Fenced(_) if is_voter && machine.server == Server::Stopped => Step::StartFenced.into(),
        Wal::Fenced(_) => wait(instance, record, primary),
        _ => Step::Fence.into(),
    }
}

/// Whether this standby cannot reach the serving primary's history by streaming, or was asked to start afresh.
pub(crate) fn must_rebuild(machine: &Machine, view: &View) -> bool {
    let Some(record) = machine.record().filter(|_| machine.stored.data.is_complete()) else { return false };
    serving(view, record).is_some_and(|primary| match machine.wal {
        _ if view.rebuild == Some(machine.member()) && is_dependable(primary, view) => true,
        Wal::Fenced(position) => !primary.history.includes(position),
        Wal::Following(term) => term == record.term && view.cannot_stream,
        _ => false,
    })
}

pub(crate) fn has_lost_primary(machine: &Machine, view: &View) -> bool {
    // In `Asynchronous` only time keeps the election apart from a primary that starts again.
    let has_resigned = |record: &Record| {
        let primary = record.primary().and_then(|primary| view.peer(primary));
        record.durability != Durability::Asynchronous
            && primary.is_some_and(|peer| peer.beat.is_in(record) && peer.beat.resigned)
    };
    view.silence >= Age::Overdue || machine.record().is_some_and(has_resigned)
}

/// A copy that may be valid is not given up for a primary that may be about to fail or to stop.
fn is_dependable(primary: &Heartbeat, view: &View) -> bool {
    primary.answers && !primary.leaving && view.silence == Age::Fresh
}

fn serving<'a>(view: &'a View, record: &Record) -> Option<&'a Heartbeat> {
    let beat = &view.peer(record.primary()?)?.beat;
    (beat.is_in(record) && beat.stance == Stance::Primary && beat.history.current == record.timeline)
        .then_some(beat)
}

/// A voter waits to be dropped. Any standby lingers, in case the primary is stopping too: then it
/// receives the last WAL, and can later prove itself against the final position.
fn may_leave(instance: Instance, primary: Member, is_voter: bool) -> bool {
    let Instance { machine, view } = instance;
    let primary_leaves = view.peer(primary).is_some_and(|peer| peer.beat.leaving);
    let streams = matches!(machine.wal, Wal::Following(_));
    view.leaving >= Some(Age::Overdue)
        || !is_voter && (!streams || !primary_leaves && view.leaving >= Some(Age::Brief))
}

fn calls_election(instance: Instance, record: &Record) -> bool {
    let view = instance.view;
    // An instance that hears nobody is most likely the one that is cut off. But if it is still a voter
    // after the primary has had two timeouts to drop it, the primary is gone.
    let connected = !view.peers.is_empty() || view.policy.instances <= 2 || view.silence >= Age::Thrice;
    let agrees = |&voter: &Member| {
        voter == instance.machine.member()
            || view.peer(voter).is_some_and(|peer| peer.beat.is_in(record) && peer.beat.lost_primary)
    };
    view.policy.failover_enabled
        && has_lost_primary(instance.machine, view)
        && connected
        && record.voters.iter().all(agrees)
}

fn rebuild(instance: Instance, record: &Record, primary: Member) -> Decision {
    let Instance { machine, view } = instance;
    let is_requested = view.rebuild.is_some_and(|copy| copy.ordinal == machine.ordinal);
    let rewind = if machine.stored.rewindable && !is_requested { view.rewind } else { Rewind::Impossible };
    let give_up = || instance.store(|stored| stored.rewindable = false);
    if let (Rewind::Done(_), Some(system)) = (rewind, record.system)
        && machine.wal == Wal::Following(record.term)
    {
        return match view.postgres {
            Health::Answers => {
                instance.store(|stored| (stored.data, stored.rewindable) = (Data::Complete(system), false))
            }
            _ if view.cannot_stream => give_up(),
            _ => wait(instance, record, primary),
        };
    }
    match (rewind, serving(view, record)) {
        _ if machine.server != Server::Stopped => Step::Stop.into(),
        _ if machine.stored.data != Data::Absent => instance.store(|stored| stored.data = Data::Absent),
        (_, None) => wait(instance, record, primary),
        (Rewind::Possible, Some(_)) => Step::Rewind(primary).into(),
        (Rewind::Done(end), Some(beat)) if beat.history.includes(end) => Step::Follow(primary).into(),
        // The mark comes first, so that what a clone leaves is never taken for a rewound copy.
        _ if machine.stored.rewindable => give_up(),
        _ => Step::Clone(primary).into(),
    }
}

fn wait(instance: Instance, record: &Record, primary: Member) -> Decision {
    let Instance { machine, view } = instance;
    if view.silence < Age::Overdue {
        let follows = machine.wal == Wal::Following(record.term) && machine.stored.data.is_complete();
        return if follows { Wait::Settled } else { Wait::Progress }.into();
    }
    let absent = |&&voter: &&Member| voter != machine.member() && view.peer(voter).is_none();
    let absent: Vec<_> = record.voters.iter().filter(absent).map(|voter| voter.ordinal).collect();
    let wait = match (absent.is_empty() && !record.voters.is_empty(), view.policy.failover_enabled) {
        (true, true) => Wait::Progress,
        (true, false) => Wait::FailoverDisabled,
        (false, _) => Wait::Awaited([vec![primary.ordinal], absent].concat()),
    };
    lost_record::or_wait(instance, record, wait)
}
