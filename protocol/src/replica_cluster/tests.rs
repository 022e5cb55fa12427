use super::*;
use crate::{
    Data, Heartbeat, Lead, Lsn, Member, Ordinal, Policy, Record, Relation, Request, Seen, Serial, SystemId,
    Term,
};

const SYSTEM: SystemId = SystemId(77);

fn peer(ordinal: u16, replayed: u64) -> Peer {
    let member = Member { ordinal: Ordinal(ordinal), ..Member::default() };
    Peer {
        beat: Heartbeat { member, data: Data::Complete(SYSTEM), answers: true, ..Heartbeat::default() },
        status: ReplicaStatus { streams: true, replayed: Lsn(replayed), ..ReplicaStatus::default() },
    }
}

/// Three idle instances, as `me` sees them. The first leads in term 4, and the last has more WAL than the second.
fn at_rest(me: usize) -> View {
    let mut peers = vec![peer(0, 30), peer(1, 10), peer(2, 20)];
    let lead = Record {
        system: Some(SYSTEM),
        serial: Serial(5),
        term: Term(4),
        timeline: NO_TIMELINE,
        durability: Default::default(),
        lead: Lead::Primary(peers[0].beat.member),
        voters: Vec::new(),
    };
    View {
        own: peers.remove(me),
        peers,
        policy: Policy { instances: 3, failover_enabled: true, ..Policy::default() },
        lead: Seen::Holds(lead),
        has_source: true,
        server: Server::Running,
        pvcs: Some([0, 1, 2].map(Ordinal).into()),
        ..View::default()
    }
}

fn without_leader(me: usize) -> View {
    let mut view = at_rest(me);
    view.peers.remove(0);
    (view.own.beat.lost_primary, view.peers[0].beat.lost_primary) = (true, true);
    view
}

fn named(view: &View) -> Option<(u16, u64)> {
    let Step::WriteLead(lead) = decide(view)? else { return None };
    Some((lead.primary()?.ordinal.0, lead.term.0))
}

#[test]
fn nothing_is_done_at_rest() {
    assert_eq!([0, 1, 2].map(|me| decide(&at_rest(me))), [None, None, None]);
}

#[test]
fn the_one_with_the_most_wal_takes_over_once_all_have_lost_the_leader() {
    assert_eq!([1, 2].map(|me| named(&without_leader(me))), [None, Some((2, 5))]);
    let mut alone_in_that = without_leader(2);
    alone_in_that.peers[0].beat.lost_primary = false;
    assert_eq!(decide(&alone_in_that), None);
}

#[test]
fn a_leader_that_replays_a_new_copy_is_waited_for_and_one_that_fails_is_not() {
    let mut view = at_rest(1);
    view.peers[0].beat.answers = false;
    assert!(!view.has_useful_leader());
    view.peers[0].status.recovers = true;
    assert!(view.has_useful_leader());
}

#[test]
fn without_failover_only_a_person_or_a_promotion_replaces_the_leader() {
    let mut view = without_leader(2);
    view.policy.failover_enabled = false;
    assert_eq!(decide(&view), None);
    assert_eq!(named(&View { has_source: false, ..view.clone() }), Some((2, 5)));
    view.policy.forced_failover = Some(Request { term: Term(4), target: Some(Ordinal(2)) });
    assert_eq!(named(&view), Some((2, 5)));
}

#[test]
fn a_leader_hands_over_when_it_is_asked_in_its_own_term_or_stops() {
    let mut view = at_rest(0);
    for (term, expected) in [(3, None), (4, Some((1, 5)))] {
        view.policy.switchover = Some(Request { term: Term(term), target: Some(Ordinal(1)) });
        assert_eq!(named(&view), expected);
    }
    view.own.beat.leaving = true;
    assert_eq!(named(&view), Some((2, 5)));
    assert_eq!(decide(&View { handover_timed_out: true, ..view }), Some(Step::Stop));
}

#[test]
fn a_copy_that_lacks_wal_is_replaced_only_from_something_that_holds_all_of_it() {
    let leader = with_fault(0, Fault::WalGone);
    assert_eq!(decide(&View { source_system: None, source_includes_copy: true, ..leader.clone() }), None);
    assert_eq!(decide(&leader), None);
    assert_eq!(decide(&View { source_includes_copy: true, ..leader }), Some(Step::CopySource(SYSTEM)));
    let mut other = with_fault(1, Fault::WalGone);
    assert_eq!(decide(&other), Some(Step::Discard));
    other.peers[0].status.streams = false;
    assert_eq!(decide(&other), None);
}

