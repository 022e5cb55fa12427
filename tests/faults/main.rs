//! Tests that break pods, nodes and the network. They run only on the lab. See `docs/testing.md`.

/// Runs each function on the same cluster in turn, which spares creating one for each. Each must leave it healthy.
macro_rules! scenarios {
    ($cluster:ident, $($scenario:ident,)+) => {{
        $(Box::pin($scenario(&$cluster)).await.context(stringify!($scenario))?;)+
        Ok(())
    }};
}

mod durability;
mod elections;
mod lab;
mod meddling;
mod nodes;
mod partitions;
mod peers;
mod planned;
mod rejoining;
mod sizes;
mod slots;
mod waiting;
