//! What is in PGDATA, read without a server.

pub mod control;
pub mod disk_usage;
pub mod history;
pub mod limits;
pub mod tablespaces;
pub mod wal;
