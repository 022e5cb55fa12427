//! Runs the real manager loop, timers included, against a simulated Kubernetes, PostgreSQL and network.
//!
//! Each round begins with a healthy cluster, injects up to three faults, and ends when the cluster has healed by itself.
//! A run repeats from its seed, which `PGKEEL_SEED` sets.

mod env;
mod faults;
mod postgres;
mod promises;
mod random;
mod steps;
mod world;

use std::{
    cell::RefCell,
    pin::pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::{Duration, Instant, SystemTime},
};

use futures::{FutureExt, future::LocalBoxFuture};
use pgkeel_protocol::{Durability, ha::Machine};

use self::{
    env::Handle,
    faults::{Fault, Scheduled},
    world::{STEP, World},
};
use super::{Env, Manager, ha::HaController};
use crate::{instance::Instance, peers::Message};

/// Several of the longest steps in a row, and the delays between them.
const HEALING_LIMIT: Duration = Duration::from_hours(24);
/// `Asynchronous` is absent, because it does not promise that a commit survives.
const CLUSTERS: [(usize, Durability); 4] = [
    (3, Durability::Preferred),
    (3, Durability::Required),
    (2, Durability::Preferred),
    (5, Durability::Preferred),
];

struct Simulation {
    world: Rc<RefCell<World>>,
    /// Each agent that runs, with the last heartbeat that it sent.
    agents: Vec<Option<(LocalBoxFuture<'static, ()>, Arc<Message>)>>,
}

impl Simulation {
    /// A new cluster, once it is healthy. No step or fault takes longer than `longest`.
    fn new(seed: u64, (size, durability): (usize, Durability), longest: Duration) -> Self {
        let world = Rc::new(RefCell::new(World::new(seed, size, durability, longest)));
        let mut simulation = Self { world, agents: (0..size).map(|_| None).collect() };
        simulation.heal();
        simulation
    }

    fn start_agent(&mut self, i: usize) {
        let (peers, stored) = self.world.borrow_mut().start_agent(i);
        let (handle, me) = (Handle::new(self.world.clone(), i), Instance::example(i as u16));
        let controller = HaController::new(Machine::new(me.ordinal, stored));
        let last = peers.outgoing.borrow().clone();
        let env = Env {
            me: Instance { node: format!("n{i}"), ..me },
            peers,
            kube: handle.clone(),
            database: handle.clone(),
        };
        let agent = async move {
            let stop = pin!(handle.until(|world| world.nodes[i].asked_to_stop));
            Manager::new(env, controller, handle.clone()).run(stop).await;
        };
        self.agents[i] = Some((agent.boxed_local(), last));
    }

    fn step(&mut self) {
        self.world.borrow_mut().advance();
        for i in 0..self.agents.len() {
            if self.world.borrow().nodes[i].peers.is_none() {
                self.agents[i] = None;
                if self.world.borrow().may_start(i) {
                    self.start_agent(i);
                }
            }
            let is_frozen = self.world.borrow().has(Fault::AgentFrozen(i));
            let Some((agent, last)) = self.agents[i].as_mut().filter(|_| !is_frozen) else { continue };
            let has_exited = agent.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready();
            let mut world = self.world.borrow_mut();
            world.deliver_heartbeat(i, last, has_exited);
            if has_exited {
                world.kill_agent(i);
            }
        }
        self.world.borrow_mut().check_promises();
    }

    fn heal(&mut self) {
        let deadline = self.world.borrow().now + HEALING_LIMIT;
        while !self.world.borrow().is_healthy() {
            self.step();
            let world = self.world.borrow();
            world.require(world.now < deadline, "the cluster does not heal");
        }
    }

    fn round(&mut self, faults: &[Scheduled]) {
        let (began, term) = (self.world.borrow().now, self.world.borrow().term());
        self.world.borrow_mut().history.clear();
        let end = faults.iter().map(|it| it.after + it.lasts).max().unwrap_or_default();
        let is_due = |at: Duration, elapsed: Duration| at <= elapsed && elapsed < at + STEP;
        loop {
            let elapsed = self.world.borrow().now - began;
            for Scheduled { fault, after, lasts } in faults {
                let mut world = self.world.borrow_mut();
                if is_due(*after, elapsed) {
                    world.begin_fault(*fault);
                }
                if is_due(*after + *lasts, elapsed) {
                    if faults.len() == 1 {
                        world.check_single_fault(*fault, *lasts, term);
                    }
                    world.end_fault(*fault);
                }
            }
            self.step();
            if elapsed >= end {
                return self.heal();
            }
        }
    }
}

/// Shares the faults out between the clusters.
fn run(seed: u64, faults: usize, longest: Duration) {
    for (cluster, seed) in CLUSTERS.into_iter().zip(seed..) {
        let (began, mut simulation, mut left) =
            (Instant::now(), Simulation::new(seed, cluster, longest), faults / CLUSTERS.len());
        while left > 0 {
            let round = simulation.world.borrow_mut().plan_round();
            simulation.round(&round);
            left = left.saturating_sub(round.len());
        }
        let world = simulation.world.borrow();
        println!("{cluster:?}, seed {seed}: {} in {:.0?}", world.summary(), began.elapsed());
        assert!(world.counts.rewinds > 0 && world.term().0 > 2, "the faults have had no effect");
    }
}

fn seed_or(default: u64) -> u64 {
    std::env::var("PGKEEL_SEED").map_or(default, |seed| seed.parse().unwrap())
}

#[test]
fn the_promises_hold_under_random_faults() {
    run(seed_or(1), 160, Duration::from_mins(2));
}

#[test]
#[ignore = "takes minutes: make soak-simulation"]
fn the_promises_hold_under_many_faults_and_steps_of_hours() {
    let faults = std::env::var("PGKEEL_FAULTS").map_or(100_000, |count| count.parse().unwrap());
    run(seed_or(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()), faults, Duration::from_hours(3));
}

/// Each round is too rare among few random faults. Instance 0 is the primary until the last.
#[test]
fn slow_work_and_sick_instances_cost_no_copy_and_no_needless_election() {
    let at = |fault, after, lasts| Scheduled {
        fault,
        after: Duration::from_secs(after),
        lasts: Duration::from_secs(lasts),
    };
    let mut simulation = Simulation::new(seed_or(1), CLUSTERS[0], Duration::from_mins(2));
    simulation.round(&[at(Fault::Overload(0), 0, 60)]);
    simulation.round(&[at(Fault::SlowReplay(1), 0, 30), at(Fault::StreamBreaks(1), 5, 0)]);
    simulation.round(&[at(Fault::OneWay(1, 0), 0, 70)]);
    simulation.round(&[at(Fault::ClonesFail, 0, 150), at(Fault::Wipe(2), 0, 0)]);
    simulation.round(&[
        at(Fault::SlowClones, 0, 30),
        at(Fault::Wipe(2), 0, 0),
        at(Fault::OneWay(0, 2), 15, 5),
    ]);
    simulation.round(&[at(Fault::NoApi(0), 0, 60)]);
    let world = simulation.world.borrow();
    assert_eq!((world.term().0, world.counts.failed_clones > 0), (2, true), "{}", world.summary());
}

#[test]
fn a_run_repeats_from_its_seed() {
    let run = || {
        let mut simulation = Simulation::new(7, CLUSTERS[0], Duration::from_secs(20));
        for _ in 0..4 {
            let round = simulation.world.borrow_mut().plan_round();
            simulation.round(&round);
        }
        let world = simulation.world.borrow();
        (world.now, world.history.clone())
    };
    assert_eq!(run(), run());
}
