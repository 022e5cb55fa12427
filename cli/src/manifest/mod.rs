//! Reads manifests as kubectl does, and remembers where each value stands.

pub mod apply;
mod inputs;
mod json;
mod node;
mod scalar;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

use std::path::PathBuf;
use std::sync::Arc;

pub use inputs::{Inputs, files};
pub use node::{Node, Span};
pub use scalar::is_plain_text;
use serde_json::Value;
pub use source::{FileError, ManifestFile};

pub const API_VERSION: &str = "pgkeel.dev/v1";
pub const KINDS: [&str; 3] = ["PgCluster", "PgBackup", "PgOperation"];

/// One object. A list gives one for each of its items.
pub struct Document {
    /// What kubectl would send.
    pub value: Value,
    pub source: Arc<ManifestFile>,
    pub node: Node,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    /// Whether it is meant for pgkeel, even if its `apiVersion` or its `kind` is misspelt.
    pub fn is_ours(&self) -> bool {
        let version = self.value["apiVersion"].as_str().unwrap_or_default();
        let near = version.contains("pgkeel") || !version.contains('/');
        version.starts_with("pgkeel.dev/") || near && KINDS.contains(&self.kind())
    }

    /// The line of a field such as `spec.roles[0].name`, or of the nearest one above it that is written.
    pub fn line(&self, field: &str) -> usize {
        self.source.line(self.node.nearest(field).at)
    }
}

/// Every object in these files and directories. `-` is standard input.
pub fn read(paths: &[PathBuf], recursive: bool) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in files(paths, recursive)? {
        documents.extend(ManifestFile::load(&path)?.documents()?);
    }
    Ok(documents)
}
