//! The primary keeps its voters, and PostgreSQL's list, in line with its standbys.
//!
//! The safety rule: under every record that is current or may still land, each acknowledged commit is
//! on one of its guarantors. So the record shrinks after PostgreSQL's list, and grows before it.

use std::cmp::Reverse;

use super::Instance;
use crate::{
    Durability, MAX_VOTERS, Member, Record, Stance, SyncList,
    ha::{Age, Decision, Health, Peer, Step, Streaming, Wait},
};

pub(super) fn decide(instance: Instance, record: &Record) -> Decision {
    let machine = instance.machine;
    if machine.sync.loaded.as_ref() != Some(&machine.stored.list) {
        return Step::Reload(machine.stored.list.clone()).into();
    }
    let policy = instance.view.policy;
    let durability =
        if policy.awaits_first_standby(record) { Durability::Required } else { policy.durability };
    let mut voters = next_voters(instance, record);
    if durability != Durability::Asynchronous && record.guarantors().is_empty() {
        // Out of `Asynchronous` too, the first guarantor is proven alone.
        voters.retain(|&voter| instance.view.peer(voter).is_some_and(|peer| is_fit(peer, record)));
        voters.truncate(1);
    }
    let wanted = Record { durability, voters, ..record.next() };
    if wanted == record.next() && !machine.stored.enlisting {
        return load(instance, record, SyncList::of(record)).unwrap_or(Wait::Settled.into());
    }
    // A change that cannot be written must not hold up commits meanwhile.
    if !instance.can_write() {
        return load(instance, record, SyncList::of(record)).unwrap_or(Wait::Record.into());
    }
    prepare(instance, record, &wanted).unwrap_or(Step::Write(wanted).into())
}

/// What PostgreSQL must do before `wanted` may be written.
fn prepare(instance: Instance, record: &Record, wanted: &Record) -> Option<Decision> {
    let sync = &instance.machine.sync;
    let close_gate =
        || (!sync.gated).then(|| load(instance, record, SyncList::Nobody).unwrap_or(Step::CloseGate.into()));
    let enlists = record.voters.is_empty() && !wanted.voters.is_empty();
    match (record.guarantors(), wanted.guarantors()) {
        // This voter could elect another primary, even if the reply to the write never comes.
        ([], []) if enlists && !instance.machine.stored.enlisting => {
            Some(instance.store(|stored| stored.enlisting = true))
        }
        ([], []) if wanted.durability == Durability::Required => {
            load(instance, record, SyncList::Nobody).or_else(close_gate)
        }
        (before, &[voter]) if before != [voter] => close_gate()
            .or_else(|| load(instance, record, SyncList::Of(vec![voter])))
            .or_else(|| (sync.proven != Some(voter)).then(|| Step::Barrier(voter).into())),
        _ => None,
    }
}

/// Moves the stored list to `list`. A list that lets more through needs a write of our own first,
/// since that ends any earlier write that is still on its way.
fn load(instance: Instance, record: &Record, list: SyncList) -> Option<Decision> {
    let stored = &instance.machine.stored.list;
    if *stored == list {
        None
    } else if stored.covers(&list) || instance.is_settled(record) {
        Some(instance.store(|stored| stored.list = list))
    } else {
        Some(instance.write(record.next()))
    }
}

/// The voters after at most one change: some leave, or one joins.
fn next_voters(instance: Instance, record: &Record) -> Vec<Member> {
    let view = instance.view;
    let mut fit: Vec<&Peer> = view.peers.iter().filter(|peer| is_fit(peer, record)).collect();
    fit.sort_by_key(|peer| (Reverse(peer.distance), peer.beat.member));
    let mut voters = record.voters.clone();

    voters.retain(|&voter| stays(instance, voter));
    if voters.len() < record.voters.len() {
        let keep_all = voters.is_empty() && keeps_failed_voters(instance, record, !fit.is_empty());
        return if keep_all { record.voters.clone() } else { voters };
    }

    // A voter beside the primary would be lost with it, so it serves only while none is further away.
    let Some(furthest) = fit.first().map(|peer| peer.distance) else { return voters };
    let is_near = |voter: &Member| view.peer(*voter).is_some_and(|peer| peer.distance < furthest);
    if voters.len() < MAX_VOTERS {
        let joins = fit.iter().find(|peer| peer.distance == furthest && !voters.contains(&peer.beat.member));
        voters.extend(joins.map(|peer| peer.beat.member));
        voters.sort();
    } else if let Some(near) = voters.iter().position(is_near) {
        let other_is_fit =
            fit.iter().any(|peer| peer.beat.member != voters[near] && voters.contains(&peer.beat.member));
        if other_is_fit {
            voters.remove(near);
        }
    }
    voters
}

fn is_fit(peer: &Peer, record: &Record) -> bool {
    let beat = &peer.beat;
    beat.is_in(record)
        && beat.data.is_complete()
        && beat.stance == Stance::Following
        && !beat.leaving
        && peer.progress == Streaming::InSync
}

fn stays(instance: Instance, voter: Member) -> bool {
    match instance.view.peer(voter) {
        _ if is_given_up(instance, voter) => false,
        Some(peer) => {
            // A primary that freezes stalls every standby, and will need them to elect another.
            let at_fault = peer.progress == Streaming::Stalled && instance.view.postgres == Health::Answers;
            !peer.beat.leaving && !at_fault
        }
        None => instance.view.lead_age < Age::Overdue,
    }
}

/// This copy of the data will never stream again.
fn is_given_up(instance: Instance, voter: Member) -> bool {
    let peer = instance.view.peer_at(voter.ordinal);
    peer.is_some_and(|peer| peer.beat.member != voter || peer.beat.stance == Stance::Diverged)
}

/// Whether the primary keeps voters that have all failed.
fn keeps_failed_voters(instance: Instance, record: &Record, replaceable: bool) -> bool {
    let view = instance.view;
    // Hearing nobody, it may be the one that is cut off, so it lets an election go first.
    let maybe_cut_off = view.peers.is_empty() && view.silence < Age::Twice;
    // Commits wait either way, and a voter that returns can still take over.
    let useless = view.policy.durability == Durability::Required
        && !replaceable
        && !record.voters.iter().any(|&voter| is_given_up(instance, voter));
    (maybe_cut_off || useless) && record.durability != Durability::Asynchronous
}
