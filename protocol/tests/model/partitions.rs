//! A primary that has lost its standbys still reaches the API server, so it takes part in their election.

use pgkeel_protocol::Durability::{self, Asynchronous, Preferred, Required};

use crate::{
    at_rest,
    clock::TIMEOUT,
    faults::{Fault::*, Trouble::*},
    world::World,
};

/// The voters have opened an election, and the old primary has done all that it can before they go on.
fn with_slow_voters(size: usize, mode: Durability) -> World {
    let mut world = at_rest(size, mode);
    world.inflict(Begin(Apart(0)));
    // In `Asynchronous` it would drop its voters first.
    world.inflict(Begin(Slow(0)));
    while world.leader().is_some() {
        if world.idle {
            world.tick();
        }
        world.advance();
    }
    world.troubles.retain(|&trouble| trouble != Slow(0));
    (1..size).for_each(|i| world.inflict(Begin(Slow(i))));
    world.run_until_idle();
    world
}

#[test]
fn it_leaves_the_election_to_voters_that_are_slow() {
    for (size, mode) in [2, 3, 5].into_iter().flat_map(|size| [(size, Preferred), (size, Required)]) {
        let mut world = with_slow_voters(size, mode);
        while world.leader().is_none() && world.nodes[0].agent.clocks.lead < 2 * TIMEOUT {
            world.tick();
            world.run_until_idle();
        }
        assert_eq!(world.leader(), None, "{size}, {mode:?}");

        world.troubles.retain(|trouble| !matches!(trouble, Slow(_)));
        world.changed();
        let world = world.after(&[]);
        assert!(matches!(world.leader(), Some(1..)), "{size}, {mode:?}");
    }
}

#[test]
fn it_leads_again_if_the_voters_die() {
    let world = with_slow_voters(3, Preferred).after(&[Begin(Down(1)), Begin(Down(2))]);
    assert_eq!(world.leader(), Some(0));
    assert!(world.serves());
}

#[test]
fn it_leads_again_at_once_if_it_alone_has_the_last_commits() {
    assert_eq!(with_slow_voters(3, Asynchronous).leader(), Some(0));
}

#[test]
fn a_primary_that_alone_has_long_lost_the_api_server_gives_way_and_needs_no_rewind() {
    for (size, mode) in [(2, Preferred), (3, Preferred), (3, Required), (3, Asynchronous)] {
        let world = at_rest(size, mode).after(&[Begin(CutOff(0))]);
        assert_eq!(world.leader(), Some(1), "{size}, {mode:?}");
        assert_eq!(world.repaired().nodes[0].stored.id.nonce, 0, "{size}, {mode:?}");
    }
}

#[test]
fn it_stays_if_a_voter_has_lost_the_api_server_too_or_commits_would_wait() {
    let serves_on = |world: World| world.leader() == Some(0) && world.serves();
    assert!(serves_on(at_rest(3, Preferred).after(&[Begin(NoApi(1)), Begin(CutOff(0))])));
    assert!(serves_on(at_rest(2, Required).after(&[Begin(CutOff(0))])));
}

#[test]
fn a_primary_that_nobody_can_connect_to_is_replaced() {
    for mode in [Preferred, Required] {
        assert_eq!(at_rest(3, mode).after(&[Begin(NoIngress(0))]).leader(), Some(1), "{mode:?}");
    }
}
