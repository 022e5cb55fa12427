//! The work queue. No I/O and no clock: the caller passes the time.
//!
//! - An object waits once however often it is woken, and never runs beside itself. One that is woken while it
//!   runs, runs again. There is no debounce: a steady stream of changes would put the work off for ever.
//! - Urgent work and the rest each have places of their own, so neither can starve the other.
//! - The rest has few places, because the API server is what an edit really queues for.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use pgkeel_client::cache::Priority;

const URGENT_SLOTS: usize = 8;
const OTHER_SLOTS: usize = 4;
/// A run that takes longer is probably waiting for something, and gives its place to the next.
const SLOW_RUN: Duration = Duration::from_secs(2);
/// The limit including slow runs. Urgent work and the rest each have their own.
const MAX_RUNS: usize = 16;
/// Background work gets one in this many of the starts that are not urgent, and any slot that is otherwise free.
const BACKGROUND_SHARE: u64 = 4;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The pause doubles after so many polls without a change.
const POLLS_PER_DOUBLING: u32 = 10;
const MAX_SLEEP: Duration = Duration::from_secs(24 * 3600);

/// When to run again, unless a change comes first.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    Never,
    After(Duration),
    /// After this long at first, and less often the longer nothing changes.
    Poll(Duration),
    /// The run failed.
    Retry,
}

pub struct Queue<K> {
    items: BTreeMap<K, Item>,
    /// By priority, and then by ticket.
    waiting: BTreeMap<(Priority, u64), K>,
    sleeping: BTreeSet<(Instant, K)>,
    running: BTreeMap<K, Run>,
    tickets: u64,
    other_starts: u64,
    open: bool,
}

#[derive(Default)]
struct Item {
    /// `None` while it runs.
    position: Option<Position>,
    failures: u32,
    polls: u32,
}

#[derive(Clone, Copy)]
enum Position {
    Waiting(Priority, u64),
    Sleeping(Instant),
}

struct Run {
    urgent: bool,
    slow_from: Instant,
    woken: Option<Priority>,
}

impl<K: Ord + Clone> Queue<K> {
    /// Until [`Self::open`], only urgent work starts.
    pub fn closed() -> Self {
        Self {
            items: BTreeMap::new(),
            waiting: BTreeMap::new(),
            sleeping: BTreeSet::new(),
            running: BTreeMap::new(),
            tickets: 0,
            other_starts: 0,
            open: false,
        }
    }

    pub fn open(&mut self) {
        self.open = true;
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    /// Something has changed. That ends any pause.
    pub fn wake(&mut self, key: K, priority: Priority) {
        self.items.entry(key.clone()).or_default().polls = 0;
        match self.running.get_mut(&key) {
            Some(run) => run.woken = Some(run.woken.map_or(priority, |earlier| earlier.min(priority))),
            None => self.enqueue(key, priority),
        }
    }

    /// The next to run, if there is a place for it. The caller must [`Self::finish`] it.
    pub fn start(&mut self, now: Instant) -> Option<K> {
        while self.sleeping.first().is_some_and(|(due, _)| *due <= now) {
            let (_, key) = self.sleeping.pop_first()?;
            self.enqueue(key, Priority::Background);
        }
        let others = match self.other_starts % BACKGROUND_SHARE {
            0 => [Priority::Background, Priority::Normal],
            _ => [Priority::Normal, Priority::Background],
        };
        let lanes = [Priority::Urgent].into_iter().chain(others);
        let ticket = lanes.filter(|lane| self.has_slot(*lane, now)).find_map(|lane| self.head(lane))?;
        let key = self.waiting.remove(&ticket)?;
        let urgent = ticket.0 == Priority::Urgent;
        self.other_starts += u64::from(!urgent);
        self.items.entry(key.clone()).or_default().position = None;
        self.running.insert(key.clone(), Run { urgent, slow_from: now + SLOW_RUN, woken: None });
        Some(key)
    }

    pub fn finish(&mut self, key: K, next: Next, now: Instant) {
        let woken = self.running.remove(&key).and_then(|run| run.woken);
        let item = self.items.entry(key.clone()).or_default();
        let pause = match next {
            Next::Never => None,
            Next::After(pause) => Some(pause),
            Next::Poll(pause) => Some(doubled(pause, item.polls / POLLS_PER_DOUBLING)),
            Next::Retry => Some(doubled(FIRST_RETRY, item.failures)),
        };
        item.failures = if matches!(next, Next::Retry) { item.failures.saturating_add(1) } else { 0 };
        match (woken, pause) {
            (Some(priority), _) => self.enqueue(key, priority),
            (None, Some(pause)) => {
                let due = now + pause.min(MAX_SLEEP);
                (item.position, item.polls) = (Some(Position::Sleeping(due)), item.polls.saturating_add(1));
                self.sleeping.insert((due, key));
            }
            (None, None) => {
                self.items.remove(&key);
            }
        }
    }

    /// When time alone may let something start that [`Self::start`] refused at `now`.
    pub fn next_wakeup(&self, now: Instant) -> Option<Instant> {
        let freed = self.running.values().map(|run| run.slow_from).filter(|time| *time > now);
        freed.chain(self.sleeping.first().map(|(due, _)| *due)).min()
    }

    fn enqueue(&mut self, key: K, priority: Priority) {
        let item = self.items.entry(key.clone()).or_default();
        match item.position {
            Some(Position::Waiting(held, _)) if held <= priority => return,
            Some(Position::Waiting(held, ticket)) => {
                self.waiting.remove(&(held, ticket));
            }
            Some(Position::Sleeping(due)) => {
                self.sleeping.remove(&(due, key.clone()));
            }
            None => {}
        }
        self.tickets += 1;
        item.position = Some(Position::Waiting(priority, self.tickets));
        self.waiting.insert((priority, self.tickets), key);
    }

    fn head(&self, lane: Priority) -> Option<(Priority, u64)> {
        self.waiting.range((lane, 0)..=(lane, u64::MAX)).next().map(|(ticket, _)| *ticket)
    }

    fn has_slot(&self, lane: Priority, now: Instant) -> bool {
        let urgent = lane == Priority::Urgent;
        let runs = || self.running.values().filter(move |run| run.urgent == urgent);
        let slots = if urgent { URGENT_SLOTS } else { OTHER_SLOTS };
        (urgent || self.open)
            && runs().count() < MAX_RUNS
            && runs().filter(|run| run.slow_from > now).count() < slots
    }
}

fn doubled(pause: Duration, times: u32) -> Duration {
    pause.saturating_mul(2_u32.saturating_pow(times)).min(MAX_BACKOFF).max(pause)
}
