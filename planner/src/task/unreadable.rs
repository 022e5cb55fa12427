//! A journal that cannot be read is not an empty one: its task would run again, and overwrite what it had noted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use pgkeel_common::annotations::Unreadable;
use pgkeel_common::conditions::{STALLED, Update};
use pgkeel_common::reason::Reason;
use serde::Serialize;
use serde_json::{Value, json};

use super::Journal;

/// Why the task's journal cannot be read, and the way out. The copy in status counts only without the annotation.
pub fn fault<J: Journal>(task: &J::Task) -> Option<String> {
    let blank = J::blank(task.uid().unwrap_or_default());
    let (kind, name, key) = (J::KIND.to_string().to_lowercase(), task.name_any(), blank.key());
    let Some(text) = task.annotations().get(&key).filter(|text| !text.is_empty()) else {
        let fault = Unreadable::check::<J>(J::copy(task)?).err()?;
        return Some(format!(
            "The journal in status.journal {fault}, so the operator changes nothing. {}, or delete this {}.",
            fault.remedy(),
            J::KIND
        ));
    };
    let fault = match Unreadable::check::<J>(text) {
        Ok(journal) if journal.uid() == blank.uid() => return None,
        Ok(_) => Unreadable::Malformed,
        Err(fault) => fault,
    };
    let upgrade = if fault == Unreadable::Malformed { "Go" } else { "Upgrade pgkeel, or go" };
    Some(format!(
        "The journal in the annotation {key} {fault}, so the operator changes nothing. {upgrade} on from the copy \
         in status with `kubectl annotate {kind} {name} {key}-`, or delete this {}.",
        J::KIND
    ))
}

/// The task's status, with all that it held, and stalled.
pub fn stalled(task: &(impl Resource + Serialize), message: &str, now: Timestamp) -> Value {
    let mut status = json!(task)["status"].take();
    let mut conditions: Vec<Condition> =
        serde_json::from_value(status["conditions"].clone()).unwrap_or_default();
    let generation = task.meta().generation;
    let stalled = Update { previous: &conditions, generation, now }.condition(
        STALLED,
        true,
        Reason::StateUnreadable,
        message,
    );
    conditions.retain(|condition| condition.type_ != STALLED);
    conditions.push(stalled);
    let changes = json!({"observedGeneration": generation, "phase": STALLED, "message": message, "conditions": conditions});
    json_patch::merge(&mut status, &changes);
    status
}
