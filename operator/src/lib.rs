//! The operator's process: it runs the planner against the API server.

mod backup;
mod cluster;
mod controller;
#[cfg(feature = "crash-test")]
mod crash;
mod flags;
mod health;
mod leader;
mod metrics;
mod operation;
mod queue;
mod run;
mod task;

pub use flags::Flags;
pub use run::run;