/// The source answers, and this instance does not stream.
fn with_fault(me: usize, fault: Fault) -> View {
    let mut view = View { fault: Some(fault), source_system: Some(SYSTEM), ..at_rest(me) };
    view.own.status.streams = false;
    view
}

fn emptied(mut view: View) -> View {
    (view.own.beat.data, view.own.beat.answers, view.own.status.streams) = (Data::Absent, false, false);
    View { server: Server::Stopped, source_system: Some(SYSTEM), ..view }
}

#[test]
fn a_copy_that_has_diverged_is_given_up_only_by_a_rebuild() {
    for fault in [Fault::Forked, Fault::RolledBack] {
        let leader = View { source_includes_copy: true, ..with_fault(0, fault) };
        assert_eq!(decide(&leader), None);
        assert_eq!(decide(&View { rebuild: true, ..leader }), Some(Step::Rebuild(SYSTEM)));
    }
    assert_eq!(decide(&View { rebuild: true, source_system: Some(SYSTEM), ..at_rest(0) }), None);
    let mut other = with_fault(1, Fault::Forked);
    assert_eq!(decide(&other), None);
    other.peers[0].status.copy.rebuilds = 1;
    assert_eq!(decide(&other), Some(Step::Discard));
}

#[test]
fn a_promotion_that_would_lose_commits_takes_a_forced_failover() {
    let running = decide(&View { has_source: false, ..at_rest(0) }).unwrap();
    for fault in [Fault::WalGone, Fault::Forked, Fault::RolledBack] {
        let blocked = |me| View { has_source: false, source_includes_copy: true, ..with_fault(me, fault) };
        assert!(decide(&blocked(0)).is_none() && running.is_stale(&blocked(0)));
        for (me, term, target, promotes) in
            [(0, 4, 0, true), (0, 3, 0, false), (0, 4, 1, false), (1, 4, 1, true)]
        {
            let mut view = blocked(me);
            view.policy.forced_failover = Some(Request { term: Term(term), target: Some(Ordinal(target)) });
            let forced =
                decide(&view).filter(|step| matches!(step, Step::Promote(first) if is_forced(first)));
            assert_eq!(
                forced.is_some_and(|step| !step.is_stale(&view)),
                promotes,
                "{fault:?} {me} {term} {target}"
            );
        }
    }
}

#[test]
fn a_promotion_waits_until_the_copies_that_a_rebuild_gave_up_are_gone() {
    let mut view = View { has_source: false, ..at_rest(0) };
    (view.own.status.copy.rebuilds, view.peers[0].status.copy.rebuilds) = (1, 1);
    assert_eq!(decide(&view), None);
    assert_eq!(decide(&View { peers: view.peers[..1].to_vec(), ..view.clone() }), None);
    view.peers[1].beat.data = Data::Absent;
    assert!(matches!(decide(&view), Some(Step::Promote(_))));
}

#[test]
fn a_fault_outlasts_its_evidence_until_the_source_has_the_copys_commits_again() {
    use {Fault::*, Relation::Includes};
    let leader = with_fault(0, WalGone);
    let seen = |relation| SourceCheck { source: "old:5432", relation, ..SourceCheck::default() };
    let after = |first, then| CopyState::default().next(&leader, first).next(&leader, then).fault;
    let (forked, rolled_back) = (seen(Some(Relation::Forked)), seen(Some(Relation::RolledBack)));
    let gone = SourceCheck { wal_is_gone: true, ..seen(Some(Includes)) };
    assert_eq!(after(gone, seen(None)), Some(WalGone));
    assert_eq!(after(gone, forked), Some(Forked));
    assert_eq!(after(forked, SourceCheck { relation: None, ..gone }), Some(Forked));
    assert_eq!(after(forked, seen(Some(Includes))), None);
    assert_eq!(after(seen(Some(Relation::Lags)), seen(None)), None);
    // It has written past the copy's end again, and then removed that WAL.
    assert_eq!(after(rolled_back, gone), Some(RolledBack));
    assert_eq!(after(SourceCheck { wal_is_invalid: true, ..seen(Some(Includes)) }, gone), Some(RolledBack));
    assert_eq!(after(rolled_back, SourceCheck { source: "other:5432", ..seen(None) }), None);
    assert_eq!(CopyState::default().next(&leader, gone).next(&at_rest(0), seen(None)).fault, None);
}

