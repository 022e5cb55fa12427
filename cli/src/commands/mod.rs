//! A module for each command, or for a few that differ only in what they ask for.

pub mod backup;
pub mod backups;
pub mod check;
pub mod complete;
pub mod cutover;
pub mod diff;
pub mod hibernation;
pub mod import;
pub mod logs;
pub mod operation;
pub mod psql;
pub mod restore;
pub mod status;
