//! Physical backups as packs and indexes, which `docs/repository.md` describes.

mod pages;
mod walk;

pub use pages::{BLOCK_BYTES, BadPages, BlockHash, BlockReader, Checksums, block_hash};
pub use walk::{CONTROL_FILE, Entry, LABEL_FILE, RelationFile, TABLESPACE_LINKS, TABLESPACE_MAP, Walk, walk};
