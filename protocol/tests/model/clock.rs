//! Time, in half seconds. It passes when no agent can act, and jumps to the next moment that matters.

use pgkeel_protocol::ha::Age;

use crate::{faults::Trouble, postgres::Postgres, promises::Breach, world::World};

pub const TIMEOUT: u8 = 6;
pub const HUNG: u8 = 2 * TIMEOUT;
/// When each age after `Fresh` begins.
pub const AGES: &[u8] = &[1, TIMEOUT, 2 * TIMEOUT, 3 * TIMEOUT];
pub const LEAVING: &[u8] = &[2, 10];
/// More than any recovery takes.
const MOST_TICKS: u8 = 60;
const MOST_NODES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clocks {
    pub lead: u8,
    pub silence: u8,
    pub leaving: Option<u8>,
    /// Since each peer was heard.
    pub unheard: [u8; MOST_NODES],
    /// On a primary, since each peer received WAL.
    pub stalled: [u8; MOST_NODES],
}

pub fn age(time: u8, limits: &[u8]) -> Age {
    let passed = limits.iter().filter(|&&limit| time >= limit).count();
    [Age::Fresh, Age::Brief, Age::Overdue, Age::Twice, Age::Thrice][passed]
}

impl World {
    /// Calls `visit` with each clock of this node that is running, and the times at which it matters.
    fn visit_clocks(&self, i: usize, mut visit: impl FnMut(&mut u8, &[u8])) -> (Clocks, Option<u8>) {
        let node = &self.nodes[i];
        let (mut clocks, mut hung) = (node.agent.clocks, node.hung);
        if self.has(Trouble::Down(i)) {
            return (clocks, hung);
        }
        visit(&mut clocks.lead, AGES);
        if !self.hears_lead(i) {
            visit(&mut clocks.silence, AGES);
        }
        clocks.leaving.iter_mut().for_each(|time| visit(time, LEAVING));
        hung.iter_mut().for_each(|time| visit(time, &[1, HUNG]));
        for j in (0..self.nodes.len()).filter(|&j| j != i) {
            if !self.hears(i, j) {
                visit(&mut clocks.unheard[j], &[TIMEOUT]);
            }
            if matches!(node.postgres, Postgres::Primary(_)) && !self.feeds(i, j) {
                visit(&mut clocks.stalled[j], &[TIMEOUT]);
            }
        }
        (clocks, hung)
    }

    pub fn feeds(&self, i: usize, j: usize) -> bool {
        self.receives_from(j).is_some_and(|source| source.node == i && source.confirms_as.is_some())
    }

    pub fn next_alarm(&self) -> Option<u8> {
        let mut soonest = None;
        for i in 0..self.nodes.len() {
            self.visit_clocks(i, |time, limits| {
                let left = limits.iter().find(|&limit| limit > time).map(|limit| limit - *time);
                soonest = left.into_iter().chain(soonest).min();
            });
        }
        soonest
    }

    pub fn tick(&mut self) {
        let span = self.next_alarm().unwrap_or(0);
        for i in 0..self.nodes.len() {
            let (clocks, hung) =
                self.visit_clocks(i, |time, limits| *time = (*time + span).min(limits[limits.len() - 1]));
            (self.nodes[i].agent.clocks, self.nodes[i].hung) = (clocks, hung);
        }
        // A busy checkpointer is the slowest to take up a list, so only a closed gate hurries it.
        for node in &mut self.nodes {
            if let Postgres::Primary(primary) = &mut node.postgres {
                primary.senders_catch_up();
            }
        }
        self.troubles.retain(|trouble| !matches!(trouble, Trouble::Hasty(_)));
        self.ticks += 1;
        if self.ticks > MOST_TICKS {
            self.breach(Breach::Livelock);
        }
        self.changed();
    }
}
