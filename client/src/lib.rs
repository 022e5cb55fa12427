//! The Kubernetes I/O that feeds the planner and admission, shared by the operator, the webhook and the plugin.
//!
//! Objects travel untyped, so that one that cannot be parsed fails only the cluster that it belongs to.

pub mod cache;
pub mod dry_run;
mod events;
pub mod observe;
pub mod preview;
pub mod read;
pub mod related;
pub mod write;

use kube::api::DynamicObject;
use kube::{Api, Client};
use pgkeel_planner::kind::{self, Kind};
use serde::de::DeserializeOwned;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {verb} {kind} {name}: {}", cause(.source))]
    Request { verb: &'static str, kind: Kind, name: String, source: Box<kube::Error> },
    #[error("cannot parse {name}: {source}")]
    Parse { name: String, source: serde_json::Error },
    #[error("cannot unpack the cached copy of {name}: {source}")]
    Unpack { name: String, source: std::io::Error },
    #[error("cannot encode an object: {0}")]
    Encode(#[from] serde_json::Error),
    #[error("the API server did not answer in time")]
    Deadline,
}

impl Error {
    fn request(verb: &'static str, kind: Kind, name: &str) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Request { verb, kind, name: name.to_owned(), source: Box::new(source) }
    }

    fn code(&self) -> Option<u16> {
        let Self::Request { source, .. } = self else { return None };
        let kube::Error::Api(status) = &**source else { return None };
        Some(status.code)
    }

    /// The object changed after it was read. Observing again is the fix.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The API server's own words, where it has answered.
    pub fn cause(&self) -> String {
        match self {
            Self::Request { source, .. } => cause(source),
            other => other.to_string(),
        }
    }

    /// The API server understood and said no. Trying again will not help until something changes.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 422))
    }
}

fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

pub fn parse<T: DeserializeOwned>(object: &DynamicObject) -> Result<T> {
    kind::parse(object)
        .map_err(|source| Error::Parse { name: object.metadata.name.clone().unwrap_or_default(), source })
}

fn dynamic_api(kind: Kind, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
        None => Api::all_with(client.clone(), &kind.resource()),
    }
}
