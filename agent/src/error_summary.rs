//! The few lines of a binary's output that say why it failed. The cause often comes long before the end.

use std::fmt;

use pgkeel_common::conditions::shortened;

const LINE_BYTES: usize = 240;
const LAST_LINES: usize = 3;
const FIRST_OF_EACH_KIND: usize = 2;

#[derive(Default)]
pub struct ErrorSummary {
    /// Each with its number, so that they can be put in order.
    errors: Vec<(usize, String)>,
    /// Of the first error. It often names what is missing.
    detail: Option<(usize, String)>,
    warnings: Vec<(usize, String)>,
    last: Vec<(usize, String)>,
    count: usize,
}

impl ErrorSummary {
    pub fn push(&mut self, line: &str) {
        let line = line.trim();
        if line.is_empty() {
            return;
        }
        self.count += 1;
        let entry = (self.count, shortened(line, LINE_BYTES));
        let says = |words: &[&str]| words.iter().any(|word| line.contains(word));
        if says(&["PANIC:", "FATAL:", "ERROR:", "error:", "fatal:"]) {
            self.errors.extend((self.errors.len() < FIRST_OF_EACH_KIND).then(|| entry.clone()));
        } else if says(&["DETAIL:"]) && self.errors.len() == 1 && self.errors[0].0 + 1 == self.count {
            self.detail = Some(entry.clone());
        } else if says(&["WARNING:"]) {
            self.warnings.extend((self.warnings.len() < FIRST_OF_EACH_KIND).then(|| entry.clone()));
        }
        self.last.push(entry);
        self.last.drain(..self.last.len().saturating_sub(LAST_LINES));
    }
}

impl fmt::Display for ErrorSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kept: Vec<_> =
            self.errors.iter().chain(&self.detail).chain(&self.warnings).chain(&self.last).collect();
        kept.sort();
        kept.dedup();
        f.write_str(&kept.into_iter().map(|(_, line)| line.as_str()).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_causes_outlast_any_amount_of_later_text() {
        let mut summary = ErrorSummary::default();
        let long = format!("FATAL:  cannot write {}: No space left on device", "é".repeat(9000));
        let lines =
            ["starting", "WARNING:  checksum verification failed", &long, "DETAIL:  its locale"].into_iter();
        lines.chain(["ERROR:  and so on"; 500]).chain(["", "removing"]).for_each(|line| summary.push(line));

        let text = summary.to_string();
        assert!(text.starts_with("WARNING:  checksum verification failed FATAL:  cannot write é"), "{text}");
        assert!(text.contains("No space left on device") && text.ends_with("so on removing"), "{text}");
        assert!(text.contains("DETAIL:  its locale ERROR:"), "{text}");
        assert!(text.len() < 400, "{text}");
    }
}
