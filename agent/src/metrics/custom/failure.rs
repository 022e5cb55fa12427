//! Why a custom query has no series.

use pgkeel_common::text::clip;

/// The values of the label `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Error,
    Timeout,
    TooLarge,
    BadColumn,
    BadValue,
    DuplicateLabels,
    Blocking,
    NoConnections,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub reason: Reason,
    /// Empty unless the error is PostgreSQL's.
    pub sqlstate: String,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl AsRef<str>) -> Failure {
        Failure { reason: self, sqlstate: String::new(), message: clip(message.as_ref(), 1000) }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Reason::Error.because(format!("{error:#}"))
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let sqlstate = error.code().map_or("", |state| state.code()).to_owned();
        Self { sqlstate, ..crate::postgres::session::explain(error).into() }
    }
}
