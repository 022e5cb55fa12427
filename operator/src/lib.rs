//! Reconciles PgClusters, PgOperations and PgBackups into Kubernetes objects and status.
//!
//! It is a library so that the kubectl plugin can [`preview`] an edit with the same planner.

mod api;
mod backup;
mod cluster;
mod controller;
#[cfg(feature = "crash-test")]
mod crash;
mod health;
mod leader;
mod metrics;
mod operation;
mod queue;
#[cfg(test)]
#[path = "../../tests/released/mod.rs"]
mod released;
mod run;
mod settings;
mod task;

pub use backup::history::BaseBackup;
pub use cluster::preview;
pub use run::run;
pub use settings::Settings;
