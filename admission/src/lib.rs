//! Validates and mutates what users write. No I/O: the webhook, the planner and the plugin all call it.

pub mod mutate;
mod object;
pub mod related;
pub mod review;
pub mod target;
pub mod validate;
