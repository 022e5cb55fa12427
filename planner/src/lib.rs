//! Every decision of the operator, as pure functions of a snapshot and the time. No I/O.

pub mod backup;
pub mod certificates;
pub mod event;
#[cfg(test)]
mod fixture;
pub mod kind;
pub mod operation;
pub mod plan;
pub mod preview;
#[cfg(test)]
#[path = "../../tests/released/mod.rs"]
mod released;
pub mod render;
pub mod repository;
pub mod settings;
pub mod snapshot;
pub mod status;
pub mod task;
mod task_pod;
