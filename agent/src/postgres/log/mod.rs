//! PostgreSQL's log, as lines of our own, and without passwords' verifiers.

mod header;
mod reader;
#[cfg(test)]
mod tests;

pub use self::{header::line_prefix, reader::Reader};
use super::verifiers;

const SEVERITIES: [&str; 8] = ["DEBUG", "INFO", "NOTICE", "LOG", "WARNING", "ERROR", "FATAL", "PANIC"];
/// What PostgreSQL adds to a message, on lines of their own.
const ADDITIONS: [&str; 7] = ["DETAIL", "HINT", "QUERY", "CONTEXT", "LOCATION", "STATEMENT", "BACKTRACE"];

/// A message or one of its additions, with the lines that continue it.
#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub message: String,
    pub severity: Option<&'static str>,
    pub role: Option<String>,
    pub database: Option<String>,
    pub sqlstate: Option<String>,
    pub duration_ms: Option<f64>,
    /// Its first line from the severity on, if that speaks of the server: a session's only if it is a `PANIC`.
    pub of_server: Option<String>,
}

impl Entry {
    pub fn pass_on(&self) {
        let Self { severity, role, database, sqlstate, duration_ms, .. } = self;
        let message = verifiers::mask(self.message.trim_end());
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(target: "postgres", severity, role, database, sqlstate, duration_ms, "{message}")
            };
        }
        match *severity {
            Some("ERROR" | "FATAL" | "PANIC") => log!(error),
            Some("WARNING") => log!(warn),
            // DEBUG too, since it is there only because `log_min_messages` asks for it.
            _ => log!(info),
        }
    }
}

/// The severity or addition before the first colon and two spaces, and the text from that word on.
fn label(text: &str) -> Option<(&'static str, &str)> {
    let (before, _) = text.split_once(":  ").filter(|_| !text.starts_with('\t'))?;
    let word = SEVERITIES.into_iter().chain(ADDITIONS).find(|word| before.ends_with(word))?;
    Some((word, &text[before.len() - word.len()..]))
}

/// Remembers the last message's severity, for what is added to it.
#[derive(Default)]
pub struct Forwarder(Option<&'static str>);

impl Forwarder {
    /// For a server that has no clients, whose lines have no header.
    pub fn pass_on(&mut self, line: &str) {
        Entry { message: line.to_owned(), severity: self.severity(line), ..Entry::default() }.pass_on();
    }

    fn severity(&mut self, text: &str) -> Option<&'static str> {
        let word = label(text).map(|(word, _)| word);
        if !text.starts_with('\t') && !word.is_some_and(|word| ADDITIONS.contains(&word)) {
            self.0 = word;
        }
        self.0
    }
}
