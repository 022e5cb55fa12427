//! Observes, decides and acts, for both kinds of cluster.

pub mod clock;
pub mod ha;
pub mod replica_cluster;
pub mod retries;
