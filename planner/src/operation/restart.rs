//! A restart notes the pods that exist, and the cluster's rollout replaces them. So it need not wait for a
//! rollout: there is only one, and a pod that is replaced for another reason has restarted too.

use pgkeel_common::reason::Reason;

use super::journal::Start;
use super::snapshot::OperationSnapshot;
use super::snapshot::Progress::{self, Complete, Running, Waiting};

pub fn open(snapshot: &OperationSnapshot) -> Progress {
    match snapshot.topology.instances.len() {
        0 => Waiting(format!("PgCluster {} has no pods yet.", snapshot.name)),
        all => Running(count(0, all)),
    }
}

pub fn follow(snapshot: &OperationSnapshot, start: &Start) -> Progress {
    let left =
        snapshot.topology.instances.values().filter(|instance| start.pods.contains(&instance.uid)).count();
    let all = start.pods.len();
    let count = count(all.saturating_sub(left), all);
    match snapshot.unhealthy() {
        Some(problem) => Running(format!("{count} {problem}")),
        None if left > 0 || snapshot.replicas == 0 => Running(count),
        None => Complete(Reason::Restarted, count),
    }
}

fn count(done: usize, all: usize) -> String {
    format!("Restarted {done} of {all} instances.")
}
