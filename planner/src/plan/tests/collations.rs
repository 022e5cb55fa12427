//! A rollout of an image that sorts text differently.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::Problem;
use pgkeel_common::conditions::STALLED;
use pgkeel_common::reason::Reason;
use serde_json::json;

use super::assert_says;
use super::changes::{led_by, rolling};
use crate::fixture::{Sim, deleted};

const NOTHING: [&str; 0] = [];

fn change_collation(sim: &mut Sim, ordinal: u16) {
    (sim.instance(ordinal).role_label, sim.instance(ordinal).image_id) = (None, Some("trixie".into()));
    sim.report(ordinal).problems = vec![Problem { reason: Reason::CollationChanged, message: "2.41".into() }];
}

/// Makes an edit, and lets the agents take it up.
fn edit(sim: &mut Sim, fields: serde_json::Value) -> Vec<String> {
    sim.edit(fields);
    deleted(&sim.settle())
}

#[test]
fn it_stops_at_the_first_standby_until_the_spec_consents() {
    let mut sim = rolling();
    change_collation(&mut sim, 2);
    assert_eq!(sim.planned(), NOTHING);
    assert_says(&sim, STALLED, "True CollationChanged: shop-2: 2.41");
    let status = sim.status();
    assert_eq!((status.ready_replicas, status.instances[2].ready), (Some(2), false));

    assert_eq!(edit(&mut sim, json!({"upgrade": {"reindex": true}})), ["shop-1"]);
    assert_says(&sim, STALLED, "False");
}

#[test]
fn another_image_goes_to_that_standby_first() {
    let mut sim = led_by(0);
    change_collation(&mut sim, 1);
    sim.edit(json!({"image": "postgres:17.9"}));
    assert_says(&sim, STALLED, "False");
    assert_eq!(deleted(&sim.settle()), ["shop-1"]);
}

#[test]
fn under_a_floating_tag_consent_replaces_each_older_pod_once() {
    let mut sim = led_by(0);
    change_collation(&mut sim, 2);
    sim.instance(2).created += SignedDuration::from_secs(1);
    assert_eq!(sim.planned(), NOTHING);
    let mut newer = sim.clone();
    assert_eq!(edit(&mut sim, json!({"upgrade": {"reindex": true}})), ["shop-1"]);

    newer.instance(1).created += SignedDuration::from_secs(2);
    assert_eq!(edit(&mut newer, json!({"upgrade": {"reindex": true}})), ["shop-0"]);
}

#[test]
fn a_standby_that_has_yet_to_replay_the_rebuild_needs_nothing() {
    for consent in [false, true] {
        let mut sim = Sim::healthy(json!({"replicas": 2, "upgrade": {"reindex": consent}}));
        change_collation(&mut sim, 1);
        sim.instance(1).created += SignedDuration::from_secs(1);
        sim.instance(0).image_id = Some("trixie".into());
        assert_eq!(sim.planned(), NOTHING);
        assert_says(&sim, "Reconciling", "True CollationChanged");
    }
}
