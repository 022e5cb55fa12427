//! Single runs, for what a search does not ask: who wins, how soon, and what a wait names.

use pgkeel_protocol::{
    Data,
    Durability::{Asynchronous, Preferred},
    Ordinal, PvcId, Seen, SyncList, SystemId,
    ha::{Age, Api, Machine, View, Wait},
};

use crate::{
    at_rest,
    clock::TIMEOUT,
    faults::{
        Fault::{self, *},
        MODES,
        Trouble::*,
    },
    world::World,
};

impl World {
    pub fn after(mut self, faults: &[Fault]) -> Self {
        faults.iter().for_each(|&fault| self.inflict(fault));
        self.run_until_rest();
        assert_eq!(self.breach.or(self.breach_at_rest()), None, "\n{}", self.describe());
        self
    }

    pub fn repaired(mut self) -> Self {
        self.repair();
        self.after(&[])
    }

    pub fn leader(&self) -> Option<u16> {
        self.current()?.primary().map(|primary| primary.ordinal.0)
    }

    /// The half seconds that the protocol itself waits, until commits are acknowledged again.
    fn gap(mut self, fault: Fault) -> u8 {
        self.inflict(fault);
        self.run_until_idle();
        let mut gap = 0;
        while !self.serves() || matches!(fault, Begin(Cut(i)) if self.leader() == Some(i as u16)) {
            gap += self.next_alarm().unwrap();
            self.tick();
            self.run_until_idle();
        }
        gap
    }

    /// Every volume is copied to a new claim.
    pub fn restored(mut self) -> Self {
        for node in &mut self.nodes {
            node.pvc = PvcId(node.pvc.0 + 0x10);
            node.stored.id.pvc = node.pvc;
        }
        self.past.began_at_rest = false;
        self.after(&[CrashAll])
    }
}

fn awaited(ordinals: &[u16]) -> Option<Wait> {
    Some(Wait::Awaited(ordinals.iter().copied().map(Ordinal).collect()))
}

#[test]
fn over_a_lost_record_an_instance_catches_up_only_if_commits_will_wait_for_it() {
    for durability in MODES {
        let mut world = at_rest(3, durability).after(&[Begin(Down(2))]).after(&[Begin(Down(0))]);
        world = world.after(&[Begin(Down(1)), DeleteRecord]);
        assert!(world.nodes[2].files.end() < world.nodes[1].files.end());
        world.repair();
        let mut has_fetched = false;
        while !world.idle {
            world.advance();
            let step = world.nodes[2].agent.running.as_ref().map(|it| &it.step);
            has_fetched |= matches!(step, Some(pgkeel_protocol::ha::Step::Fetch { .. }));
        }
        assert_eq!(has_fetched, durability != Asynchronous, "{durability:?}");
        assert!(world.after(&[]).serves());
    }
}

#[test]
fn an_asynchronous_primary_that_was_replaced_does_not_resume_over_a_lost_record() {
    let mut world = at_rest(2, Asynchronous).after(&[Begin(Down(0))]);
    assert_eq!(world.leader(), Some(1));
    world = world.after(&[Begin(Down(1)), DeleteRecord]);
    world.troubles.retain(|&trouble| trouble != Down(0));
    world.changed();
    assert_eq!(world.after(&[]).repaired().leader(), Some(1));
}

#[test]
fn only_a_silent_primary_costs_a_time_out() {
    for mode in MODES {
        for fault in
            [Switchover(None), Switchover(Some(2)), Leave(0), Leave(1), Begin(Down(1)), PostgresCrash(0)]
        {
            // In `Asynchronous` the failed primary starts as a standby, to offer its last commits.
            let gap = u8::from(mode == Asynchronous && fault == PostgresCrash(0));
            assert!(at_rest(3, mode).gap(fault) <= gap, "{mode:?}, {fault:?}");
        }
        // Nothing but a second timeout shows that a primary in `Asynchronous` has stopped.
        let gap = if mode == Asynchronous { 2 * TIMEOUT } else { TIMEOUT };
        for fault in [Begin(Down(0)), Begin(Cut(0))] {
            assert_eq!(at_rest(3, mode).gap(fault), gap, "{mode:?}, {fault:?}");
        }
    }
}

#[test]
fn a_switchover_ends_on_its_target_even_one_that_is_no_voter() {
    for mode in MODES {
        for target in 1..5 {
            assert_eq!(at_rest(5, mode).after(&[Switchover(Some(target))]).leader(), Some(target as u16));
        }
    }
}

#[test]
fn a_switchover_to_a_standby_that_cannot_catch_up_returns_to_the_primary() {
    let world = at_rest(2, Asynchronous).after(&[Begin(Lag(1)), Switchover(Some(1))]);
    assert_eq!((world.leader(), world.current().unwrap().term.0), (Some(0), 2));
}

