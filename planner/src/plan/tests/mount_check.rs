//! A repository's PVC that exists and cannot be mounted.

use k8s_openapi::jiff::SignedDuration;
use pgkeel_common::agent::backup::Location;
use pgkeel_common::conditions::{ARCHIVING, READY};
use serde_json::{Value, json};

use super::archiving::{give_pvc, volume};
use super::maintenance::window;
use super::{assert_says, condition};
use crate::fixture::{Sim, deleted};
use crate::kind::Kind;
use crate::plan::mount_check;

const CHECK: &str = "shop-mount-check";
const REFUSED: &str = "MountVolume.SetUp failed for volume pv: access denied by server";

/// This pod has waited for its volumes long enough for the check to begin. The maintenance window is closed.
fn stuck(replicas: u16, ordinal: u16) -> Sim {
    let mut sim = Sim::new(window());
    give_pvc(&mut sim, "backups");
    sim.edit(json!({"replicas": replicas, "backup": {"repository": volume("backups")}}));
    sim.converge();
    sim.never_starts(ordinal);
    let now = sim.now;
    (sim.instance(ordinal).awaits_volumes, sim.instance(ordinal).ready_changed) = (true, now);
    assert!(after(&mut sim, 19).is_empty());
    sim.now += SignedDuration::from_secs(1);
    for step in ["apply StatefulSet shop", "create Pod shop-mount-check"] {
        assert_eq!(sim.planned(), [step]);
        sim.take(&sim.plan().actions[0].action);
    }
    sim.tamper(Kind::Pod, CHECK, json!({"metadata": {"creationTimestamp": sim.now.to_string()}}));
    sim
}

fn after(sim: &mut Sim, seconds: i64) -> Vec<String> {
    sim.now += SignedDuration::from_secs(seconds);
    sim.settle()
}

fn event(sim: &mut Sim, reason: &str) {
    let event = json!({"metadata": {}, "involvedObject": {}, "reason": reason, "message": REFUSED});
    sim.snapshot.mount_check_events = vec![serde_json::from_value(event).unwrap()];
}

fn container(sim: &mut Sim, state: Value) {
    let status = json!({"name": "postgres", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    sim.tamper(Kind::Pod, CHECK, json!({"status": {"containerStatuses": [status]}}));
}

fn mounts(sim: &mut Sim) {
    container(
        sim,
        json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": sim.now.to_string()}}),
    );
}

fn told(sim: &Sim) -> Location {
    sim.snapshot.config().unwrap().archiving.unwrap().location
}

#[test]
fn the_database_starts_without_it_and_gets_it_back_when_it_mounts() {
    let mut sim = stuck(1, 0);
    let pod = sim.snapshot.object(Kind::Pod, CHECK).unwrap().data["spec"].clone();
    assert!(
        pod["volumes"].as_array().unwrap().len() == 1 && pod["affinity"].to_string().contains("node-0"),
        "{pod}"
    );
    event(&mut sim, "FailedMount");
    assert!(after(&mut sim, 29).is_empty());
    assert_eq!(deleted(&after(&mut sim, 1)), ["shop-0"]);
    assert!(sim.converge().is_empty() && sim.plan().polls);
    assert_eq!(sim.instance(0).mounts.repository, None);
    assert_says(&sim, READY, "True");
    assert_says(&sim, ARCHIVING, "False MountFailed: spec.backup.repository: PVC backups cannot be mounted");

    // Events expire.
    sim.snapshot.mount_check_events.clear();
    assert!(after(&mut sim, 7200).is_empty() && condition(&sim, ARCHIVING).contains(REFUSED));

    mounts(&mut sim);
    assert_eq!(sim.converge(), [CHECK, "shop-0"]);
    assert_eq!(told(&sim), Location::Directory("/pgrepository".into()));
    assert!(!sim.plan().polls);
}

#[test]
fn pods_that_have_it_keep_it_and_their_primary_archives_on() {
    let mut sim = stuck(3, 1);
    event(&mut sim, "FailedAttachVolume");
    assert_eq!(deleted(&after(&mut sim, 30)), ["shop-1"]);
    assert!(sim.converge().is_empty());
    assert_says(&sim, READY, "True");
    assert_eq!(told(&sim), Location::Directory("/pgrepository".into()));

    let mut failed_over = sim.clone();
    failed_over.snapshot.topology.record = crate::fixture::topology(3, 1, 2).record;
    failed_over.converge();
    assert_says(&failed_over, ARCHIVING, "False MountFailed");

    mounts(&mut sim);
    assert_eq!(sim.converge(), [CHECK, "shop-1"]);
}

#[test]
fn only_what_speaks_against_that_volume_leaves_it_out() {
    fn unschedulable(sim: &mut Sim, message: &str) {
        let condition = json!({"type": "PodScheduled", "status": "False", "message": message});
        sim.tamper(Kind::Pod, CHECK, json!({"status": {"conditions": [condition]}}));
    }
    fn taken_up(sim: &mut Sim, reason: &str) {
        container(sim, json!({"waiting": {"reason": "ContainerCreating"}}));
        event(sim, reason);
    }
    type Fault = fn(&mut Sim);
    let cases: [(Fault, bool); 6] = [
        (|sim| unschedulable(sim, "pod has unbound immediate PersistentVolumeClaims"), true),
        (|sim| taken_up(sim, "Scheduled"), true),
        (|sim| unschedulable(sim, "1 Insufficient cpu"), false),
        (|sim| taken_up(sim, "FailedCreatePodSandBox"), false),
        (|sim| sim.tamper(Kind::Pod, CHECK, json!({"spec": {"nodeName": "dead"}})), false),
        (mounts, false),
    ];
    for (index, (case, is_left_out)) in cases.into_iter().enumerate() {
        let mut sim = stuck(3, 1);
        case(&mut sim);
        after(&mut sim, 90);
        assert_eq!(mount_check::failure(&sim.snapshot).is_some(), is_left_out, "case {index}");
    }
}

#[test]
fn the_check_ends_when_the_pod_starts_and_another_repository_starts_afresh() {
    let mut sim = stuck(3, 1);
    sim.run_pods();
    assert_eq!(sim.settle(), ["delete Pod shop-mount-check", "apply StatefulSet shop"]);

    let mut sim = stuck(1, 0);
    event(&mut sim, "FailedMount");
    after(&mut sim, 30);
    sim.converge();
    give_pvc(&mut sim, "other");
    sim.edit(json!({"backup": {"repository": volume("other")}}));
    assert_eq!(sim.converge(), [CHECK, "shop-0"]);
    assert_eq!(sim.instance(0).mounts.repository.as_deref(), Some("other"));
}
