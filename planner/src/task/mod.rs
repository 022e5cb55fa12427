//! What PgOperations and PgBackups share. Each runs once, and remembers how far it has come in a journal.

#[cfg(test)]
pub mod fixture;
pub mod unreadable;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use pgkeel_common::annotations;
use pgkeel_common::conditions::{self, COMPLETE, FAILED, Update, bounded};
use pgkeel_common::reason::Reason;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::kind::Kind;

/// It is kept in an annotation whose key holds the UID. So erased or forged status changes nothing, a copy of
/// the object has no journal, and applying a dump again does not overwrite it.
pub trait Journal: Serialize + DeserializeOwned {
    type Task: Resource;
    const KIND: Kind;

    fn blank(uid: String) -> Self;
    fn uid(&self) -> &str;
    /// `kubectl replace` removes the annotation and keeps status, so status has a copy for that case.
    fn copy(task: &Self::Task) -> Option<&String>;
    /// An Event for each thing that has happened so far.
    fn events(&self) -> Vec<Event>;

    fn of(task: &Self::Task) -> Self {
        let blank = Self::blank(task.uid().unwrap_or_default());
        let mut texts = task.annotations().get(&blank.key()).into_iter().chain(Self::copy(task));
        texts.find_map(|text| parse(text, blank.uid())).unwrap_or(blank)
    }

    fn key(&self) -> String {
        annotations::journal_key(self.uid())
    }

    /// A blank one is written too, so that the copy in status does not count while the task waits.
    fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    /// The text, unless the annotation has it already.
    fn unwritten(&self, task: &Self::Task) -> Option<String> {
        self.text().filter(|text| task.annotations().get(&self.key()) != Some(text))
    }

    /// The Events for what has happened since status was last written.
    fn new_events(&self, task: &Self::Task) -> Vec<Event> {
        let told = Self::copy(task).and_then(|text| parse::<Self>(text, self.uid()));
        let told = told.map(|told| told.events()).unwrap_or_default();
        self.events().into_iter().filter(|event| !told.contains(event)).collect()
    }
}

fn parse<J: Journal>(text: &str, uid: &str) -> Option<J> {
    serde_json::from_str::<J>(text).ok().filter(|journal| journal.uid() == uid)
}

/// How a task ended, and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskEnd<T> {
    pub at: Time,
    pub complete: bool,
    /// A string, so that a reason of another release is kept as it is.
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<T>,
}

impl<T> TaskEnd<T> {
    pub fn complete(now: Timestamp, reason: Reason, message: &str, result: Option<T>) -> Self {
        Self { complete: true, result, ..Self::failed(now, reason, message) }
    }

    pub fn failed(now: Timestamp, reason: Reason, message: &str) -> Self {
        let at = conditions::time(now);
        Self { at, complete: false, reason: reason.to_string(), message: bounded(message), result: None }
    }

    pub fn condition(&self, generation: Option<i64>) -> Condition {
        let update = Update { previous: &[], generation, now: self.at.0 };
        update.condition(phase(true, Some(self)), true, &self.reason, &self.message)
    }

    pub fn event(&self) -> Event {
        Event { warning: !self.complete, ..Event::normal(&self.reason, self.message.clone(), "") }
    }
}

pub fn phase<T>(started: bool, end: Option<&TaskEnd<T>>) -> &'static str {
    match end {
        Some(end) if end.complete => COMPLETE,
        Some(_) => FAILED,
        None if started => "Running",
        None => "Pending",
    }
}

/// Orders tasks from the oldest.
pub fn age(task: &impl Resource) -> (Option<Timestamp>, Option<&str>) {
    (task.meta().creation_timestamp.as_ref().map(|time| time.0), task.meta().name.as_deref())
}
