//! Bounds the number of connections. Refusing the newest would let idle clients lock the API server out, so
//! a full server closes the one that has been silent longest.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

struct State {
    opened: Instant,
    last_request: Mutex<Option<Instant>>,
    evicted: Notify,
}

pub struct Connections {
    limit: usize,
    open: Mutex<Vec<Weak<State>>>,
}

/// One connection's place. Dropping it frees the place.
pub struct Slot(Arc<State>);

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Mutex::default() }
    }

    pub fn admit(&self) -> Slot {
        let mut open = self.open.lock();
        open.retain(|state| state.strong_count() > 0);
        if open.len() >= self.limit {
            let active = |state: &State| state.last_request.lock().unwrap_or(state.opened);
            let live = open.iter().enumerate().filter_map(|(index, state)| Some((index, state.upgrade()?)));
            if let Some((index, state)) = live.min_by_key(|(_, state)| active(state)) {
                state.evicted.notify_one();
                open.swap_remove(index);
            }
        }
        let state = Arc::new(State {
            opened: Instant::now(),
            last_request: Mutex::default(),
            evicted: Notify::new(),
        });
        open.push(Arc::downgrade(&state));
        Slot(state)
    }
}

impl Slot {
    /// Notes that a request has begun. It wakes nothing, because a deadline only ever moves later.
    pub fn touch(&self) {
        *self.0.last_request.lock() = Some(Instant::now());
    }

    /// Resolves when the connection must close: it was evicted, or its first or next request is overdue.
    /// That also ends a client that never reads its answer. `next` is at least `first`.
    pub async fn expired(&self, first: Duration, next: Duration) {
        loop {
            let deadline = self.0.last_request.lock().map_or(self.0.opened + first, |last| last + next);
            if deadline <= Instant::now() || timeout_at(deadline, self.0.evicted.notified()).await.is_ok() {
                return;
            }
        }
    }
}
