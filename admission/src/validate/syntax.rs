//! Kubernetes' rules for names, and small checks that many validators share.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use itertools::Itertools;
use pgkeel_common::text::quoted;

use super::{Rule, Verdict};

pub const DNS_LABEL: &str = "Use at most 63 lower-case letters, digits and inner hyphens.";

fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, is_lower, "-")
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_lower, "-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_."))
}

/// The key of a label or an annotation.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

impl Verdict {
    /// Refuses a value that is set and is not among `allowed`.
    pub(super) fn one_of(&mut self, rule: Rule, field: String, value: Option<&str>, allowed: &[&str]) {
        if let Some(value) = value.filter(|value| !allowed.contains(value)) {
            let choices = allowed.iter().filter(|choice| !choice.is_empty()).join(", ");
            self.add(rule, field, format!("{} is not known. Use one of {choices}.", quoted(value)));
        }
    }

    pub(super) fn in_range<T>(&mut self, rule: Rule, field: &str, value: T, range: RangeInclusive<T>)
    where
        T: Display + PartialOrd,
    {
        if !range.contains(&value) {
            let message = format!("{value} is out of range. Use {} to {}.", range.start(), range.end());
            self.add(rule, field, message);
        }
    }

    /// Refuses each item of a list whose `key` an earlier item has.
    pub(super) fn unique<'a>(&mut self, list: &str, key: &str, values: impl Iterator<Item = &'a String>) {
        let mut seen = HashSet::new();
        for (index, value) in values.enumerate().filter(|(_, value)| !seen.insert(*value)) {
            let message = format!("{} is given twice. Remove one.", quoted(value));
            self.add(Rule::Duplicate, format!("{list}[{index}].{key}"), message);
        }
    }

    /// Refuses a list of things in PostgreSQL that is longer than `limit`.
    pub(super) fn at_most(&mut self, limit: usize, list: &str, length: usize) {
        if length > limit {
            let message = format!("has {length} items, and the limit is {limit}. Create the rest in SQL.");
            self.add(Rule::TooMany, list, message);
        }
    }

    /// Refuses what cannot be a name in PostgreSQL, which would cut a longer one short in silence.
    pub(super) fn sql_name(&mut self, rule: Rule, field: String, name: &str, what: &str) -> bool {
        let valid = (1..=63).contains(&name.len()) && !name.contains('\0');
        if !valid {
            let message =
                format!("{} cannot be {what}'s name. Use 1 to 63 bytes, with no NUL.", quoted(name));
            self.add(rule, field, message);
        }
        valid
    }

    /// Refuses what cannot be a key of a Secret or a ConfigMap.
    pub(super) fn data_key(&mut self, rule: Rule, field: String, key: &str) {
        let is_path = key == "." || key.starts_with("..");
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_path || !is_plain || !(1..=253).contains(&key.len()) {
            let message = format!(
                "{} cannot be a key. Use letters, digits, hyphens, underscores and dots.",
                quoted(key)
            );
            self.add(rule, field, message);
        }
    }

    /// Refuses what cannot be the name of a Secret, a StorageClass or the like.
    pub(super) fn object_name(&mut self, field: impl Into<String>, name: &str) -> bool {
        let valid = is_dns_subdomain(name);
        if !valid {
            let message = format!(
                "{} cannot be the name of an object. Use lower-case letters, digits, hyphens and dots.",
                quoted(name)
            );
            self.add(Rule::ReferenceInvalid, field, message);
        }
        valid
    }
}
