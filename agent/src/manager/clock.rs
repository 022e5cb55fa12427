//! The manager's time, which leaves out the periods in which the agent did not run.

use std::time::{Duration, Instant};

use pgkeel_protocol::ha::Age;

/// A longer gap between two ticks means that the agent was frozen or starved.
const MAX_TICK_GAP: Duration = Duration::from_millis(750);
const BRIEF: Duration = Duration::from_millis(500);

pub trait Timer {
    /// Since any fixed moment.
    fn now(&self) -> Duration;
    async fn sleep(&self, duration: Duration);
}

pub struct SystemTimer(Instant);

impl SystemTimer {
    pub fn new() -> Self {
        Self(Instant::now())
    }
}

impl Timer for SystemTimer {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

/// An agent that did not run heard nothing, which says nothing about its peers. So that time counts towards no timeout.
pub struct Clock<T> {
    timer: T,
    last: Duration,
    running_time: Duration,
}

impl<T: Timer> Clock<T> {
    pub fn new(timer: T) -> Self {
        Self { last: timer.now(), timer, running_time: Duration::ZERO }
    }

    pub fn tick(&mut self) -> Duration {
        let now = self.timer.now();
        self.running_time += (now - std::mem::replace(&mut self.last, now)).min(MAX_TICK_GAP);
        self.running_time
    }

    pub async fn sleep(&self, duration: Duration) {
        self.timer.sleep(duration).await;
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
        let mut clock = Clock::new(SystemTimer::new());
        clock.timer.0 -= Duration::from_secs(5);
        assert_eq!(age(clock.tick(), Duration::from_secs(1)), Age::Brief);
    }
}
