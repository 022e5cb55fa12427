use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::upgrade::{InitdbOptions, Lineage, UpgradeResult};
use pgkeel_common::conditions::{READY, STALLED};
use pgkeel_protocol::SystemId;
use serde_json::{Value, json};

use super::{assert_says, condition};
use crate::fixture::{Sim, topology};
use crate::kind::Kind;
use crate::plan::DryRunResult;

pub const CHECK: &str = "shop-upgrade-check";
const CONVERSION: &str = "shop-upgrade";

pub fn checking(spec: Value) -> Sim {
    let mut sim = Sim::healthy(spec);
    sim.edit(json!({"image": "postgres:18", "upgrade": {"toVersion": 18}}));
    assert_eq!(sim.settle(), ["apply StatefulSet shop", "create Pod shop-upgrade-check"]);
    sim
}

fn converting() -> Sim {
    let mut sim = checking(json!({}));
    ends(&mut sim, CHECK, json!(UpgradeResult::Passed(InitdbOptions::default())));
    sim
}

fn starting() -> Sim {
    let mut sim = converting();
    sim.snapshot.topology.instances.clear();
    ends(&mut sim, CONVERSION, json!(UpgradeResult::Converted(String::new())));
    sim
}

/// A null is no finding.
pub fn ends(sim: &mut Sim, pod: &str, result: Value) -> Vec<String> {
    assert!(has(sim, pod), "there is no {pod}");
    let (now, message) = (sim.now.to_string(), result.to_string());
    let state = json!({"terminated": {"exitCode": 0, "message": message, "finishedAt": now}});
    let container = json!({"name": "postgres", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let fields =
        json!({"metadata": {"creationTimestamp": now}, "status": {"containerStatuses": [container]}});
    sim.tamper(Kind::Pod, pod, fields);
    sim.settle()
}

fn has(sim: &Sim, pod: &str) -> bool {
    sim.snapshot.object(Kind::Pod, pod).is_some()
}

/// The major that the agents are told, the image, and the count.
fn applied(sim: &Sim) -> (u32, String, u16) {
    let image = sim.snapshot.accepted_spec().unwrap().image.0;
    (sim.snapshot.config().unwrap().major, image, sim.snapshot.count())
}

fn on(major: u32, count: u16) -> (u32, String, u16) {
    (major, format!("postgres:{major}"), count)
}

fn revert(sim: &mut Sim) {
    sim.edit(json!({"image": "postgres:17", "upgrade": null}));
    sim.settle();
}

fn commit(sim: &mut Sim) {
    sim.snapshot.topology.record.as_mut().unwrap().system = Some(SystemId(2));
    sim.settle();
}

#[test]
fn a_failed_check_stalls_stops_nothing_and_is_repeated() {
    let mut sim = checking(json!({}));
    ends(&mut sim, CHECK, json!(UpgradeResult::Failed("public.t.r is a regproc".into())));
    assert_eq!(applied(&sim), on(17, 3));
    assert!(condition(&sim, STALLED).ends_with("public.t.r is a regproc."));

    sim.now += SignedDuration::from_secs(20);
    assert_eq!(sim.settle(), ["delete Pod shop-upgrade-check", "create Pod shop-upgrade-check"]);
    assert_says(&sim, STALLED, "True UpgradeCheckFailed");
    revert(&mut sim);
    assert!(!has(&sim, CHECK));
    assert_says(&sim, READY, "True");
}

#[test]
fn the_downtime_that_the_check_expects_is_stated() {
    let mut sim = checking(json!({}));
    let mut shape = json!(InitdbOptions::default());
    shape["downtime"] = json!({"seconds": 600, "relations": 7, "largeObjects": 2_000_000});
    ends(&mut sim, CHECK, json!({"passed": shape}));
    assert!(condition(&sim, READY).ends_with("about 10 minutes, for 7 relations and 2000000 large objects."));
}

#[test]
fn a_custom_hba_lets_in_the_checking_pod_alone_and_only_while_it_runs() {
    let own = "hostssl app app all scram-sha-256";
    let mut sim = checking(json!({"hba": [own]}));
    sim.tamper(Kind::Pod, CHECK, json!({"status": {"podIPs": [{"ip": "10.0.0.7"}]}}));
    sim.settle();
    assert_eq!(
        sim.snapshot.config().unwrap().hba.unwrap(),
        ["hostssl all postgres 10.0.0.7/32 scram-sha-256", own]
    );
    ends(&mut sim, CHECK, json!(UpgradeResult::Failed("no".into())));
    assert_eq!(sim.snapshot.config().unwrap().hba.unwrap(), [own]);
}

#[test]
fn neither_a_sick_cluster_nor_a_hibernated_one_is_upgraded() {
    let mut sim = checking(json!({}));
    sim.instance(2).ready = false;
    ends(&mut sim, CHECK, json!(UpgradeResult::Passed(InitdbOptions::default())));
    assert_eq!(applied(&sim), on(17, 3));
    assert_says(&sim, READY, "False UpgradeWaiting");

    sim.edit(json!({"replicas": 0}));
    sim.settle();
    assert_eq!(applied(&sim), on(17, 0));
    assert_says(&sim, STALLED, "True UpgradeWaiting");
}

#[test]
fn the_new_major_starts_only_on_converted_data_and_after_every_old_pod_has_gone() {
    let mut sim = converting();
    assert_says(&sim, READY, "False Upgrading");
    assert_eq!(
        ends(&mut sim, CONVERSION, Value::Null),
        ["delete Pod shop-upgrade", "create Pod shop-upgrade"]
    );
    ends(&mut sim, CONVERSION, json!(UpgradeResult::Converted(String::new())));
    assert_eq!(applied(&sim), on(17, 0));

    sim.snapshot.topology.instances.clear();
    sim.settle();
    assert_eq!(applied(&sim), on(18, 3));
    assert!(sim.snapshot.config().unwrap().upgrading && !has(&sim, CHECK) && !has(&sim, CONVERSION));
    commit(&mut sim);
    assert_eq!(sim.converge(), [""; 0], "no pod is replaced a second time");
    assert_says(&sim, READY, "True");
}

#[test]
fn a_conversion_that_found_no_node_beside_the_instances_is_replaced_once_when_they_have_gone() {
    let refused = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}});
    let mut sim = converting();
    sim.tamper(Kind::Pod, CONVERSION, refused.clone());
    assert_eq!(sim.settle(), [""; 0]);

    sim.snapshot.topology.instances.clear();
    assert_eq!(sim.settle(), ["delete Pod shop-upgrade", "create Pod shop-upgrade"]);
    sim.tamper(Kind::Pod, CONVERSION, refused);
    assert_eq!(sim.settle(), [""; 0]);
}

