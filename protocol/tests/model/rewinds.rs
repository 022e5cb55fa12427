//! A copy that has diverged is rewound. The searches count a clone in its place as a breach.

use pgkeel_protocol::{
    Durability::Preferred,
    ha::{Rewind, Step},
};

use crate::{
    at_rest,
    faults::{Fault::*, Mishap::Fails, Trouble::*},
    world::World,
};

/// The first primary has WAL of its own, and has come this far since its return.
fn returned(reached: fn(&World) -> bool) -> World {
    let mut world = at_rest(3, Preferred).after(&[Begin(Cut(0))]);
    world.repair();
    while !reached(&world) {
        assert!(!world.idle, "\n{}", world.describe());
        world.advance();
    }
    world
}

fn is_rewinding(world: &World) -> bool {
    matches!(world.nodes[0].agent.running.as_ref().map(|it| &it.step), Some(Step::Rewind(_)))
}

fn is_kept(world: &World) -> bool {
    !world.past.may_clone && world.nodes[0].stored.data.is_complete()
}

#[test]
fn a_crash_before_the_rewind_or_after_it_costs_no_clone() {
    assert!(is_kept(&returned(|world| world.nodes[0].stored.rewindable).after(&[Crash(0)])));
    let rewound = returned(|world| matches!(world.nodes[0].rewind, Rewind::Done(_)));
    assert!(is_kept(&rewound.clone().after(&[Crash(0)])));
    assert!(is_kept(&rewound.after(&[Switchover(Some(2))])));
}

#[test]
fn a_rewind_that_fails_is_tried_again() {
    assert!(is_kept(&returned(is_rewinding).after(&[Step(0, Fails)])));
}

#[test]
fn a_rewind_outlasts_a_silent_primary_and_a_crash_half_way() {
    assert!(is_kept(&returned(is_rewinding).after(&[Begin(Split(0, 1))]).repaired()));
    assert!(is_kept(&returned(is_rewinding).after(&[Crash(0)])));
}
