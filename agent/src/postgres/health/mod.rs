//! Whether PostgreSQL and its disk work, and why not.

pub mod crash;
pub mod disk_health;
pub mod monitor;
pub mod overload;
pub mod process_titles;
pub mod readers;
pub mod recovery;
