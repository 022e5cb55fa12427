//! Every decision of the operator, as pure functions of a snapshot and the time. No I/O.

pub mod backup;
pub mod certificates;
pub mod corrections;
mod data;
pub mod event;
#[cfg(test)]
mod fixture;
pub mod fleet;
pub mod kind;
pub mod notices;
pub mod operation;
pub mod plan;
pub mod pod_status;
pub mod preview;
#[cfg(test)]
#[path = "../../tests/released/mod.rs"]
mod released;
pub mod render;
pub mod repository;
pub mod settings;
pub mod size;
pub mod status;
pub mod task;
mod task_pod;
pub mod volume;
pub mod world;
