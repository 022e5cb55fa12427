//! Validates and mutates what users write. No I/O: the webhook, the planner and the plugin all call it.

pub mod case;
pub mod facts;
pub mod mutate;
pub mod needs;
mod object;
mod promotion;
pub mod review;
pub mod validate;
