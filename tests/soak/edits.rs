//! Which edits are made when: a pure function of the seed.

use std::time::Duration;

use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    Replicas(u32),
    ScaleStatefulSet(u32),
    Minor {
        newer: bool,
    },
    Cpu(&'static str),
    Memory(&'static str),
    /// Needs a reload.
    WorkMem(&'static str),
    /// Needs a restart, in an order that depends on whether it rises.
    MaxConnections(u32),
    /// Two more limits that a standby needs at its primary's value. `None` removes `max_prepared_transactions`.
    Limits {
        prepared: Option<u32>,
        locks: u32,
    },
    /// A transaction is prepared, and then the setting that it needs is removed.
    RemoveWhilePrepared,
    /// What a user can do to roles and databases in SQL.
    Sql(&'static str),
    /// Needs new pods.
    Env(usize),
    Durability(&'static str),
    Grow,
    /// Admission accepts it, and it cannot work. It is taken back after the time that is given.
    Mistake(Mistake, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mistake {
    MissingImage,
    HiddenMajor,
    NoSuchNode,
    MissingLibrary,
    /// The consumer's slot needs `wal_level`.
    NoWalLevel,
    Pause,
}

const SQL: [&str; 8] = [
    "ALTER ROLE postgres SET default_transaction_read_only = on",
    "ALTER ROLE postgres SET quote_all_identifiers = on",
    "ALTER DATABASE postgres SET default_transaction_isolation = serializable",
    "ALTER ROLE pgkeel_replication SET statement_timeout = 1",
    "ALTER ROLE pgkeel_replication SET transaction_timeout = 1",
    "ALTER ROLE pgkeel_replication NOLOGIN",
    "ALTER ROLE app PASSWORD 'changed by hand'",
    "REVOKE CONNECT ON DATABASE postgres FROM PUBLIC",
];

/// One cluster's edits in a round, each after a pause. Most arrive while an earlier one is still under way.
pub fn next_round(dice: &mut Dice) -> Vec<(Duration, Edit)> {
    (0..=dice.below(4)).map(|_| (dice.millis(0, 6000), edit(dice))).collect()
}

fn edit(dice: &mut Dice) -> Edit {
    const COUNTS: [u32; 8] = [0, 1, 2, 2, 3, 3, 3, 4];
    use Mistake::*;
    match dice.below(17) {
        0 | 1 => Edit::Replicas(dice.pick(&COUNTS)),
        2 => Edit::ScaleStatefulSet(dice.pick(&COUNTS)),
        3 => Edit::Minor { newer: dice.pick(&[true, false]) },
        4 => Edit::Cpu(dice.pick(&["20m", "0.05", "50m", "0.1"])),
        5 => Edit::Memory(dice.pick(&["256Mi", "0.25Gi", "384Mi"])),
        6 => Edit::WorkMem(dice.pick(&["4MB", "6MB", "8MB"])),
        7 => Edit::MaxConnections(dice.pick(&[60, 100, 140])),
        8 => Edit::Env(dice.below(1000)),
        9 => Edit::Durability(dice.pick(&["Preferred", "Required"])),
        10 => Edit::Grow,
        11 => {
            Edit::Limits { prepared: dice.pick(&[None, Some(2), Some(8)]), locks: dice.pick(&[32, 64, 128]) }
        }
        12 => Edit::RemoveWhilePrepared,
        13 | 14 => Edit::Sql(dice.pick(&SQL)),
        _ => Edit::Mistake(
            dice.pick(&[MissingImage, HiddenMajor, NoSuchNode, MissingLibrary, NoWalLevel, Pause]),
            dice.millis(1000, 20_000),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, mem::discriminant};

    use super::*;

    fn rounds(seed: u64) -> Vec<(Duration, Edit)> {
        let mut dice = Dice(seed);
        (0..50).flat_map(|_| next_round(&mut dice)).collect()
    }

    #[test]
    fn a_seed_decides_the_edits_and_a_run_of_the_usual_length_has_every_kind() {
        assert_eq!(rounds(1), rounds(1));
        assert_ne!(rounds(1), rounds(2));
        assert_eq!(rounds(1).iter().map(|(_, edit)| discriminant(edit)).collect::<HashSet<_>>().len(), 14);
    }
}
