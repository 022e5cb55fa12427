//! PostgreSQL's default settings for a pod of some size. [`budget`](crate::budget) has those that follow the volume.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{api::Resources, budget::MEGABYTE, parameters};

/// Every setting whose default follows the pod or its volume.
pub const DERIVED: [&str; 5] = [
    "effective_cache_size",
    "max_parallel_workers_per_gather",
    "max_wal_size",
    "min_wal_size",
    "shared_buffers",
];

/// PostgreSQL's own default. Admission sees to it that this fits.
pub const LEAST_SHARED_BUFFERS: u64 = 128 * MEGABYTE;
/// PostgreSQL accepts no more in either setting of memory.
const LARGEST_SETTING: u64 = 4 << 40;
/// The agent with a backup, and PostgreSQL's own processes.
const OVERHEAD: u64 = 128 * MEGABYTE;
/// A backend and its caches, before it sorts or hashes.
const BACKEND: u64 = 4 * MEGABYTE;
/// Sorts, stored rows or buffers of a spill, that a query has beside one hash table.
const SORTS: f64 = 2.0;
/// Each process maps a page of 4 kB with 8 bytes of its own page tables.
const PAGE_TABLE_RATIO: u64 = 512;

type Parameters = BTreeMap<String, String>;

/// What an instance can count on, in bytes.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    /// Absent if the pod has no known share of its node.
    pub bytes: Option<u64>,
    pub huge_pages: Option<u64>,
}

