//! A record that is new, missing or rolled back, or whose members are all gone.
//!
//! Such a record is replaced by an election without a last primary, which needs every PVC's report.
//! The write is itself the fresh read: if the view was only stale, it fails.

use super::Instance;
use crate::{
    Cause, Data, Election, Heartbeat, Lead, Member, Ordinal, Pvc, Record, Seen, Stance,
    ha::{Age, Decision, Server, Step, Wait},
};

/// Replaces a record that is behind this instance's. A primary that still serves is left alone until
/// everyone is heard, since the election could not end before that.
pub(super) fn reopen(instance: Instance) -> Option<Decision> {
    let Instance { machine, view } = instance;
    if !is_behind(instance) || view.leaving.is_some() {
        return None;
    }
    if machine.record().is_some_and(|record| instance.is_forced_from(record)) {
        return Some(Step::Write(replacement(instance, Cause::Forced)).into());
    }
    let served = machine.server == Server::Primary
        || view.peers.iter().any(|peer| peer.beat.stance == Stance::Primary);
    let all_heard = view.pvcs.as_ref().is_some_and(|pvcs| unheard(instance, pvcs).is_empty());
    let had_data = machine.stored.data.is_complete()
        || view.peers.iter().any(|peer| peer.beat.data.is_complete())
        || matches!(&view.record, Seen::Holds(record) if record.had_data());
    let cause = if had_data { Cause::RecordLost } else { Cause::NewCluster };
    (all_heard || !served && view.silence >= Age::Overdue)
        .then(|| Step::Write(replacement(instance, cause)).into())
}

/// Names the real reason for a wait while the record is behind.
pub(super) fn explain(instance: Instance, decision: Decision) -> Decision {
    match (decision, &instance.view.pvcs) {
        (Decision::Wait(_), None) if is_behind(instance) => Wait::Pvcs.into(),
        (Decision::Wait(_), Some(pvcs)) if is_behind(instance) => {
            Wait::RecordLost(unheard(instance, pvcs)).into()
        }
        (decision, _) => decision,
    }
}

/// Waits, unless the wait could never end because the data is gone, or every member of the record has a new PVC.
pub(super) fn or_wait(instance: Instance, record: &Record, wait: Wait) -> Decision {
    let Instance { machine, view } = instance;
    let Some(pvcs) = view.pvcs.as_ref().filter(|pvcs| unheard(instance, pvcs).is_empty()) else {
        return wait.into();
    };
    let own = machine.heartbeat(view);
    let beats = || view.peers.iter().map(|peer| &peer.beat).chain([&own]);
    let current = matches!(&view.record, Seen::Holds(seen) if seen == record);
    if record.had_data() && beats().all(|beat| beat.data == Data::Absent) {
        return match current && view.policy.start_over == Some(record.term) {
            true => Step::Write(replacement(instance, Cause::NewCluster)).into(),
            false => Wait::DataLost.into(),
        };
    }
    let Some(last) = record.last_primary() else { return wait.into() };
    let has_pvc = |member: &Member| pvcs.contains(&Pvc { ordinal: member.ordinal, id: member.id.pvc });
    let remains = record.voters.iter().chain([&last]).any(has_pvc);
    // Restored volumes bring the last primary's data back. If only the others have data, it may be older than what
    // was acknowledged, and someone must accept that. The last heartbeat from a deleted volume says nothing of the
    // one that replaced it.
    let restored = |beat: &Heartbeat| {
        beat.data.is_complete() && beat.member.ordinal == last.ordinal && has_pvc(&beat.member)
    };
    if !remains && current && beats().any(restored) {
        return Step::Write(replacement(instance, Cause::RecordLost)).into();
    }
    wait.into()
}

/// The caller has already stored a record that follows its own.
fn is_behind(instance: Instance) -> bool {
    instance.view.record != Seen::Unknown && !instance.can_write()
}

fn unheard(instance: Instance, pvcs: &[Pvc]) -> Vec<Ordinal> {
    let heard = |ordinal| ordinal == instance.machine.ordinal || instance.view.peer_at(ordinal).is_some();
    pvcs.iter().map(|pvc| pvc.ordinal).filter(|&ordinal| !heard(ordinal)).collect()
}

/// Above everything that is known here. An instance that knows more replaces it again.
fn replacement(instance: Instance, cause: Cause) -> Record {
    let Instance { machine, view } = instance;
    let own = machine.heartbeat(view);
    let beats = || view.peers.iter().map(|peer| &peer.beat).chain([&own]);
    let seen = match &view.record {
        Seen::Holds(record) => Some((record.serial, record.term, record.timeline)),
        Seen::Empty | Seen::Unknown => None,
    };
    let (serial, term, timeline) = beats()
        .map(|beat| (beat.serial, beat.term, beat.timeline))
        .fold(seen.unwrap_or_default(), |a, b| (a.0.max(b.0), a.1.max(b.1), a.2.max(b.2)));
    let forced = (cause == Cause::Forced).then_some(machine.ordinal);
    // Among equals, whoever led last leads again. An earlier replacement has only its target to say who that was.
    let remembered = machine.record().filter(|_| cause == Cause::RecordLost);
    let led_last = remembered.and_then(|record| {
        record.last_primary().map(|last| last.ordinal).or_else(|| record.election()?.target)
    });
    Record {
        system: None,
        serial: serial.plus(1),
        term: term.plus(1),
        timeline,
        durability: view.policy.durability,
        lead: Lead::Election(Election {
            cause,
            last: None,
            final_position: None,
            target: forced.or(led_last),
        }),
        voters: Vec::new(),
    }
}
