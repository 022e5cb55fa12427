//! A restart notes the pods that exist, and the cluster's rollout replaces them. So it need not wait for a
//! rollout: there is only one, and a pod that is replaced for another reason has restarted too.

use pgkeel_common::reason::Reason;

use super::journal::Start;
use super::scene::Progress::{self, Complete, Running, Waiting};
use super::scene::Scene;

pub fn open(scene: &Scene) -> Progress {
    match scene.fleet.instances.len() {
        0 => Waiting(format!("PgCluster {} has no pods yet.", scene.name)),
        all => Running(count(0, all)),
    }
}

pub fn follow(scene: &Scene, start: &Start) -> Progress {
    let left = scene.fleet.instances.values().filter(|instance| start.pods.contains(&instance.uid)).count();
    let all = start.pods.len();
    let count = count(all.saturating_sub(left), all);
    match scene.unhealthy() {
        Some(ailment) => Running(format!("{count} {ailment}")),
        None if left > 0 || scene.replicas == 0 => Running(count),
        None => Complete(Reason::Restarted, count),
    }
}

fn count(done: usize, all: usize) -> String {
    format!("Restarted {done} of {all} instances.")
}
