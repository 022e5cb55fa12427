//! The next step, from a view.

use std::cmp::Reverse;

use super::{Fault, Peer, Server, Step, View};
use crate::{Cause, Ordinal, Record, Seen};

pub fn decide(view: &View) -> Option<Step> {
    let (own, stop) = (&view.own.beat, (view.server != Server::Stopped).then_some(Step::Stop));
    if own.leaving {
        let handover = hand_over(view, None).filter(|_| view.leads() && !view.handover_timed_out);
        return handover.or(stop).or(Some(Step::Exit));
    }
    if view.promoted || !view.has_source && !view.promotion_requested && view.lead == Seen::Empty {
        // With a source in the spec, the record is an earlier cluster's, or the spec here is out of date.
        return stop.or((!view.has_source).then_some(Step::EnterHa));
    }
    if view.is_foreign(&view.own) {
        return stop;
    }
    match (view.server, own.data.is_complete()) {
        (Server::Stopped, true) => Some(Step::Start),
        (Server::WrongUpstream, true) => Some(Step::SetUpstream),
        (Server::NeedsRestart, _) | (Server::WrongUpstream | Server::Running, false) => stop,
        _ if !view.has_source && view.is_forced() && own.answers => Some(view.promotion(Cause::Forced)),
        _ if view.leads() => lead(view, view.record()?),
        _ if takes_over(view) => Some(Step::WriteLead(view.lead_for(own.member))),
        _ => follow(view),
    }
}

fn lead(view: &View, record: &Record) -> Option<Step> {
    let own = &view.own.beat;
    if record.system.is_none() && own.data.is_complete() {
        return Some(Step::WriteLead(Record { term: record.term, ..view.lead_for(own.member) }));
    }
    if view.is_rebuilt() {
        return view.source_system.map(Step::Rebuild);
    }
    if !own.data.is_complete() {
        let successor =
            view.peers.iter().filter(|it| view.has_copy(it) && it.beat.answers && !it.beat.leaving);
        let handover =
            successor.max_by_key(rank).map(|successor| Step::WriteLead(view.lead_for(successor.beat.member)));
        return handover.or(view
            .source_system
            .filter(|_| view.has_source && view.awaits_nobody())
            .map(Step::CopySource));
    }
    if !view.has_source {
        let waits = view.promotion_waits()
            || view.may_have_given_up_copies()
            || view.current_request(view.policy.forced_failover).is_some();
        return (own.answers && !waits).then(|| view.promotion(Cause::Switchover));
    }
    let switchover =
        view.current_request(view.policy.switchover).and_then(|request| hand_over(view, request.target));
    let loses_nothing = view.fault == Some(Fault::WalGone) && view.source_includes_copy;
    switchover.or(view.source_system.filter(|_| loses_nothing).map(Step::CopySource))
}

fn follow(view: &View) -> Option<Step> {
    let leader = view.leading_peer().filter(|leader| leader.beat.answers && !leader.beat.leaving)?;
    if !view.own.beat.data.is_complete() {
        return Some(Step::Clone(leader.beat.member.ordinal));
    }
    let own = &view.own.status.copy;
    // A leader that does not stream may hold less than this copy does.
    let is_behind = view.fault == Some(Fault::WalGone) && leader.status.streams && !own.has_diverged();
    (view.rebuild || is_behind || leader.status.copy.rebuilds > own.rebuilds).then_some(Step::Discard)
}

fn rank(peer: &&Peer) -> impl Ord + use<> {
    let Peer { beat, status } = peer;
    (
        beat.answers,
        beat.data.is_complete(),
        status.copy.rebuilds,
        status.replayed,
        Reverse(beat.member.ordinal),
    )
}

fn hand_over(view: &View, target: Option<Ordinal>) -> Option<Step> {
    let fit = |peer: &&Peer| {
        peer.status.streams && !peer.beat.leaving && target.is_none_or(|it| it == peer.beat.member.ordinal)
    };
    view.peers
        .iter()
        .filter(fit)
        .max_by_key(rank)
        .map(|successor| Step::WriteLead(view.lead_for(successor.beat.member)))
}

fn takes_over(view: &View) -> bool {
    let own = &view.own.beat;
    if view.is_forced() {
        return own.answers;
    }
    let others = || view.peers.iter().filter(|peer| !peer.beat.leaving && !view.is_foreign(peer));
    let lost = own.lost_primary && others().all(|peer| peer.beat.lost_primary || !peer.beat.answers);
    let vacant = match &view.lead {
        Seen::Unknown => false,
        Seen::Empty => {
            view.awaits_nobody() && (lost || view.peers.len() + 1 >= usize::from(view.policy.instances))
        }
        // A promotion must not wait for a leader that may never return.
        Seen::Holds(_) => lost && (view.policy.failover_enabled || !view.has_source),
    };
    vacant && others().all(|peer| rank(&peer) < rank(&&view.own))
}
