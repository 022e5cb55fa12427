//! Physical backups as packs and indexes, which `docs/repository.md` describes.

mod copy;
mod frames;
mod index;
mod manifest;
mod pages;
mod slices;
mod stored;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;
mod walk;
mod writer;

pub use copy::{Copied, CopyOptions, Uploaded};
pub use pages::{BLOCK_BYTES, BadPages, BlockHash, BlockReader, Checksums, block_hash};
pub use unpack::{CancelOnDrop, UnpackError, UnpackOptions, UnpackProgress};
pub use walk::{
    CONTROL_FILE, Entry, LABEL_FILE, MANIFEST_FILE, RelationFile, TABLESPACE_LINKS, TABLESPACE_MAP, Walk,
    walk,
};
