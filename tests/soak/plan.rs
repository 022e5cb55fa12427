//! Which faults happen when: a pure function of the seed.

use std::time::Duration;

use pgkeel_tests::lab::NODES;

use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodFault {
    KillPostgres,
    KillAgent,
    KeepDown,
    FreezePostgres,
    FreezeAgent,
    Isolate,
    BlockAllPeers,
    BlockOnePeer,
    BlockIngress,
    BlockReplication,
    DeletePod,
    Switchover,
    FreezeDisk,
    ThrottleDisk,
}

const POD_FAULTS: [PodFault; 14] = {
    use PodFault::*;
    [
        KillPostgres,
        KillAgent,
        KeepDown,
        FreezePostgres,
        FreezeAgent,
        Isolate,
        BlockAllPeers,
        BlockOnePeer,
        BlockIngress,
        BlockReplication,
        DeletePod,
        Switchover,
        FreezeDisk,
        ThrottleDisk,
    ]
};

/// Chosen when the fault strikes, so that a later fault of a round can hit a primary that has just won.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Primary,
    /// Counted among the other instances, and wrapped around.
    Standby(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Pod {
        cluster: usize,
        victim: Victim,
        fault: PodFault,
    },
    KillNode(&'static str),
    PowerCut(&'static str),
    /// An instance's disk turns read-only, until a power cut of its node.
    ReadOnlyDisk {
        victim: Victim,
    },
    /// Cutting `cp` is an outage of the API server.
    Cut(&'static str),
    Split(&'static str, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub fault: Fault,
    /// From the start of the round.
    pub start: Duration,
    /// Some end before the failure timeout, some just at it, and some well after.
    pub length: Duration,
}

/// An endless series of rounds. The faults of a round overlap, and the clusters heal between rounds.
pub struct Plan {
    dice: Dice,
    clusters: usize,
}

impl Plan {
    pub fn new(seed: u64, clusters: usize) -> Self {
        Self { dice: Dice(seed), clusters }
    }

    fn victim(&mut self) -> Victim {
        if self.dice.below(5) < 3 { Victim::Primary } else { Victim::Standby(self.dice.below(12)) }
    }

    pub fn next_round(&mut self) -> Vec<Step> {
        let mut faults = Vec::new();
        for cluster in 0..self.clusters {
            for _ in 0..=self.dice.below(3) {
                let victim = self.victim();
                faults.push(Fault::Pod {
                    cluster,
                    victim,
                    fault: POD_FAULTS[self.dice.below(POD_FAULTS.len())],
                });
            }
        }
        let node = self.dice.below(NODES.len());
        faults.extend(match self.dice.below(10) {
            0 => Some(Fault::KillNode(NODES[node])),
            1 => Some(Fault::Cut(NODES[node])),
            2 => Some(Fault::Cut("cp")),
            3 => Some(Fault::Split(NODES[node], NODES[(node + 1) % NODES.len()])),
            4 | 5 => Some(Fault::PowerCut(NODES[node])),
            6 => Some(Fault::ReadOnlyDisk { victim: self.victim() }),
            _ => None,
        });
        let timed =
            |fault| Step { fault, start: self.dice.millis(0, 5000), length: self.dice.millis(500, 8000) };
        faults.into_iter().map(timed).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn rounds(seed: u64) -> Vec<Vec<Step>> {
        let mut plan = Plan::new(seed, 4);
        (0..25).map(|_| plan.next_round()).collect()
    }

    #[test]
    fn a_seed_decides_the_whole_plan() {
        assert_eq!(rounds(1), rounds(1));
        assert_ne!(rounds(1), rounds(2));
    }

    #[test]
    fn a_plan_of_the_usual_length_has_every_fault_and_overlaps_within_a_cluster() {
        let in_cluster = |step: &Step| match step.fault {
            Fault::Pod { cluster, fault, .. } => Some((cluster, fault)),
            _ => None,
        };
        let rounds = rounds(1);
        let kinds: HashSet<_> =
            rounds.iter().flatten().filter_map(in_cluster).map(|(_, fault)| fault).collect();
        assert_eq!(kinds.len(), POD_FAULTS.len());
        let kinds: HashSet<_> =
            rounds.iter().flatten().map(|step| std::mem::discriminant(&step.fault)).collect();
        assert_eq!(kinds.len(), 6, "a fault of a host is missing");
        assert!(rounds.iter().flat_map(|round| round.windows(2)).any(|pair| {
            let same_cluster =
                in_cluster(&pair[0]).zip(in_cluster(&pair[1])).is_some_and(|(a, b)| a.0 == b.0);
            same_cluster && (pair[0].start..pair[0].start + pair[0].length).contains(&pair[1].start)
        }));
    }
}