#[test]
fn a_switchover_waits_for_a_last_primary_that_is_slow_to_offer_its_commits() {
    let mut world = at_rest(2, Asynchronous);
    world.inflict(Begin(Lag(1)));
    world.inflict(Switchover(Some(1)));
    world.run_until_idle();
    let before = world.acknowledged.clone();
    world.inflict(Begin(Slow(0)));
    while world.leader().is_none() && world.nodes[1].agent.clocks.lead < 2 * TIMEOUT {
        world.tick();
        world.run_until_idle();
    }
    assert!(world.repaired().acknowledged.starts_with(&before));
}

#[test]
fn after_all_have_stopped_together_any_one_volume_can_lead() {
    for (mode, i) in MODES.into_iter().flat_map(|mode| [0, 1, 2].map(|i| (mode, i))) {
        let mut world = at_rest(3, mode).after(&[Leave(0), Leave(1), Leave(2)]);
        assert_eq!(world.troubles, [Down(0), Down(1), Down(2)]);
        let before = world.acknowledged.clone();
        world.troubles.remove(i);
        world.changed();
        let world = world.after(&[]);
        assert_eq!(world.leader(), Some(i as u16), "{mode:?}");
        assert!(world.nodes[i].files.log.starts_with(&before));
    }
}

#[test]
fn a_primary_that_stopped_itself_does_not_resume_only_to_stop_again() {
    let world = at_rest(2, Asynchronous);
    let machine = Machine::new(Ordinal(0), world.nodes[0].stored.clone());
    // The voter's last heartbeat may outlast the timeout by a moment.
    let view = View { silence: Age::Overdue, api: Api::Unreachable, ..world.view(0) };
    assert_eq!(machine.decide(&view), Wait::Isolated.into());
    let heard_again = View { silence: Age::Fresh, ..view };
    assert_eq!(machine.decide(&heard_again), pgkeel_protocol::ha::Step::Resume(SyncList::Off).into());
}

#[test]
fn a_frozen_primary_keeps_the_voters_that_replace_it() {
    assert_eq!(at_rest(3, Preferred).after(&[PostgresHang(0)]).leader(), Some(1));
}

#[test]
fn with_failover_disabled_standbys_wait_and_say_so() {
    let mut world = at_rest(3, Preferred);
    world.policy.failover_enabled = false;
    world.past.began_at_rest = false;
    assert_eq!(world.clone().after(&[PostgresCrash(0)]).leader(), Some(0));
    assert_eq!(world.clone().after(&[PostgresHang(0)]).leader(), Some(0));
    assert_eq!(world.clone().after(&[Switchover(Some(2))]).leader(), Some(2));

    world.inflict(Begin(Down(0)));
    world.run_until_rest();
    assert_eq!(world.leader(), Some(0));
    assert_eq!(world.nodes[1].agent.wait, Some(Wait::FailoverDisabled));
    assert_eq!(world.after(&[Force(1)]).leader(), Some(1));
}

#[test]
fn a_primary_that_went_on_alone_is_replaced_only_by_force() {
    let world = at_rest(2, Preferred).after(&[Begin(Lag(1))]).after(&[Begin(Down(0))]);
    assert_eq!((world.leader(), &world.nodes[1].agent.wait), (Some(0), &awaited(&[0])));

    let before = world.acknowledged.clone();
    let world = world.after(&[Force(1)]).repaired();
    assert_eq!(world.leader(), Some(1));
    assert!(!world.acknowledged.starts_with(&before));
}

#[test]
fn a_forced_failover_first_fetches_what_a_peer_has() {
    let world = at_rest(3, Preferred).after(&[Begin(Split(0, 1))]).after(&[Begin(Down(0)), Begin(Down(2))]);
    assert_eq!(world.nodes[1].agent.wait, awaited(&[0, 2]));
    let before = world.acknowledged.clone();
    assert!(!world.nodes[1].files.log.starts_with(&before));

    let mut world = world;
    world.troubles.retain(|&trouble| trouble != Down(2));
    let world = world.after(&[Force(1)]);
    assert_eq!(world.leader(), Some(1));
    assert!(world.nodes[1].files.log.starts_with(&before));
}

#[test]
fn a_forced_failover_of_an_earlier_term_does_nothing() {
    let mut world = at_rest(3, Preferred).after(&[Force(1)]).after(&[Switchover(Some(2))]);
    assert!(world.policy.forced_failover.is_some());
    world = world.after(&[Crash(1)]);
    assert_eq!(world.leader(), Some(2));
}

#[test]
fn a_lost_record_leaves_the_primary_serving_until_every_claim_is_heard() {
    let world = at_rest(3, Preferred).after(&[Begin(Down(2))]).after(&[DeleteRecord]);
    assert_eq!(world.record, Seen::Empty);
    assert_eq!(world.nodes[0].agent.wait, Some(Wait::RecordLost(vec![Ordinal(2)])));
    assert!(world.nodes[0].agent.beat.as_ref().unwrap().answers);
    assert!(world.repaired().leader().is_some());
}

