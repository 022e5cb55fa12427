//! Tests that break pods, nodes and the network. They run only on the lab. See `docs/contributing/testing.md`.

/// Runs each function on the same cluster in turn, which spares creating one for each. Each must leave it healthy.
macro_rules! scenarios {
    ($cluster:ident, $($scenario:ident,)+) => {{
        let only = std::env::var("PGKEEL_TEST_SCENARIO").unwrap_or_default();
        $(if stringify!($scenario).contains(&only) {
            Box::pin($scenario(&$cluster)).await.context(stringify!($scenario))?;
        })+
        Ok(())
    }};
}

mod clones;
mod disks;
mod durability;
mod elections;
mod lab;
mod meddling;
mod nodes;
mod partitions;
mod pauses;
mod peers;
mod planned;
mod policies;
mod pooler;
mod rejoining;
mod sizes;
mod slots;
mod waiting;
