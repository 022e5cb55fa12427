//! A standby cluster. Its instances act in any order, and each takes a leader that it has no use of for lost at once.

mod agent;
mod world;

use std::time::Instant;

use pgkeel_protocol::{Term, replica_cluster::View};
use stateright::{Checker, Model, Property};
use world::{Breach, Fault, World};

const GUARANTEES: &str = "the guarantees hold";
/// With no timeouts, two instances that do not hear each other would take the lead in turn for ever.
const MOST_NEW_TERMS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Agent(usize),
    Stream(usize),
    Inject(Fault),
    Repair,
}

struct Search {
    start: World,
    /// Changes what the instances observe, to show that the search would notice.
    tamper: fn(&mut View),
}

impl Search {
    fn progress(&self, world: &World) -> impl Iterator<Item = World> {
        let actions = (0..world.nodes.len()).flat_map(|i| [Action::Agent(i), Action::Stream(i)]);
        actions.filter_map(|action| self.next_state(world, action))
    }

    fn run(self, name: &str) -> (Option<Breach>, String) {
        let began = Instant::now();
        let checker = self.checker().spawn_bfs().join();
        println!("{name}: {} states in {:.1?}", checker.unique_state_count(), began.elapsed());
        let path = checker.discovery(GUARANTEES).map(|path| path.into_vec()).unwrap_or_default();
        let actions: Vec<_> = path.iter().filter_map(|(_, action)| *action).collect();
        let last = path.last().map(|(world, _)| world);
        (last.and_then(|world| checker.model().breach(world)), format!("{name}: {actions:?}\n{last:?}"))
    }

    fn breach(&self, world: &World) -> Option<Breach> {
        let is_stuck = || !world.is_settled() && self.progress(world).next().is_none();
        world.breach.or_else(|| is_stuck().then_some(Breach::Unsettled))
    }
}

impl Model for Search {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![self.start.clone()]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        actions.extend((0..world.nodes.len()).flat_map(|i| [Action::Agent(i), Action::Stream(i)]));
        actions.extend(world.possible_faults().into_iter().map(Action::Inject));
        actions.push(Action::Repair);
    }

    fn next_state(&self, before: &World, action: Action) -> Option<World> {
        let mut world = before.clone();
        match action {
            Action::Agent(i) => world.run_agent(i, self.tamper),
            Action::Stream(i) => world.stream(i),
            Action::Inject(fault) => world.inject(fault),
            Action::Repair => world.repair(),
        }
        (world != *before).then_some(world)
    }

    fn within_boundary(&self, world: &World) -> bool {
        world.term() <= Term(self.start.term().0 + MOST_NEW_TERMS)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(GUARANTEES, |search: &Self, world| search.breach(world).is_none())]
    }
}

fn at_rest(size: usize, budget: u8) -> Search {
    let mut search = Search { start: World::new(size, budget), tamper: |_| {} };
    while let Some(next) = { search.progress(&search.start).next() } {
        search.start = next;
    }
    assert!(search.start.all_stream(), "{:?}", search.start);
    search
}

fn passes(search: Search, name: &str) {
    let (breach, story) = search.run(name);
    assert_eq!(breach, None, "\n{story}");
}

#[test]
fn a_new_standby_cluster_withstands_any_fault() {
    for size in 1..=3 {
        passes(Search { start: World::new(size, 1), tamper: |_| {} }, &format!("{size} new"));
    }
}

#[test]
fn a_standby_cluster_withstands_any_two_faults() {
    for size in 1..=3 {
        passes(at_rest(size, 2), &format!("{size} at rest"));
    }
}

#[test]
#[ignore = "searches deeper: make model"]
fn a_standby_cluster_withstands_any_three_faults() {
    for size in 1..=3 {
        passes(at_rest(size, 3), &format!("{size} at rest"));
    }
}

#[test]
fn the_search_notices_each_rule_that_is_taken_out() {
    let finds = |search: Search, tamper, expected| {
        let (breach, story) = Search { tamper, ..search }.run("tampered");
        assert_eq!(breach, Some(expected), "\n{story}");
    };
    finds(at_rest(1, 1), |view| view.rebuild |= view.fault.is_some(), Breach::Erased);
    finds(at_rest(2, 3), |view| view.pvcs = Some(Vec::new()), Breach::CopyHidden);
    finds(at_rest(1, 1), |view| view.source_includes_copy = false, Breach::Unsettled);
    let new = Search { start: World::new(1, 1), tamper: |_| {} };
    finds(new, |view| view.promotion_requested = false, Breach::StartsEmpty);
}
