//! Database images beside the one under test. `make fixtures` gives them to the lab.

use anyhow::Result;

use crate::settings::settings;

/// Two real minor releases of one major.
pub struct Minors {
    pub older: String,
    pub newer: String,
}

/// They are of PostgreSQL 17, whichever major is under test.
pub fn minors() -> Result<Minors> {
    Ok(Minors { older: settings()?.image("17.9"), newer: settings()?.image(17) })
}

/// A major after 17, under a tag that does not say so.
pub fn hidden_major() -> Result<String> {
    Ok(settings()?.image("bookworm"))
}

/// From Debian's own packages: PostgreSQL 15 on glibc 2.36.
pub const BOOKWORM: &str = "lab.local/debian/postgres:15-bookworm";
/// PostgreSQL 17 on glibc 2.41, with pgvector, PostGIS, pg_cron and TimescaleDB.
pub const TRIXIE: &str = "lab.local/debian/postgres:17-trixie";

/// An image of PostgreSQL 17 that cannot be pulled.
pub fn missing() -> Result<String> {
    Ok(settings()?.image("17.999"))
}
