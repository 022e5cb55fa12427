//! A restore in place: one write makes a copy on the primary's volume the cluster's database.

use super::Instance;
use crate::{
    Cause, Data, Durability, Election, Heartbeat, Lead, Record, Stance,
    ha::{Decision, Intent, RestoredCopy, Step, Wait},
};

/// The copy that this primary should switch to now.
pub(super) fn wanted(instance: Instance, record: &Record) -> Option<RestoredCopy> {
    let can_switch = instance.can_write() && instance.view.leaving.is_none();
    instance.view.restored.filter(|copy| copy.wanted && Some(copy.replaces) == record.system && can_switch)
}

/// It succeeds only if no other instance has led since this one stopped, so every acknowledged commit is archived.
/// The new record is that of a single instance that has stopped, and an election takes it from there.
pub(super) fn switch(instance: Instance, record: &Record) -> Option<Step> {
    let is_archived = instance.machine.intent == Some(Intent::Restore { archived: true });
    let (copy, me) = (wanted(instance, record).filter(|_| is_archived)?, instance.machine.member());
    let election = Election {
        cause: Cause::PrimaryStopped,
        last: Some(me),
        final_position: None,
        target: Some(me.ordinal),
    };
    Some(Step::Switch(Record {
        system: Some(copy.system),
        term: record.term.plus(1),
        lead: Lead::Election(election),
        voters: Vec::new(),
        durability: if instance.view.policy.prefers_standby() {
            Durability::Required
        } else {
            record.durability
        },
        ..record.next()
    }))
}

/// For a stopped instance whose data is not the record's database. `None` unless a restore has replaced it.
pub(super) fn adopt(instance: Instance, record: &Record) -> Option<Decision> {
    let Instance { machine, view } = instance;
    if view.restored.is_some_and(|copy| Some(copy.system) == record.system) {
        return Some(Step::Install.into());
    }
    machine.stored.data.system().filter(|ours| view.replaced.contains(ours))?;
    let serves = |beat: &Heartbeat| beat.is_in(record) && beat.stance == Stance::Primary && beat.answers;
    if !record.primary().and_then(|primary| view.peer(primary)).is_some_and(|peer| serves(&peer.beat)) {
        return Some(Wait::Progress.into());
    }
    Some(instance.store(|stored| {
        stored.id.nonce = view.nonce;
        (stored.data, stored.primary_term, stored.rewindable) = (Data::Absent, None, false);
    }))
}

/// Whether a peer leads another database in a later term. An instance that cannot read the record learns it only so.
pub(super) fn hears_of_switch(instance: Instance) -> bool {
    let Some((ours, system)) = instance.machine.record().and_then(|ours| Some((ours, ours.system?))) else {
        return false;
    };
    let is_later =
        |beat: &Heartbeat| beat.system.is_some_and(|theirs| theirs != system) && beat.term > ours.term;
    instance.view.peers.iter().any(|peer| peer.beat.stance == Stance::Primary && is_later(&peer.beat))
}
