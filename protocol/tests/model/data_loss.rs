//! Every volume is empty, and the record says that there was data.

use pgkeel_protocol::{Durability::Preferred, Term, ha::Wait};

use crate::{
    at_rest,
    faults::{Fault::*, Trouble::*},
    world::World,
};

fn wiped(world: World, new_pvc: bool) -> World {
    let faults: Vec<_> = (0..world.nodes.len()).map(|node| Wipe { node, new_pvc }).collect();
    world.after(&faults)
}

#[track_caller]
fn assert_stalls(world: &World) {
    for node in &world.nodes {
        assert_eq!((node.files.system, &node.agent.wait), (None, &Some(Wait::DataLost)));
    }
}

#[test]
fn no_database_is_made_in_place_of_one_that_is_lost() {
    for (size, new_pvc) in [(1, true), (2, false), (3, true)] {
        let before = at_rest(size, Preferred);
        let world = wiped(before.clone(), new_pvc);
        assert_stalls(&world);
        assert_eq!(world.record, before.record);
    }
}

#[test]
fn nor_is_one_while_an_election_is_open() {
    let stopped = at_rest(2, Preferred).after(&[Leave(0), Leave(1)]);
    let mut record_lost = at_rest(2, Preferred).after(&[Begin(Down(0)), Begin(Down(1)), DeleteRecord]);
    record_lost.troubles.retain(|&trouble| trouble != Down(1));
    record_lost.changed();
    for world in [stopped, record_lost.after(&[])] {
        assert!(world.current().unwrap().election().is_some());
        assert_stalls(&wiped(world, true).repaired());
    }
}

#[test]
fn deleting_the_record_makes_a_new_one() {
    let world = wiped(at_rest(3, Preferred), true);
    let lost = world.current().unwrap().system;
    let world = world.after(&[DeleteRecord]);
    assert!(world.serves() && world.current().unwrap().system != lost);
}

#[test]
fn a_restore_replaces_only_the_loss_that_it_was_asked_for_and_never_data() {
    let asked = |mut world: World| {
        world.policy.start_over = world.current().map(|record| record.term);
        world.changed();
        world.after(&[])
    };
    let whole = at_rest(3, Preferred);
    let system = whole.current().unwrap().system;
    let one_left = asked(whole.clone()).after(&[0, 1].map(|node| Wipe { node, new_pvc: true }));
    assert_eq!(one_left.nodes[2].files.system, system);

    let restored = asked(wiped(whole, true));
    assert!(restored.serves() && restored.current().unwrap().system != system);
    assert_eq!(restored.policy.start_over, Some(Term(1)));
    assert_stalls(&wiped(restored, true));
}
