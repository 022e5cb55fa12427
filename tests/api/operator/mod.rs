//! The operator, with no pod running.

mod crashes;
mod leadership;
mod memory;
mod objects;
mod template_policy;
