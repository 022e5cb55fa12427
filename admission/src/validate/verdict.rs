//! What validation found.

use derive_more::Display;
use itertools::Itertools;
use pgkeel_common::text::clip;

use super::{Effect, Rule};

/// One fault. The message gives the value, the reason and the way out.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("{field}: {message}")]
pub struct Violation {
    pub rule: Rule,
    pub field: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// At most one for each field.
    pub errors: Vec<Violation>,
    pub warnings: Vec<Violation>,
}

impl Verdict {
    pub(super) fn only(rule: Rule, field: &str, message: impl Into<String>) -> Self {
        let mut verdict = Self::default();
        verdict.add(rule, field, message);
        verdict
    }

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
        let mut old = before.errors.iter().map(key).counts();
        self.errors
            .retain(|violation| old.get_mut(&key(violation)).filter(|n| **n > 0).map(|n| *n -= 1).is_none());
    }

    /// Keeps the first error of each field: the later ones mostly follow from it.
    pub(super) fn one_for_each_field(self) -> Self {
        let errors = self.errors.into_iter().unique_by(|violation| violation.field.clone()).collect();
        Self { errors, ..self }
    }
}
