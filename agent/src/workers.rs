//! How many workers a backup, a restore or the archiving of WAL gets. `spec.backup.parallelism` overrides it.

use std::{fs, thread};

const MAX_BY_DEFAULT: usize = 8;
const BYTES_A_WORKER: u64 = 25 << 20;
/// Workers may take one part in this many of the container's memory.
const MEMORY_SHARE: u64 = 4;

/// For work beside a database that serves, which keeps half of the CPUs.
pub fn beside_database(parallelism: Option<u16>) -> usize {
    count(parallelism, cpus() / 2, memory_limit())
}

/// For work that has the container to itself.
pub fn alone(parallelism: Option<u16>) -> usize {
    count(parallelism, cpus(), memory_limit())
}

fn count(parallelism: Option<u16>, cpus: usize, memory_limit: Option<u64>) -> usize {
    let by_memory =
        memory_limit.and_then(|bytes| usize::try_from(bytes / MEMORY_SHARE / BYTES_A_WORKER).ok());
    let default = cpus.min(MAX_BY_DEFAULT).min(by_memory.unwrap_or(usize::MAX));
    parallelism.map_or(default, usize::from).max(1)
}

/// It honours the container's CPU limit.
pub fn cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Of cgroup v2, or of v1. It is read each time, since a pod can be resized in place.
pub fn memory_limit() -> Option<u64> {
    const FILES: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit = FILES.into_iter().find_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    // v1 has a number near 2^63 for none.
    limit.filter(|bytes| *bytes < 1 << 62)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_follows_the_cpus_within_one_eight_and_a_quarter_of_the_memory() {
        assert_eq!([0, 1, 5, 64].map(|cpus| count(None, cpus, None)), [1, 1, 5, 8]);
        assert_eq!([64, 256, 512, 4096].map(|mib| count(None, 64, Some(mib << 20))), [1, 2, 5, 8]);
    }

    #[test]
    fn the_spec_overrides_every_bound_but_one_worker() {
        assert_eq!([0, 2, 32].map(|asked| count(Some(asked), 4, Some(64 << 20))), [1, 2, 32]);
    }
}
