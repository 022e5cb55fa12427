//! Model checks of the protocol's own code, against a model of the agent, PostgreSQL and the API server.
//!
//! The ignored tests search deeper, and `make model` runs them. `--nocapture` shows each search's size.
#![cfg(test)]

mod agent;
mod check;
mod clock;
mod collations;
mod data_loss;
mod faults;
mod partitions;
mod postgres;
mod promises;
mod races;
mod rebuilds;
mod removed;
mod replica_cluster;
mod restores;
mod returns;
mod rewinds;
mod rules;
mod steps;
mod stories;
mod world;

use check::Search;
use faults::{Fault, Fault::*, MODES, Mishap::*, Trouble::*};
use pgkeel_protocol::Durability::{self, Asynchronous};
use world::World;

/// A new cluster, once it has settled. Instance 0 is its primary.
fn at_rest(size: usize, durability: Durability) -> World {
    let mut world = World::new(size, durability);
    world.run_until_rest();
    assert_eq!(world.breach.or(world.breach_at_rest()), None, "\n{}", world.describe());
    world.past.began_at_rest = true;
    world
}

fn any(_: Fault) -> bool {
    true
}

/// Faults that bear on one part of the protocol. Random paths go further into it than among all faults.
type Theme = (&'static str, fn(Fault) -> bool);

const THEMES: [Theme; 5] = [
    ("any faults", any),
    ("partitions", |fault| {
        matches!(
            fault,
            Crash(_) | Begin(OneWay(..) | NoIngress(_) | Split(..) | Apart(_) | CutOff(_) | NoApi(_))
        )
    }),
    ("voter changes", |fault| {
        matches!(
            fault,
            Change(_) | Step(..) | Crash(_) | Leave(_) | Begin(Lag(_) | Slow(_) | NoApi(_) | Cut(_))
        )
    }),
    ("elections", |fault| {
        matches!(fault, Switchover(_) | Step(..) | PostgresCrash(_) | Rush)
            || matches!(fault, Begin(Down(_) | Frozen(_) | Lag(_) | Hasty(_) | StaleBeats(_) | StaleWatch(_)))
    }),
    ("lost data", |fault| {
        matches!(fault, Wipe { .. } | DeleteRecord | Strand(_) | Rebuild(_) | Force(_) | Step(_, LateWrite))
            || matches!(fault, Begin(Cut(_) | Lag(_) | StaleBeats(_) | StaleWatch(_)))
    }),
];

fn exhaust(
    name: &str,
    start: fn(usize, Durability) -> World,
    size: usize,
    budget: u8,
    allows: fn(Fault) -> bool,
) {
    for mode in MODES {
        let name = format!("{size} {name}, {mode:?}, all paths with {budget} faults");
        Search::new(start(size, mode), budget, allows).exhaust(&name).passes();
    }
}

fn sample(size: usize, seed: u64, states: usize) {
    for (mode, seed) in MODES.into_iter().zip(seed..) {
        for (theme, allows) in THEMES {
            let name = format!("{size} at rest, {mode:?}, {theme}, seed {seed}");
            Search::new(at_rest(size, mode), 8, allows).sample(&name, seed, states).passes();
        }
        let name = format!("{size} new, {mode:?}, seed {seed}");
        Search::new(World::new(size, mode), 6, any).sample(&name, seed, states).passes();
    }
}

#[test]
fn two_and_three_instances_withstand_any_fault() {
    for size in [2, 3] {
        exhaust("at rest", at_rest, size, 1, any);
    }
}

#[test]
fn one_instance_withstands_any_two_faults() {
    exhaust("alone", at_rest, 1, 2, any);
}

#[test]
fn a_new_cluster_withstands_any_fault() {
    for size in 1..=3 {
        exhaust("new", World::new, size, 1, any);
    }
}

#[test]
fn an_asynchronous_primary_stops_if_it_is_cut_off_while_it_names_its_first_voter() {
    let allows = |fault| matches!(fault, Step(0, _) | Crash(0) | Begin(Cut(0)));
    Search::new(World::new(2, Asynchronous), 3, allows).exhaust("first voter").passes();
}

#[test]
fn the_last_heartbeat_of_a_deleted_volume_does_not_pass_for_a_restored_one() {
    let allows =
        |fault| matches!(fault, Wipe { node: 0, new_pvc: true } | Begin(Lag(1) | StaleBeats(0) | Hasty(1)));
    exhaust("stale heartbeat", at_rest, 2, 4, allows);
}

#[test]
fn an_instance_that_reads_the_claims_but_not_the_record_waits_quietly() {
    let allows = |fault| matches!(fault, DeleteRecord | Crash(0) | Begin(StaleWatch(0)));
    Search::new(at_rest(2, Durability::Preferred), 3, allows).exhaust("unread record").passes();
}

#[test]
fn random_runs_of_many_faults_keep_the_promises() {
    sample(2, 1, 40_000);
    sample(3, 1, 60_000);
    sample(5, 1, 15_000);
}

#[test]
#[ignore = "exhaustive"]
fn two_and_three_instances_withstand_any_two_faults() {
    for size in [2, 3] {
        exhaust("at rest", at_rest, size, 2, any);
    }
}

#[test]
#[ignore = "takes minutes"]
fn a_new_cluster_of_two_withstands_any_two_faults() {
    exhaust("new", World::new, 2, 2, any);
}

#[test]
#[ignore = "takes minutes"]
fn two_instances_withstand_three_faults_of_one_theme() {
    for (theme, allows) in &THEMES[1..] {
        exhaust(theme, at_rest, 2, 3, *allows);
    }
}

/// `PGKEEL_SEED` repeats a run.
#[test]
#[ignore = "takes minutes"]
fn long_random_runs_keep_the_promises() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let seed = std::env::var("PGKEEL_SEED").map_or_else(|_| now(), |seed| seed.parse().unwrap());
    println!("PGKEEL_SEED={seed}");
    sample(2, seed, 400_000);
    sample(3, seed, 600_000);
    sample(5, seed, 150_000);
}
