use pgkeel_protocol::{Durability, Ordinal, Serial, Term};

use super::*;

const OLD: SystemId = SystemId(7);
const NEW: SystemId = SystemId(8);
const NOTE: Marker = Marker { version: 1, from: 17, to: 18, old: OLD, new: Some(NEW), failures: 0 };

fn member(ordinal: u16) -> Member {
    Member { ordinal: Ordinal(ordinal), id: InstanceId::default() }
}

fn led_by(ordinal: u16) -> Record {
    Record {
        system: Some(OLD),
        serial: Serial(9),
        term: Term(4),
        timeline: Timeline(5),
        durability: Durability::Required,
        lead: Lead::Primary(member(ordinal)),
        voters: vec![member(2)],
    }
}

fn holding(system: SystemId) -> Stored {
    Stored { data: Data::Complete(system), ..Stored::default() }
}

fn converted<'a>(stored: &'a Stored, record: &'a Record) -> VolumeState<'a> {
    let (marker, ready, record) = (Some(NOTE), Some(NEW), Some(record));
    VolumeState { major: 18, upgrading: true, me: member(0), stored, marker, ready, record, lineage: None }
}

#[test]
fn only_the_last_primarys_finished_conversion_is_committed() {
    let (stored, ours, theirs) = (holding(OLD), led_by(0), led_by(1));
    let scene = converted(&stored, &ours);
    let Action::Commit(next) = decide(scene) else { panic!("it does not commit") };
    assert_eq!((next.system, next.term, next.last_primary()), (Some(NEW), Term(5), Some(member(0))));
    assert!(next.voters.is_empty() && next.durability == Durability::Required);

    let restored = Member { id: InstanceId { nonce: 0, pvc: PvcId(1) }, ..member(0) };
    for unsafe_scene in [
        VolumeState { record: Some(&theirs), ..scene },
        VolumeState { record: None, ..scene },
        VolumeState { ready: None, ..scene },
        VolumeState { me: restored, ..scene },
    ] {
        assert!(matches!(decide(unsafe_scene), Action::Refuse(why) if why.ends_with("an image of 17")));
    }
}

#[test]
fn the_old_image_undoes_a_conversion_until_it_is_committed_and_never_after() {
    let (stored, before) = (holding(OLD), led_by(0));
    assert_eq!(decide(VolumeState { major: 17, ..converted(&stored, &before) }), Action::Undo(NOTE));
    let after = successor(&before, member(0), NEW);
    let scene = converted(&stored, &after);
    assert_eq!(decide(scene), Action::Adopt(NEW));
    assert!(
        matches!(decide(VolumeState { major: 17, ..scene }), Action::Refuse(why) if why.contains("is committed"))
    );
}

#[test]
fn an_adopted_conversion_refuses_only_older_images() {
    assert_eq!([17, 18, 19].map(|major| is_too_old(major, NOTE, &holding(NEW))), [true, false, false]);
    assert!(!is_too_old(17, NOTE, &holding(OLD)));
}

#[test]
fn a_standby_gives_up_only_a_database_that_this_one_was_upgraded_from() {
    let (stored, stranger, before) = (holding(OLD), holding(SystemId(1)), led_by(1));
    let scene = VolumeState { marker: None, ready: None, ..converted(&stored, &before) };
    assert_eq!(decide(scene), Action::Wait);
    assert_eq!(decide(VolumeState { upgrading: false, ..scene }), Action::Nothing);

    let after = successor(&before, member(1), NEW);
    let lineage = extend_lineage(None, OLD, NEW, 18);
    let scene = VolumeState { upgrading: false, record: Some(&after), lineage: Some(&lineage), ..scene };
    assert_eq!(decide(scene), Action::Discard);
    assert_eq!(decide(VolumeState { stored: &stranger, ..scene }), Action::Nothing);
    assert_eq!(decide(VolumeState { record: Some(&before), ..scene }), Action::Nothing);
    let unrelated = successor(&before, member(1), SystemId(2));
    assert_eq!(decide(VolumeState { record: Some(&unrelated), ..scene }), Action::Nothing);
}

#[test]
fn a_second_upgrade_keeps_its_own_forebears_and_not_those_of_a_deleted_cluster() {
    let (first, stranger) = (extend_lineage(None, OLD, NEW, 17), SystemId(1));
    assert_eq!(extend_lineage(Some(first.clone()), NEW, SystemId(9), 18).former, [OLD, NEW]);
    assert_eq!(extend_lineage(Some(first), stranger, SystemId(9), 18).former, [stranger]);
}