#[test]
fn an_instance_that_knew_later_terms_follows_a_winner_forced_over_a_lost_record() {
    let mut world = at_rest(3, Preferred).after(&[Begin(Down(2))]);
    for target in [1, 0, 1] {
        world = world.after(&[Switchover(Some(target))]);
    }
    world = world.after(&[Begin(Down(0)), Begin(Down(1)), DeleteRecord]);
    world.troubles.retain(|&trouble| trouble != Down(2));
    world = world.after(&[]);
    assert_eq!((world.leader(), &world.nodes[2].agent.wait), (None, &awaited(&[0, 1])));
    assert_eq!(world.after(&[Force(2)]).repaired().leader(), Some(2));
}

#[test]
fn a_record_that_was_rolled_back_is_replaced_and_nothing_is_lost() {
    let world = at_rest(3, Preferred);
    let old = world.record.clone();
    let mut world = world.after(&[Switchover(Some(1))]);
    let term = world.current().unwrap().term;
    (world.record, world.version) = (old, world.version + 1);
    world.idle = false;
    // The old record breaks the promises by itself, so they are judged from its replacement on.
    while world.current().unwrap().term <= term {
        world.advance();
        assert!(!world.idle);
    }
    world.breach = None;
    assert!(world.after(&[]).leader().is_some());
}

#[test]
fn volumes_restored_under_new_claims_elect_the_newest() {
    let world = at_rest(3, Preferred).after(&[Switchover(Some(2))]).after(&[Begin(Lag(0)), Begin(Lag(1))]);
    let before = world.acknowledged.clone();
    let world = world.restored().repaired();
    assert!(world.leader().is_some() && world.acknowledged.starts_with(&before));
}

#[test]
fn another_database_is_neither_served_nor_erased() {
    let mut world = at_rest(3, Preferred).after(&[Begin(Down(2))]);
    let foreign = SystemId(99);
    let node = &mut world.nodes[2];
    (node.files.system, node.stored.data) = (Some(foreign), Data::Complete(foreign));
    node.stored.record.as_mut().unwrap().system = Some(foreign);
    let files = node.files.clone();
    world.crash(2);
    world.repair();
    world.run_until_rest();
    assert_eq!((world.breach, world.leader()), (None, Some(0)));
    assert_eq!(world.nodes[2].agent.wait, Some(Wait::ForeignData));
    assert!(!world.runs(2));

    world.inflict(DeleteRecord);
    world.run_until_rest();
    assert_eq!((world.breach, world.leader()), (None, None));
    assert_eq!(world.nodes[0].agent.wait, Some(Wait::MixedData));
    assert_eq!(world.nodes[2].files, files);
}

/// The ordinals of the voters at rest, with the instances in these zones and on these nodes.
fn voters(world: World, places: &[(u8, u8)]) -> Vec<u16> {
    let mut world = world;
    world.nodes.iter_mut().zip(places).for_each(|(node, &place)| node.place = place);
    world.changed();
    world.run_until_rest();
    assert_eq!(world.breach, None, "\n{}", world.describe());
    world.current().unwrap().voters.iter().map(|voter| voter.ordinal.0).collect()
}

#[test]
fn a_standby_beside_the_primary_votes_only_while_none_is_further_away() {
    for start in [World::new, at_rest] {
        assert_eq!(voters(start(3, Preferred), &[(0, 0), (0, 0), (0, 0)]), [1, 2]);
        assert_eq!(voters(start(3, Preferred), &[(0, 0), (0, 0), (0, 1)]), [2]);
        assert_eq!(voters(start(3, Preferred), &[(0, 0), (1, 1), (0, 2)]), [1]);
        assert_eq!(voters(start(5, Preferred), &[(0, 0), (0, 0), (0, 1), (1, 2), (2, 3)]), [3, 4]);
    }
    let without_the_far_one = at_rest(3, Preferred).after(&[Begin(Down(2))]);
    assert_eq!(voters(without_the_far_one, &[(0, 0), (0, 0), (1, 1)]), [1]);
}

#[test]
fn of_two_standbys_with_the_same_wal_the_one_that_has_replayed_more_wins() {
    let mut world = at_rest(3, Preferred);
    world.nodes[1].replay_lag = 1;
    assert_eq!(world.clone().after(&[Begin(Down(0))]).leader(), Some(2));
    assert_eq!(world.after(&[Switchover(Some(1))]).leader(), Some(1));
}

#[test]
fn a_standby_that_lacks_a_logical_slot_wins_only_if_no_other_can() {
    let lacking = |size| {
        let mut world = at_rest(size, Preferred);
        world.nodes[1].lacks_slots = true;
        world
    };
    assert_eq!(lacking(2).after(&[Begin(Down(0))]).leader(), Some(1));
    assert_eq!(lacking(3).after(&[Begin(Down(0))]).leader(), Some(2));

    let mut world = lacking(3);
    world.inflict(Begin(Lag(2)));
    world.inflict(Begin(Down(0)));
    world.troubles.retain(|&trouble| trouble != Lag(2));
    assert_eq!(world.after(&[]).leader(), Some(2));
    crate::Search::new(lacking(3), 1, crate::any).exhaust("a standby without a slot").passes();
}
