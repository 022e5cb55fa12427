//! A spec that grows piece by piece, and takes no piece that admission would refuse.

use std::fmt;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use pgkeel_admission::validate::{self, ValidationContext, Violation};
use pgkeel_common::api::PgCluster;
use serde_json::{Value, json};

/// Something that the user must know or do. It is one line, so that it can be a comment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub about: String,
    pub advice: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!("{}: {}", self.about, self.advice);
        f.write_str(&line.replace(|c: char| c.is_control() || c.is_whitespace(), " "))
    }
}

pub struct Draft {
    name: String,
    spec: Value,
    notes: Vec<Note>,
}

impl Draft {
    /// Starts from the fields that no cluster can do without.
    pub fn new(name: &str, spec: Value) -> Result<Self, String> {
        admit(name, &spec).map_err(|errors| errors.iter().join(" "))?;
        Ok(Self { name: name.to_owned(), spec, notes: Vec::new() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn note(&mut self, about: impl Into<String>, advice: impl Into<String>) {
        self.notes.push(Note { about: about.into(), advice: advice.into() });
    }

    /// Sets a field, or gives admission's reason not to.
    pub fn try_set(&mut self, path: &[&str], value: Value) -> Result<(), String> {
        let mut spec = self.spec.clone();
        *path.iter().fold(&mut spec, |place, key| &mut place[*key]) = value;
        admit(&self.name, &spec).map_err(|errors| errors.iter().map(|error| &error.message).join(" "))?;
        self.spec = spec;
        Ok(())
    }

    pub fn try_append(&mut self, path: &[&str], item: Value) -> Result<(), String> {
        let list = path.iter().fold(&self.spec, |place, key| &place[*key]).as_array();
        let list = list.into_iter().flatten().cloned().chain([item]).collect();
        self.try_set(path, Value::Array(list))
    }

    /// Sets a field if there is a value for it, and notes a refusal.
    pub fn set(&mut self, about: &str, path: &[&str], value: Value) {
        if !is_empty(&value)
            && let Err(reason) = self.try_set(path, value)
        {
            self.refused(about, &reason);
        }
    }

    pub fn append(&mut self, about: &str, path: &[&str], item: Value) {
        if let Err(reason) = self.try_append(path, item) {
            self.refused(about, &reason);
        }
    }

    pub fn refused(&mut self, about: &str, reason: &str) {
        self.note(about, format!("left out. In a PgCluster: {reason}"));
    }

    /// The spec in its normal form, and the notes with admission's warnings.
    pub fn finish(mut self) -> Result<(Value, Vec<Note>)> {
        let (cluster, warnings) =
            admit(&self.name, &self.spec).map_err(|errors| anyhow!(errors.iter().join(" ")))?;
        let spec = json!(cluster.spec.normalized());
        for field in missing("spec", &self.spec, &spec) {
            self.note(field, "left out, because a PgCluster has no such field. Check its spelling.");
        }
        for warning in warnings {
            self.note(format!("the new {}", warning.field), warning.message);
        }
        Ok((spec, self.notes))
    }
}

fn admit(name: &str, spec: &Value) -> Result<(PgCluster, Vec<Violation>), Vec<Violation>> {
    let mut spec = spec.clone();
    pgkeel_common::quantity::normalize(&mut spec);
    let cluster = PgCluster::new(name, validate::read_cluster(&spec).map_err(|verdict| verdict.errors)?);
    let verdict = validate::cluster(&cluster, &ValidationContext::default());
    if verdict.is_accepted() { Ok((cluster, verdict.warnings)) } else { Err(verdict.errors) }
}

/// Whether a value says nothing. An operator in Go writes such values for what was never set.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// The fields of `given` that `kept` lacks.
pub fn missing(path: &str, given: &Value, kept: &Value) -> Vec<String> {
    match given {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| missing(&format!("{path}.{key}"), value, &kept[key]))
            .collect(),
        Value::Array(items) if !kept.is_null() => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| missing(&format!("{path}[{index}]"), item, &kept[index]))
            .collect(),
        _ if kept.is_null() && !is_empty(given) => vec![path.to_owned()],
        _ => Vec::new(),
    }
}
