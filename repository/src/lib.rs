//! The backup repository: its layout, its storage, and what can be restored from it.
//!
//! A [`Repository`] holds one [`Archive`] for each database. Reading an archive gives a [`Catalogue`], and
//! every decision is a pure function of that. Nothing here calls Kubernetes. The layout is described in
//! `docs/repository.md`.

mod archive;
mod catalogue;
mod descriptors;
mod download;
mod error;
mod keys;
mod mapped;
mod names;
pub mod pack;
mod packed;
mod parts;
#[cfg(test)]
#[path = "../../tests/released/mod.rs"]
mod released;
mod repository;
mod save_wal;
mod staged;
mod store;
mod upload;
mod wal;
mod write_behind;

pub use archive::Archive;
pub use catalogue::{Backup, Catalogue, Leftover, Partial, Plan, Pruning, Replay};
pub use descriptors::{
    ArchiveInfo, BackupInfo, PACKS_VERSION, Packs, Size, Span, VERSION, Verified, Watermark,
};
pub use download::{Download, DownloadProgress};
pub use error::{Error, Result};
pub use keys::{Encrypting, Keys};
pub use names::{ArchiveName, BackupId};
pub use packed::{ConflictingWal, PackedWal};
pub use repository::Repository;
pub use staged::StagedWal;
pub use wal::{Segment, SegmentSize, WalFile, parse_forks, parse_history, segments_between};
pub use write_behind::WriteBehind;