#[test]
fn reverting_goes_back_at_every_stage_before_the_commit() {
    for mut sim in [checking(json!({})), converting(), starting()] {
        revert(&mut sim);
        assert_eq!(applied(&sim), on(17, 3));
        assert!(!has(&sim, CHECK) && !has(&sim, CONVERSION));
        sim.converge();
        assert_says(&sim, READY, "True");
    }
}

#[test]
fn a_revert_that_the_commit_overtakes_is_refused_with_the_reason() {
    let mut sim = starting();
    sim.run_pods();
    revert(&mut sim);
    assert_eq!(applied(&sim), on(18, 0), "the new pods may yet commit");
    commit(&mut sim);
    assert_eq!(applied(&sim), on(18, 3));
    assert_says(
        &sim,
        STALLED,
        "True InvalidSpec: spec.image: cannot downgrade the major version from 18 to 17",
    );
}

#[test]
fn a_conversion_that_fails_or_a_new_pod_that_never_starts_goes_back_for_good() {
    let (mut failed, mut stuck) = (converting(), starting());
    ends(&mut failed, CONVERSION, json!(UpgradeResult::Failed("the disk is full".into())));
    stuck.now += SignedDuration::from_mins(5);
    stuck.settle();
    for mut sim in [failed, stuck] {
        sim.converge();
        assert_eq!(applied(&sim), on(17, 3));
        assert!(!has(&sim, CHECK));
        assert_says(&sim, STALLED, "True UpgradeFailed");
    }
}

#[test]
fn a_new_pod_on_a_dead_node_does_not_block_the_way_back() {
    let mut sim = starting();
    sim.run_pods();
    revert(&mut sim);
    sim.snapshot.topology.instances.retain(|ordinal, _| ordinal.0 == 0);
    sim.instance(0).terminating = true;
    sim.settle();
    assert_eq!(applied(&sim), on(18, 0));

    sim.admission = |_| DryRunResult::Unknown("a webhook is down".into());
    sim.now += SignedDuration::from_mins(1);
    sim.settle();
    assert_eq!(applied(&sim), on(17, 3));
}

#[test]
fn waking_with_fewer_instances_starts_the_one_that_has_the_new_data() {
    let mut sim = starting();
    sim.snapshot.topology.record = topology(3, 2, 5).record;
    sim.open_election(&[]);
    commit(&mut sim);
    for (replicas, count) in [(0, 0), (1, 3)] {
        sim.edit(json!({"replicas": replicas}));
        sim.settle();
        assert_eq!(applied(&sim), on(18, count));
    }
}

#[test]
fn the_upgrade_of_a_deleted_cluster_does_not_count_for_one_that_is_restored_under_its_name() {
    let mut sim = Sim::healthy(json!({}));
    let former = vec![SystemId(1)];
    let left = Lineage { version: 1, system: SystemId(2), major: 18, former, statistics_due: false };
    sim.tamper(Kind::ConfigMap, "shop-leader", json!({"data": {Lineage::KEY: json!(left).to_string()}}));
    sim.edit(json!({"image": "postgres:18", "upgrade": {"toVersion": 18}}));
    sim.settle();
    assert_eq!(applied(&sim), on(17, 3));

    ends(&mut sim, CHECK, json!(UpgradeResult::Passed(InitdbOptions::default())));
    sim.snapshot.topology.instances.clear();
    ends(&mut sim, CONVERSION, json!(UpgradeResult::Converted(String::new())));
    assert!(sim.snapshot.config().unwrap().upgrading, "it is not committed yet");
}
