//! A cached object, as compressed JSON. That is a small fraction of its parsed size.

use std::io;
use std::sync::Arc;

use kube::api::DynamicObject;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const FASTEST: i32 = 1;

#[derive(Clone, Default)]
pub struct Compressed {
    bytes: Arc<[u8]>,
    length: usize,
}

impl Compressed {
    /// An object that cannot be packed still exists, so it is kept as one that fails to open.
    pub fn new(object: &DynamicObject) -> Self {
        let pack = || -> io::Result<Self> {
            let text = serde_json::to_vec(object)?;
            Ok(Self { bytes: zstd::bulk::compress(&text, FASTEST)?.into(), length: text.len() })
        };
        pack().inspect_err(|error| tracing::warn!(%error, "cannot cache an object")).unwrap_or_default()
    }

    pub fn open<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let text = zstd::bulk::decompress(&self.bytes, self.length)
            .map_err(|source| Error::Unpack { name: name.to_owned(), source })?;
        serde_json::from_slice(&text).map_err(|source| Error::Parse { name: name.to_owned(), source })
    }
}