impl Memory {
    /// A full node evicts a pod that is over its request, so a higher limit does not count.
    pub fn of(resources: &Resources) -> Self {
        let huge = resources.limits.keys().filter(|name| name.starts_with("hugepages-"));
        Self {
            bytes: resources.request("memory").or(resources.limit("memory")).map(|it| it.bytes()),
            huge_pages: huge.filter_map(|name| Some(resources.limit(name)?.bytes())).min(),
        }
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// The container's real limit may be a LimitRange's, or from before a resize.
    #[must_use]
    pub fn within(self, limit: Option<u64>) -> Self {
        Self { bytes: self.bytes.into_iter().chain(limit).min(), ..self }
    }

    /// The most `shared_buffers` that leave room for a query in every connection, and for autovacuum.
    pub fn largest_shared_buffers(self, given: &Parameters) -> u64 {
        let number = |name: &str| given.get(name)?.parse::<f64>().ok();
        let size = |name: &str| parameters::memory_bytes(given.get(name)?);
        let connections = number("max_connections").unwrap_or(100.0) as u64;
        let work_mem = size("work_mem").unwrap_or(4 * MEGABYTE);
        let query = work_mem as f64 * (number("hash_mem_multiplier").unwrap_or(2.0) + SORTS);
        let vacuum = size("autovacuum_work_mem").or(size("maintenance_work_mem")).unwrap_or(64 * MEGABYTE);
        let private = (connections.saturating_mul(BACKEND.saturating_add(query as u64)))
            .saturating_add(vacuum.saturating_mul(number("autovacuum_max_workers").unwrap_or(3.0) as u64));
        let free = self.bytes.unwrap_or_default().saturating_sub(private).saturating_sub(OVERHEAD);
        let with_page_tables = free / PAGE_TABLE_RATIO.saturating_add(connections) * PAGE_TABLE_RATIO;
        // The rest of shared memory goes into huge pages too, and touching one too many kills the server.
        let fits_huge_pages = self.huge_pages.map_or(u64::MAX, |bytes| bytes / 4 * 3);
        with_page_tables.min(fits_huge_pages).max(LEAST_SHARED_BUFFERS)
    }
}

/// The defaults for a start of PostgreSQL with the user's settings `given`.
pub fn defaults(memory: Memory, cpus: usize, given: &Parameters) -> Vec<(&'static str, String)> {
    let megabytes = |bytes: u64| match bytes.min(LARGEST_SETTING) / MEGABYTE {
        count if count.is_multiple_of(1024) => format!("{}GB", count / 1024),
        count => format!("{count}MB"),
    };
    let quarter = memory.bytes.unwrap_or_default() / 4;
    let buffers = quarter.clamp(LEAST_SHARED_BUFFERS, memory.largest_shared_buffers(given));
    // The leader works too, and more processes than CPUs only take turns.
    let workers = cpus.saturating_sub(1).min(2);
    let mut settings = vec![
        ("shared_buffers", megabytes(buffers)),
        ("max_parallel_workers_per_gather", workers.to_string()),
    ];
    settings.extend(memory.bytes.map(|_| ("effective_cache_size", megabytes((3 * quarter).max(buffers)))));
    settings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mebibytes(amount: u64) -> Memory {
        Memory { bytes: Some(amount * MEGABYTE), huge_pages: None }
    }

    fn value(name: &str, memory: Memory, cpus: usize, given: &[(&str, &str)]) -> Option<String> {
        let given = given.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let all = defaults(memory, cpus, &given);
        assert!(all.iter().all(|(name, _)| DERIVED.contains(name)));
        all.into_iter().find_map(|(found, value)| (found == name).then_some(value))
    }

    fn buffers(memory: Memory, given: &[(&str, &str)]) -> String {
        value("shared_buffers", memory, 1, given).unwrap()
    }

    #[test]
    fn buffers_get_a_quarter_of_what_is_enough_for_every_connection() {
        let sizes = [192, 2048, 3072, 4096, 65_536].map(|size| buffers(mebibytes(size), &[]));
        assert_eq!(sizes, ["128MB", "128MB", "629MB", "1GB", "16GB"]);
        assert_eq!(buffers(mebibytes(1024), &[("max_connections", "20")]), "256MB");
        assert_eq!(buffers(Memory::default(), &[]), "128MB");
    }

    #[test]
    fn what_the_user_gives_to_connections_and_to_autovacuum_is_not_given_to_buffers() {
        for (name, value, expected) in [
            ("max_connections", "150", "600MB"),
            ("work_mem", "64MB", "128MB"),
            ("hash_mem_multiplier", "4.5", "649MB"),
            ("maintenance_work_mem", "1GB", "128MB"),
            ("autovacuum_work_mem", "-1", "1GB"),
            ("autovacuum_max_workers", "20", "575MB"),
            ("max_connections", "1e300", "128MB"),
        ] {
            assert_eq!(buffers(mebibytes(4096), &[(name, value)]), expected, "{name} = {value}");
        }
    }

    #[test]
    fn the_request_the_real_limit_and_huge_pages_each_bound_the_buffers() {
        let of = |resources| Memory::of(&serde_json::from_value(resources).unwrap());
        let burstable = of(json!({"requests": {"memory": "8Gi"}, "limits": {"memory": "64Gi"}}));
        assert_eq!(buffers(burstable, &[]), "2GB");
        assert_eq!(buffers(burstable.within(Some(4 << 30)), &[]), "1GB");
        assert_eq!(buffers(of(json!({})).within(Some(4 << 30)), &[]), "1GB");
        assert_eq!(buffers(of(json!({"limits": {"memory": "8Gi", "hugepages-2Mi": "1Gi"}})), &[]), "768MB");
        assert_eq!(buffers(Memory { bytes: Some(u64::MAX), huge_pages: None }, &[]), "4096GB");
    }

    #[test]
    fn the_planner_is_told_of_the_cache_and_the_cpus_that_there_are() {
        let cache = |memory| value("effective_cache_size", memory, 1, &[]);
        assert_eq!((cache(mebibytes(4096)).as_deref(), cache(Memory::default())), (Some("3GB"), None));
        let workers = |cpus| value("max_parallel_workers_per_gather", Memory::default(), cpus, &[]).unwrap();
        assert_eq!([1, 2, 3, 64].map(workers), ["0", "1", "2", "2"]);
    }
}
