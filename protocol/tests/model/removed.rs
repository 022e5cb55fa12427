//! Each rule is needed: the same search passes with it, and finds a breach without it.

use pgkeel_protocol::Durability::{Asynchronous, Preferred};

use crate::{
    at_rest,
    check::Search,
    faults::{Fault, Fault::*, Mishap::*, Trouble::*},
    promises::Breach,
    rules::Rule,
    world::World,
};

fn is_needed(rule: Rule, start: World, budget: u8, allows: fn(Fault) -> bool, breach: Breach) {
    Search::new(start.clone(), budget, allows).exhaust(&format!("with {rule:?}")).passes();
    let start = World { without: Some(rule), ..start };
    Search::new(start, budget, allows).exhaust(&format!("without {rule:?}")).finds(breach);
}

/// A primary that went on alone, and whose standby has just come back.
fn rejoining() -> World {
    let mut world = at_rest(2, Preferred);
    world.inflict(Begin(Down(1)));
    world.run_until_rest();
    world.repair();
    world
}

#[test]
fn a_voter_that_reports_without_fencing_confirms_commits_beyond_its_report() {
    let allows = |fault| matches!(fault, Begin(Frozen(0) | Lag(1 | 2)));
    is_needed(Rule::Fencing, at_rest(3, Preferred), 2, allows, Breach::OldPrimaryAcknowledges);
}

#[test]
fn an_election_without_every_voter_loses_a_commit() {
    let allows = |fault| matches!(fault, Begin(Lag(1) | Down(0 | 2)));
    is_needed(Rule::AllVoters, at_rest(3, Preferred), 3, allows, Breach::NotOnPrimary);
}

#[test]
fn replacing_a_lost_record_without_every_claim_loses_a_commit() {
    let allows = |fault| matches!(fault, DeleteRecord | Begin(Apart(0)));
    is_needed(Rule::AllClaims, at_rest(3, Preferred), 2, allows, Breach::NotOnPrimary);
}

#[test]
fn dropping_a_voter_before_the_other_has_caught_up_exposes_a_commit() {
    let allows = |fault| matches!(fault, Begin(Lag(1)) | Leave(2));
    is_needed(Rule::BarrierWaits, at_rest(3, Preferred), 2, allows, Breach::NotOnVoter);
}

#[test]
fn dropping_a_voter_whose_sender_still_releases_commits_exposes_a_commit() {
    let allows = |fault| matches!(fault, Begin(Lag(1)) | Leave(2));
    is_needed(Rule::BarrierSeesSenders, at_rest(3, Preferred), 2, allows, Breach::NotOnVoter);
}

#[test]
fn naming_a_first_voter_before_a_commit_was_seen_to_wait_exposes_a_commit() {
    is_needed(Rule::Gate, rejoining(), 1, |fault| fault == Begin(Lag(1)), Breach::NotOnVoter);
}

#[test]
fn emptying_the_list_on_the_strength_of_a_read_exposes_a_commit() {
    let allows = |fault| matches!(fault, Step(0, LateWrite) | Begin(Lag(1) | Down(1)) | Leave(1) | Crash(0));
    is_needed(Rule::OwnWrite, rejoining(), 2, allows, Breach::NotOnVoter);
}

#[test]
fn resuming_after_a_final_position_was_sent_loses_a_commit() {
    let allows = |fault| matches!(fault, Switchover(None) | Crash(0) | Begin(NoApi(0)));
    is_needed(Rule::Retiring, at_rest(2, Preferred), 3, allows, Breach::NotOnPrimary);
}

#[test]
fn a_wiped_volume_that_keeps_its_id_loses_a_commit() {
    let allows = |fault| matches!(fault, Wipe { new_pvc: false, .. });
    is_needed(Rule::NewId, at_rest(3, Preferred), 1, allows, Breach::NotOnPrimary);
}

#[test]
fn a_timeline_that_is_used_twice_mixes_two_logs() {
    let allows = |fault| matches!(fault, Switchover(Some(1)) | Begin(Down(1)));
    is_needed(Rule::ReservedTimelines, at_rest(3, Preferred), 2, allows, Breach::StreamsOntoOtherWal);
}

#[test]
fn an_asynchronous_primary_that_does_not_stop_itself_acknowledges_beside_its_successor() {
    let allows = |fault| fault == Begin(Cut(0));
    is_needed(Rule::SelfFencing, at_rest(3, Asynchronous), 1, allows, Breach::OldPrimaryAcknowledges);
}
