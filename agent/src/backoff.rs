//! How long to wait before another attempt.

use std::time::Duration;

/// An attempt that took this long did real work, and did not just lose a race.
pub const COSTLY_ATTEMPT: Duration = Duration::from_secs(5);
const MAX_COPY_DELAY: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    factor: u32,
    max: Duration,
}

impl Backoff {
    pub const fn doubling(first: Duration, max: Duration) -> Self {
        Self { first, factor: 2, max }
    }

    pub const fn quadrupling(first: Duration, max: Duration) -> Self {
        Self { first, factor: 4, max }
    }

    /// After this many failures in a row.
    pub fn delay(self, failures: u32) -> Duration {
        let Some(earlier) = failures.checked_sub(1) else { return Duration::ZERO };
        self.first.saturating_mul(self.factor.saturating_pow(earlier)).min(self.max)
    }
}

/// For steps whose first failure is most often a lost race, and so costs no time.
pub fn after_step(failures: u32, max: Duration) -> Duration {
    Backoff::doubling(Duration::from_millis(200), max).delay(failures.saturating_sub(1))
}

/// A copy loads its source's disk for as long as it runs, so the delay also grows with what the attempt took.
pub fn after_copy(failures: u32, took: Duration) -> Duration {
    let for_load = if took < COSTLY_ATTEMPT {
        Duration::ZERO
    } else {
        Backoff::doubling(took / 4, took * 8).delay(failures)
    };
    (after_step(failures, Duration::from_secs(10)) + for_load).min(MAX_COPY_DELAY)
}
