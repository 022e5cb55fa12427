//! What validation found.

use std::collections::HashMap;
use std::fmt;

use pgkeel_common::text::clip;

use super::{Effect, Rule};

/// One fault. The message gives the value, the reason and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// At most one for each field.
    pub errors: Vec<Violation>,
    pub warnings: Vec<Violation>,
}

impl Verdict {
    pub fn is_accepted(&self) -> bool {
        self.errors.is_empty()
    }

    /// The errors on one line, short enough for a condition. `None` if there are none.
    pub fn refusal(&self) -> Option<String> {
        const SHOWN: usize = 20;
        let mut parts: Vec<_> = self.errors.iter().take(SHOWN).map(Violation::to_string).collect();
        if self.errors.len() > SHOWN {
            parts.push(format!("And {} more.", self.errors.len() - SHOWN));
        }
        (!parts.is_empty()).then(|| parts.join(" "))
    }

    pub(super) fn add(&mut self, rule: Rule, field: impl Into<String>, message: impl Into<String>) {
        let list = if rule.effect() == Effect::Warn { &mut self.warnings } else { &mut self.errors };
        list.push(Violation {
            rule,
            field: clip(&field.into(), 200).replace(char::is_control, "?"),
            message: message.into(),
        });
    }

    /// Drops the errors that `before` had too, wherever in a list their item has moved.
    pub(super) fn ignore_existing(&mut self, before: &Self) {
        let key = |violation: &Violation| {
            let unindexed: String = violation.field.split(['[', ']']).step_by(2).collect();
            (violation.rule, unindexed, violation.message.clone())
        };
        let mut old = HashMap::new();
        for violation in &before.errors {
            *old.entry(key(violation)).or_insert(0) += 1;
        }
        self.errors
            .retain(|violation| old.get_mut(&key(violation)).filter(|n| **n > 0).map(|n| *n -= 1).is_none());
    }

    /// Keeps the first error of each field: the later ones mostly follow from it.
    pub(super) fn one_for_each_field(mut self) -> Self {
        let mut seen = std::collections::HashSet::new();
        self.errors.retain(|violation| seen.insert(violation.field.clone()));
        self
    }
}
