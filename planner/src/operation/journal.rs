//! What an operation remembers: how it started, and how it ended.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pgkeel_common::agent::in_place::InPlaceRequest;
use pgkeel_common::annotations::JOURNAL_VERSION;
use pgkeel_common::api::{BenchmarkResult, PgOperation};
use pgkeel_protocol::Term;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::kind::Kind;
use crate::task;

pub type OperationEnd = task::TaskEnd<BenchmarkResult>;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    version: u32,
    uid: String,
    pub start: Option<Start>,
    pub end: Option<OperationEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Time,
    /// Agents carry out a switchover, a failover or a job in this term only.
    pub term: Term,
    /// The pod that was primary, or last had been.
    pub primary: Option<String>,
    /// The UIDs of the pods that a restart replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// What a restore asks of the agents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<InPlaceRequest>,
    pub message: String,
}

impl task::Journal for Journal {
    type Task = PgOperation;
    const KIND: Kind = Kind::PgOperation;

    fn blank(uid: String) -> Self {
        Self { version: JOURNAL_VERSION, uid, ..Self::default() }
    }

    fn uid(&self) -> &str {
        &self.uid
    }

    fn copy(operation: &PgOperation) -> Option<&String> {
        operation.status.as_ref()?.journal.as_ref()
    }

    fn events(&self) -> Vec<Event> {
        let start = self.start.iter().map(|start| Event::normal("Started", start.message.clone(), ""));
        start.chain(self.end.iter().map(OperationEnd::event)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Journal as _;

    #[test]
    fn a_journal_has_a_version() {
        assert_eq!(Journal::blank("u".into()).text().unwrap(), r#"{"version":1,"uid":"u"}"#);
        assert!(serde_json::from_str::<Journal>(r#"{"uid":"u"}"#).is_err());
    }

    #[test]
    fn released_journals_of_operations_open_whole() {
        let journals = task::fixture::released::<Journal>("operation-journal", "pgoperation/benchmark.json");
        let Journal { start, end, .. } = journals["benchmark"].clone();
        let (start, end) = (start.unwrap(), end.unwrap());
        assert_eq!((start.term, start.primary.as_deref()), (Term(1), Some("shop-0")));
        assert_eq!(
            (end.complete, end.reason.as_str(), end.result.unwrap().transactions),
            (true, "Measured", 3940)
        );
        let restart = &journals["restart"];
        assert_eq!((restart.start.as_ref().unwrap().pods.len(), &restart.end), (2, &None));
    }
}
