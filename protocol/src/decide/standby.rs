//! An instance that the record does not name: it follows the primary, or opens an election.

use super::{Instance, lost};
use crate::{
    Age, Cause, Data, Decision, Health, Heartbeat, Machine, Member, Record, Server, Stance, Step, View, Wait,
    machine::{Build, Wal},
};

pub(super) fn decide(instance: Instance, record: &Record, primary: Member) -> Decision {
    let Instance { machine, view } = instance;
    let is_voter = record.voters.contains(&machine.member());
    if let Some(leave) = instance.leave().filter(|_| may_leave(instance, primary, is_voter)) {
        return leave;
    }
    if is_voter && stands(instance, record) {
        return instance.write(record.open(Cause::PrimaryUnreachable, None, None));
    }
    let serving = serving(view, record).is_some();
    if !machine.stored.data.is_whole() {
        return rebuild(instance, record, primary, serving);
    }
    match machine.wal {
        _ if must_rebuild(machine, view) && is_voter => Wait::Progress.into(),
        // A new id and a mark on the volume come first, so that no part of this copy counts any more.
        _ if must_rebuild(machine, view) => instance.store(|stored| {
            stored.id.nonce = view.nonce;
            stored.data = Data::Absent;
            stored.reign = None;
        }),
        Wal::Following(_)
            if view.restart && self::serving(view, record).is_some_and(|it| is_dependable(it, view)) =>
        {
            Step::Stop.into()
        }
        Wal::Following(term) if term == record.term => wait(instance, record, primary),
        Wal::Fenced(_) if serving => Step::Follow(primary).into(),
        // Commits will wait for it, so it starts while the primary does.
        Wal::Fenced(_) if is_voter && machine.server == Server::Stopped => Step::StartFenced.into(),
        Wal::Fenced(_) => wait(instance, record, primary),
        _ => Step::Fence.into(),
    }
}

/// Whether this standby cannot reach the serving primary's history by streaming, or was asked to start afresh.
pub(crate) fn must_rebuild(machine: &Machine, view: &View) -> bool {
    let Some(record) = machine.record().filter(|_| machine.stored.data.is_whole()) else { return false };
    serving(view, record).is_some_and(|primary| match machine.wal {
        _ if view.rebuild == Some(machine.member()) && is_dependable(primary, view) => true,
        Wal::Fenced(position) => !primary.history.includes(position),
        Wal::Following(term) => term == record.term && view.stranded,
        _ => false,
    })
}

/// A copy that may be sound is not given up for a primary that may be about to fail or to stop.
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

fn stands(instance: Instance, record: &Record) -> bool {
    let view = instance.view;
    // An instance that hears nobody is most likely the one that is cut off. But if it is still a voter
    // after the primary has had two time-outs to drop it, the primary is gone.
    let connected = !view.peers.is_empty() || view.policy.instances <= 2 || view.silence >= Age::Thrice;
    let agrees = |&voter: &Member| {
        voter == instance.machine.member()
            || view.peer(voter).is_some_and(|peer| peer.beat.is_in(record) && peer.beat.lost_primary)
    };
    view.policy.failover_enabled
        && view.silence >= Age::Overdue
        && connected
        && record.voters.iter().all(agrees)
}

fn rebuild(instance: Instance, record: &Record, primary: Member, serving: bool) -> Decision {
    let Instance { machine, view } = instance;
    match (machine.build, record.system) {
        (Build::Rewound(term), Some(system)) if term == record.term => match machine.server {
            Server::Stopped => Step::Follow(primary).into(),
            _ if view.postgres == Health::Answers => {
                instance.store(|stored| stored.data = Data::Whole(system))
            }
            _ if view.stranded => Step::Stop.into(),
            _ => wait(instance, record, primary),
        },
        _ if machine.server != Server::Stopped => Step::Stop.into(),
        _ if machine.stored.data != Data::Absent => instance.store(|stored| stored.data = Data::Absent),
        _ if !serving => wait(instance, record, primary),
        // A rewind would keep whatever damage the rebuild was asked for.
        (Build::Rewindable, _) if view.rebuild.is_none_or(|copy| copy.ordinal != machine.ordinal) => {
            Step::Rewind(primary).into()
        }
        _ => Step::Clone(primary).into(),
    }
}

fn wait(instance: Instance, record: &Record, primary: Member) -> Decision {
    let Instance { machine, view } = instance;
    if view.silence < Age::Overdue {
        let follows = machine.wal == Wal::Following(record.term) && machine.stored.data.is_whole();
        return if follows { Wait::Settled } else { Wait::Progress }.into();
    }
    let absent = |&&voter: &&Member| voter != machine.member() && view.peer(voter).is_none();
    let absent: Vec<_> = record.voters.iter().filter(absent).map(|voter| voter.ordinal).collect();
    let wait = match (absent.is_empty() && !record.voters.is_empty(), view.policy.failover_enabled) {
        (true, true) => Wait::Progress,
        (true, false) => Wait::FailoverDisabled,
        (false, _) => Wait::Awaited([vec![primary.ordinal], absent].concat()),
    };
    lost::or_wait(instance, record, wait)
}