#[test]
fn a_follower_shares_its_leaders_fault_and_takes_a_rebuilds_count_only_with_the_new_data() {
    let mut view = at_rest(1);
    let diverged = CopyState { fault: Some(Fault::RolledBack), ..CopyState::default() };
    (view.peers[0].status.streams, view.peers[0].status.copy) = (false, diverged.clone());
    assert_eq!(CopyState::default().next(&view, SourceCheck::default()), diverged);
    let rebuilt = CopyState { rebuilds: 1, ..CopyState::default() };
    (view.peers[0].status.streams, view.peers[0].status.copy) = (true, rebuilt.clone());
    assert_eq!(diverged.next(&view, SourceCheck::default()), diverged);
    assert_eq!(diverged.next(&emptied(view), SourceCheck::default()), rebuilt);
}

#[test]
fn an_empty_instance_does_not_begin_to_lead_while_a_volume_is_unheard() {
    let mut view = View { lead: Seen::Empty, peers: Vec::new(), ..emptied(at_rest(0)) };
    view.own.beat.lost_primary = true;
    assert_eq!(decide(&view), None);
    assert_eq!(decide(&View { pvcs: None, ..view.clone() }), None);
    assert_eq!(named(&View { pvcs: Some(vec![Ordinal(0)]), ..view }), Some((0, 1)));
}

#[test]
fn an_emptied_leader_hands_over_to_a_copy_and_copies_the_source_only_if_there_is_none() {
    let mut view = emptied(at_rest(0));
    assert_eq!(named(&view), Some((2, 5)));
    view.peers.iter_mut().for_each(|peer| peer.beat.answers = false);
    assert_eq!(decide(&view), None);
    view.peers.iter_mut().for_each(|peer| peer.beat.data = Data::Absent);
    assert_eq!(decide(&view), Some(Step::CopySource(SYSTEM)));
    view.peers.pop();
    assert_eq!(decide(&view), None);
}

#[test]
fn another_database_is_neither_served_nor_erased() {
    let mut view = View { fault: Some(Fault::WalGone), rebuild: true, ..at_rest(1) };
    view.own.beat.data = Data::Complete(SystemId(78));
    assert_eq!(decide(&view), Some(Step::Stop));
    assert_eq!(decide(&View { server: Server::Stopped, ..view }), None);
}

#[test]
fn the_leader_opens_the_first_election_in_a_later_term_and_the_others_wait_for_it() {
    assert_eq!(decide(&View { has_source: false, ..at_rest(1) }), None);
    let Some(Step::Promote(first)) = decide(&View { has_source: false, ..at_rest(0) }) else { panic!() };
    assert_eq!((first.term, first.last_primary(), first.system), (Term(5), None, None));
}

#[test]
fn an_outdated_spec_takes_no_instance_back_after_the_promotion() {
    let view = View { promoted: true, lead: Seen::Empty, server: Server::Stopped, ..at_rest(0) };
    assert_eq!(decide(&view), None);
    assert_eq!(decide(&View { has_source: false, ..view }), Some(Step::EnterHa));
}

#[test]
fn a_copy_of_the_source_is_abandoned_once_another_instance_shows_data_of_its_own() {
    assert!(!Step::CopySource(SYSTEM).is_stale(&at_rest(0)));
    assert!(Step::CopySource(SYSTEM).is_stale(&View { promoted: true, ..at_rest(0) }));
}

#[test]
fn a_cluster_without_a_copy_is_not_promoted_to_an_empty_database() {
    let mut view = View { has_source: false, server: Server::Stopped, peers: Vec::new(), ..at_rest(0) };
    (view.own.beat.data, view.own.beat.answers, view.own.status.streams) = (Data::Absent, false, false);
    view.pvcs = Some(vec![Ordinal(0)]);
    assert_eq!(decide(&view), None);
}

#[test]
fn a_promotion_before_any_instance_has_led_does_not_reach_initdb() {
    let mut view = View { has_source: false, lead: Seen::Empty, server: Server::Stopped, ..at_rest(0) };
    view.own = Peer::default();
    (view.peers, view.policy.instances, view.pvcs) = (Vec::new(), 1, Some(vec![Ordinal(0)]));
    assert_eq!(decide(&view), Some(Step::EnterHa));
    view.promotion_requested = true;
    assert_eq!(named(&view), Some((0, 1)));
    assert_eq!(decide(&View { promoted: true, ..view }), Some(Step::EnterHa));
}
