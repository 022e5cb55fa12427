//! Keeps all of a pod's pools within its share of `max_connections`. PgBouncer limits only each by itself. Pure.

use std::time::Duration;

use pgkeel_common::api::PoolMode;

use super::console::Pool;

/// Shrinking costs new connections, so a pool does not grow again at the first lull.
const GROWS_AFTER: Duration = Duration::from_secs(10);

/// What the spec allows.
#[derive(Clone, Copy)]
pub struct Limits {
    pub mode: PoolMode,
    /// Of each pool.
    pub size: u32,
    /// Of all pools together.
    pub total: u32,
}

#[derive(Default)]
pub struct PoolSize {
    /// A size below the spec's, and when it was last needed.
    lowered: Option<(u32, Duration)>,
}

impl PoolSize {
    /// The size of each pool, if it must be below the spec's.
    pub fn decide(&mut self, now: Duration, pools: &[Pool], limits: Limits) -> Option<u32> {
        let size = largest_that_fits(pools, limits);
        if self.lowered.is_none_or(|(lowered, at)| size <= lowered || now.saturating_sub(at) >= GROWS_AFTER) {
            self.lowered = Some((size, now)).filter(|_| size < limits.size);
        }
        self.lowered.map(|(size, _)| size.min(limits.size))
    }
}

/// A pool that needs less than the size leaves the rest to the others.
fn largest_that_fits(pools: &[Pool], Limits { mode, size, total }: Limits) -> u32 {
    let mut needs: Vec<_> = pools.iter().map(|pool| pool.servers() + pool.waiting_clients).collect();
    needs.sort_unstable();
    // Room for the quietest to get busy. Sessions come slowly enough to do without.
    if let Some(least) = needs.first_mut().filter(|_| mode == PoolMode::Transaction) {
        *least = u32::MAX;
    }
    let fits = |size: &u32| needs.iter().map(|need| u64::from(*need.min(size))).sum::<u64>() <= total.into();
    if fits(&size) { size } else { (1..=size.min(total)).take_while(fits).last().unwrap_or(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { mode: PoolMode::Transaction, size: 20, total: 43 };

    fn pools(needs: &[u32]) -> Vec<Pool> {
        needs.iter().map(|&waiting_clients| Pool { waiting_clients, ..Pool::default() }).collect()
    }

    #[test]
    fn busy_pools_share_what_quiet_ones_leave() {
        let size = |needs: &[u32]| largest_that_fits(&pools(needs), LIMITS);
        assert_eq!([size(&[]), size(&[500]), size(&[500, 500]), size(&[500, 1, 1])], [20; 4]);
        assert_eq!([size(&[25; 6]), size(&[500, 500, 1]), size(&[500, 2, 2, 2, 2, 2])], [7, 14, 17]);
        assert_eq!(size(&[1; 60]), 1);
        let sessions = Limits { mode: PoolMode::Session, size: 43, ..LIMITS };
        assert_eq!(largest_that_fits(&pools(&[60, 1]), sessions), 42);
    }

    #[test]
    fn pools_shrink_at_once_and_grow_after_a_lull() {
        let mut size = PoolSize::default();
        let mut at =
            |seconds, needs: &[u32]| size.decide(Duration::from_secs(seconds), &pools(needs), LIMITS);
        let steps =
            [at(0, &[20]), at(1, &[20; 3]), at(2, &[20; 6]), at(11, &[1]), at(12, &[20; 3]), at(22, &[1])];
        assert_eq!(steps, [None, Some(14), Some(7), Some(7), Some(14), None]);
    }
}
