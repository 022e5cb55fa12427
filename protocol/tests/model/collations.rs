//! An instance whose image sorts text differently leads only when no other can.

use pgkeel_protocol::Durability::Preferred;

use crate::{
    any, at_rest,
    check::Search,
    faults::{Fault::*, Trouble::*},
    world::World,
};

fn with_changed(size: usize, changed: usize) -> World {
    let mut world = at_rest(size, Preferred);
    world.nodes[changed].collation_changed = true;
    world.changed();
    world.after(&[])
}

#[test]
fn another_standby_leads_even_one_that_has_to_catch_up_first() {
    assert_eq!(at_rest(3, Preferred).after(&[Begin(Down(0))]).leader(), Some(1));
    assert_eq!(with_changed(3, 1).after(&[Begin(Down(0))]).leader(), Some(2));

    let mut world = with_changed(3, 1);
    world.inflict(Begin(Lag(2)));
    world.inflict(Begin(Down(0)));
    assert!(world.nodes[2].files.end() < world.nodes[1].files.end());
    world.troubles.retain(|&trouble| trouble != Lag(2));
    assert_eq!(world.after(&[]).leader(), Some(2));
}

#[test]
fn a_primary_that_crashed_leads_again() {
    assert_eq!(at_rest(2, Preferred).after(&[PostgresCrash(0)]).leader(), Some(1));
    assert_eq!(with_changed(2, 1).after(&[PostgresCrash(0)]).leader(), Some(0));
}

#[test]
fn no_switchover_begins_for_it() {
    let before = with_changed(3, 1);
    assert_eq!(before.clone().after(&[Switchover(Some(1))]).record, before.record);
    assert_eq!(before.after(&[Switchover(None)]).leader(), Some(2));
}

#[test]
fn it_leads_when_no_other_is_left() {
    assert_eq!(with_changed(2, 1).after(&[Begin(Down(0))]).leader(), Some(1));
}

#[test]
fn a_cluster_with_one_withstands_any_fault() {
    for size in [2, 3] {
        Search::new(with_changed(size, 1), 1, any).exhaust("a changed collation").passes();
    }
}
