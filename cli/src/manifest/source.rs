//! One file: its bytes, its text, and the objects in it.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::Serialize;
use serde_json::Value;

use super::node::{Node, NodeKind, ParseError};
use super::{Document, json, yaml};

pub struct ManifestFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// Without the byte-order mark.
    pub text: String,
}

/// Why a file cannot be used.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("{}: {message}", self.place())]
pub struct FileError {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    pub message: String,
}

impl FileError {
    pub fn place(&self) -> String {
        self.line.map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file))
    }
}

impl ManifestFile {
    pub fn new(path: &Path, bytes: Vec<u8>) -> Arc<Self> {
        let text = UTF_8.decode(&bytes).0.into_owned();
        Arc::new(Self { path: path.to_owned(), bytes, text })
    }

    pub fn load(path: &Path) -> Result<Arc<Self>, FileError> {
        let read = if path == Path::new("-") {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes).map(|_| bytes)
        } else {
            fs::read(path)
        };
        read.map(|bytes| Self::new(path, bytes)).map_err(|error| FileError {
            file: path.display().to_string(),
            line: None,
            message: format!("cannot be read: {error}"),
        })
    }

    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "STDIN".to_owned() } else { self.path.display().to_string() }
    }

    pub fn starts_as_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    /// Counted from 1.
    pub fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    /// Text in this file's encoding, with its byte-order mark.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let (encoding, mark) = Encoding::for_bom(&self.bytes).unwrap_or((UTF_8, 0));
        let mut bytes = self.bytes[..mark].to_vec();
        if encoding == UTF_16LE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
        } else if encoding == UTF_16BE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
        } else {
            bytes.extend(text.bytes());
        }
        bytes
    }

    pub fn documents(self: &Arc<Self>) -> Result<Vec<Document>, FileError> {
        let locate =
            |ParseError { at, message }| FileError { file: self.name(), line: Some(self.line(at)), message };
        let nodes = if self.starts_as_json() { json::parse(&self.text) } else { yaml::parse(&self.text, 0) };
        let mut documents = Vec::new();
        for node in nodes.map_err(locate)? {
            if !matches!(node.shape, NodeKind::Scalar(Value::Null, _)) {
                self.unpack(node, &Value::Null, &mut documents).map_err(locate)?;
            }
        }
        Ok(documents)
    }

    /// To kubectl, whatever has `items` is a list.
    fn unpack(
        self: &Arc<Self>,
        mut node: Node,
        list: &Value,
        found: &mut Vec<Document>,
    ) -> Result<(), ParseError> {
        let NodeKind::Map(entries) = &mut node.shape else {
            return Err(ParseError::new(
                node.at,
                "is not a Kubernetes object, which has apiVersion and kind",
            ));
        };
        let items = entries.remove("items");
        let mut value = node.value();
        // The API server leaves these out of the items of a PgClusterList.
        if let Some(kind) = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List"))
            && value["kind"].is_null()
            && value["apiVersion"].is_null()
        {
            value["kind"] = kind.into();
            value["apiVersion"] = list["apiVersion"].clone();
        }
        if value["kind"].as_str().is_none_or(str::is_empty) {
            return Err(ParseError::new(node.at, "has no kind, so kubectl would refuse it"));
        }
        match items {
            None => found.push(Document { value, source: Arc::clone(self), node }),
            Some(Node { shape: NodeKind::Scalar(Value::Null, _), .. }) => {}
            Some(Node { shape: NodeKind::List(items), .. }) => {
                for item in items {
                    self.unpack(item, &value, found)?;
                }
            }
            Some(other) => return Err(ParseError::new(other.at, "items: must be a list")),
        }
        Ok(())
    }
}
