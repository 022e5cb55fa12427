//! Who acts first must not decide whether a cluster gets over one fault.
//!
//! The search counts a delay as a second fault, after which the protocol may choose to wait.

use pgkeel_protocol::{Durability, Seen, ha::Decision};

use crate::{
    at_rest,
    faults::{
        Fault, MODES,
        Trouble::{self, *},
    },
    world::World,
};

/// The others do all that they can before these take their next step. No time passes.
fn overtaken(mut world: World, slow: &[usize]) -> World {
    slow.iter().for_each(|&i| world.add(Slow(i)));
    world.changed();
    world.run_until_idle();
    world.troubles.retain(|trouble| !matches!(trouble, Slow(_)));
    world.changed();
    world.after(&[])
}

fn troubles(size: usize) -> impl Iterator<Item = Trouble> {
    let own = (0..size).flat_map(|i| [Down(i), Cut(i), Apart(i), Frozen(i), Lag(i)]);
    own.chain((1..size).flat_map(|j| (0..j).map(move |i| Split(i, j))))
}

#[test]
fn commits_go_on_after_one_fault_whichever_instance_is_first_or_last_to_act() {
    for (size, mode) in [3, 5].into_iter().flat_map(|size| MODES.map(|mode| (size, mode))) {
        for trouble in troubles(size) {
            let mut world = at_rest(size, mode);
            world.inflict(Fault::Begin(trouble));
            while !world.is_at_rest() {
                for i in 0..size {
                    for slow in [vec![i], (0..size).filter(|&j| j != i).collect()] {
                        let end = overtaken(world.clone(), &slow);
                        assert!(end.serves(), "{mode:?}, {trouble:?}, {slow:?} slow\n{}", end.describe());
                    }
                }
                if world.idle { world.tick() } else { world.advance() }
            }
        }
    }
}

/// Stopping would abandon the write that it has won with, and cost the new cluster a second election.
#[test]
fn the_first_primary_does_not_stop_if_a_peer_sees_its_win_before_it_does() {
    let mut world = World::new(2, Durability::Preferred);
    while world.current().is_none_or(|record| record.primary().is_none()) {
        if world.idle { world.tick() } else { world.advance() }
    }
    world.add(Slow(0));
    world.changed();
    world.run_until_idle();

    let (machine, mut view) = (&world.nodes[0].agent.machine, world.view(0));
    let election = machine.record().unwrap().clone();
    assert!(election.election().is_some() && view.peers[0].beat.serial > election.serial);
    view.record = Seen::Holds(election);
    assert!(matches!(machine.decide(&view), Decision::Wait(_)), "{:?}", machine.decide(&view));
}
