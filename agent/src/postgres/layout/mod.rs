//! What is in PGDATA, read without a server.

pub mod control;
pub mod disk_usage;
pub mod history;
pub mod limits;
pub mod tablespaces;
pub mod wal;

/// In PGDATA. A restore writes it, since a restored copy keeps its system identifier.
pub const ORIGIN: &str = "pgkeel.origin";
