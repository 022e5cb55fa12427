pub mod agent;
pub mod annotations;
pub mod api;
pub mod budget;
pub mod conditions;
pub mod crd;
pub mod encryption;
pub mod hba;
pub mod login;
pub mod metrics;
pub mod names;
pub mod parameters;
pub mod pvc;
pub mod quantity;
pub mod reason;
pub mod reference;
#[cfg(test)]
#[path = "../../tests/released/mod.rs"]
mod released;
#[cfg(test)]
#[path = "../../tests/released/index.rs"]
mod released_index;
pub mod sizing;
pub mod text;
pub mod time;
pub mod upgrade_journal;
