use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, from_str, from_value, json};

use super::Journal;
use crate::released::FIRST;

/// Opens a directory of released journals, each from the annotation of `task` and from the copy in its status.
pub fn released<J: Journal<Task: DeserializeOwned>>(directory: &str, task: &str) -> BTreeMap<String, J> {
    let read = |text: &str| {
        let (mut task, journal): (Value, Value) =
            (from_str(&FIRST.text(task)).unwrap(), from_str(text).unwrap());
        let uid = journal["uid"].as_str().unwrap();
        task["metadata"] = json!({"uid": uid});
        task["status"]["journal"] = text.into();
        let copy = J::of(&from_value(task.clone()).unwrap());

        task["metadata"]["annotations"] = json!({format!("journal.pgkeel.dev/{uid}"): text});
        task["status"] = Value::Null;
        let task = from_value(task).unwrap();
        let journal = J::of(&task);
        assert_eq!(copy.text(), journal.text());
        assert_eq!(journal.unwritten(&task), None, "a new operator would rewrite it");
        journal
    };
    FIRST.open_with(directory, read, |journal| journal.text().unwrap())
}
