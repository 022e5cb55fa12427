//! Time as the agent has lived it.

use std::time::{Duration, Instant};

use pgkeel_protocol::ha::Age;

/// A longer gap between two turns means that the agent was frozen or starved.
const LONGEST_TURN: Duration = Duration::from_millis(750);
const BRIEF: Duration = Duration::from_millis(500);

/// Leaves out the time in which the agent did not run. It heard nothing then, which says nothing about
/// its peers.
pub struct Clock {
    last: Instant,
    lived: Duration,
}

impl Clock {
    pub fn new() -> Self {
        Self { last: Instant::now(), lived: Duration::ZERO }
    }

    pub fn tick(&mut self) -> Duration {
        let now = Instant::now();
        self.lived += (now - std::mem::replace(&mut self.last, now)).min(LONGEST_TURN);
        self.lived
    }
}

pub fn age(elapsed: Duration, timeout: Duration) -> Age {
    let limits =
        [(3 * timeout, Age::Thrice), (2 * timeout, Age::Twice), (timeout, Age::Overdue), (BRIEF, Age::Brief)];
    limits.into_iter().find(|&(limit, _)| elapsed >= limit).map_or(Age::Fresh, |(_, age)| age)
}

/// When a value last changed.
#[derive(Clone, Debug, Default)]
pub struct Since<T> {
    pub value: T,
    pub at: Duration,
}

impl<T: PartialEq> Since<T> {
    /// Notes the value, and returns for how long it has been the same.
    pub fn note(&mut self, value: T, now: Duration) -> Duration {
        if self.value != value {
            *self = Self { value, at: now };
        }
        now - self.at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_was_frozen_has_not_waited_for_its_peers() {
        let mut clock = Clock { last: Instant::now() - Duration::from_secs(5), lived: Duration::ZERO };
        assert_eq!(age(clock.tick(), Duration::from_secs(1)), Age::Brief);
    }
}
